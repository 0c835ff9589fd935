"""A real model, through `pydantic_ai.direct`, which executes no tool: the loop keeps the authority."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections import Counter
from typing import Any

from perdure.errors import ModelError
from perdure.loop import variables
from perdure.loop.models import base
from perdure.loop.models.base import ContextFull, Model, OutOfTime, Prompt, Reply
from perdure.loop.models.server import HEADERS, Served, Server
from perdure.system import clock, extras
from perdure.system.text import one_line

os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")

with extras.needing("models"):
    import pydantic_ai
    from pydantic_ai import direct, exceptions, models
    from pydantic_ai import messages as ai
    from pydantic_core import from_json

    from perdure.system.async_thread import AsyncThread

_TRIES = 5
_LONGEST_PAUSE_SECONDS = 60.0
_REQUEST_SECONDS = 600.0
_LARGEST_CONTEXT = 128_000  # past this a briefing serves better than the history, and costs far less
_LOCAL_CONTEXT = 8_192
_REPLY_TOKENS = 8_192
_THINKING_REPLY_TOKENS = 32_000  # thinking counts towards the limit
_BUSY = (exceptions.ModelRateLimitError, exceptions.ModelUnavailableError)  # these pass, and cost nothing
_RETRIED: dict[type[Exception], str] = {
    exceptions.ModelRateLimitError: "rate_limits",
    exceptions.ModelTimeoutError: "timeouts",
    exceptions.ModelRequestTimeout: "timeouts",
    exceptions.ModelUnavailableError: "server_errors",
    exceptions.ModelServerError: "server_errors",
    exceptions.ModelConnectionError: "server_errors",
}
_NOTHING = "(no reply)"  # providers refuse an empty message


def to_messages(
    messages: list[dict[str, Any]], instructions: str, model: str, *, as_json: bool
) -> list[ai.ModelMessage]:
    sent: list[ai.ModelMessage] = []
    for message in messages:
        if message["role"] == "assistant":
            sent.append(_response(message, model, as_json=as_json))
            continue
        if not message["content"] and "id" not in message:
            continue
        if not sent or not isinstance(sent[-1], ai.ModelRequest):
            sent.append(ai.ModelRequest(parts=[], instructions=instructions))
        parts: Any = sent[-1].parts
        if "id" in message and not as_json:
            parts.append(ai.ToolReturnPart(message["tool"], message["content"] or "(no output)", message["id"]))
        elif parts and isinstance(parts[-1], ai.UserPromptPart):  # some chat templates need the roles to alternate
            parts[-1] = ai.UserPromptPart(f"{parts[-1].content}\n\n{message['content']}")
        else:
            parts.append(ai.UserPromptPart(message["content"] or "(no output)"))
    return sent


def _response(message: dict[str, Any], model: str, *, as_json: bool) -> ai.ModelMessage:
    calls = [call for call in message["calls"] if not call.get("implied")]
    native = message.get("native") if message["model"] == model else None
    if as_json:
        text = native if isinstance(native, str) else "\n".join(map(base.spelled, calls)) or message["content"]
        return ai.ModelResponse(parts=[ai.TextPart(text or _NOTHING)])
    if isinstance(native, list):
        return ai.ModelMessagesTypeAdapter.validate_python(native)[0]
    said = [ai.TextPart(message["content"] or _NOTHING)] if message["content"] or not calls else []
    return ai.ModelResponse(
        parts=[*said, *(ai.ToolCallPart(one["tool"], one["arguments"], one["id"]) for one in calls)]
    )


def _cost(response: ai.ModelResponse) -> float | None:
    """By the list prices that pydantic-ai carries. A local server has none, whatever its model is called."""
    try:
        return None if response.provider_name == "local" else float(response.cost().total_price)
    except (LookupError, ValueError, AssertionError):
        return None


def reply(response: ai.ModelResponse, *, as_json: bool) -> Reply:
    written, usage = response.text or "", response.usage
    text = base.without_thinking(written)
    thought = text != written.strip() or any(isinstance(part, ai.ThinkingPart) for part in response.parts)
    read = Reply(
        text=text,
        thought=thought,
        input_tokens=usage.input_tokens,
        cached_tokens=usage.cache_read_tokens,
        output_tokens=usage.output_tokens,
        cost=_cost(response),
    )
    if response.finish_reason == "content_filter":  # whatever came before the refusal is void
        details = response.provider_details or {}
        read.text, read.fault = "", "refused"
        read.why_refused = one_line(str(details.get("refusal") or details.get("refusal_category") or ""), 300)
    elif response.finish_reason == "length":  # a call that parses may still be half of what was meant
        read.text, read.fault = text[:500], "cut_off"
    elif not text and not response.tool_calls:
        read.fault = "empty"
    elif as_json:
        _read_json_action(read)
    else:
        _read_tool_calls(read, response)
    return read


def _read_json_action(read: Reply) -> None:
    before, value = base.first_object(read.text)
    if call := base.as_call(value):
        # Sent back to the letter, so that the server's cache still fits; but not with results that it made up after it.
        read.native = read.text if not before and read.text.count('"tool"') == 1 and read.text.endswith("}") else None
        read.text, read.calls = before, [call]
    elif "{" in read.text:
        read.fault = "malformed"


def _read_tool_calls(read: Reply, response: ai.ModelResponse) -> None:
    try:
        read.calls = [
            {"id": call.tool_call_id, "tool": call.tool_name, "arguments": call.args_as_dict(raise_if_invalid=True)}
            for call in response.tool_calls
        ]
    except (ValueError, AssertionError):
        read.fault = "malformed"
        return
    if any(isinstance(part, ai.ThinkingPart) or getattr(part, "provider_details", None) for part in response.parts):
        read.native = ai.ModelMessagesTypeAdapter.dump_python([response], mode="json")


class Provider(Model):
    """`name` is `provider:model`, an OpenAI-compatible server's `URL#model`, or a pydantic-ai model."""

    def __init__(self, name: str | models.Model, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._server: Server | None = None
        self._cache_name: str | None = None
        self._prepared, self._constrains = False, True
        if isinstance(name, str) and name.startswith(("http://", "https://")):
            self._model, served = self._connect(name)
        else:
            self._model, served = _named(name), Served("")
        profile = self._model.profile
        self.simulated = self._model.system in ("test", "function")
        self.name = "simulated" if self.simulated else self._model.model_name
        self.has_a_price = (
            _cost(ai.ModelResponse([], model_name=self.name, provider_name=self._model.system)) is not None
        )
        window = served.context or (_LOCAL_CONTEXT if self._server else self._model.context_window or 32_000)
        usual = min(window, max(_LARGEST_CONTEXT, 2 * settings.get("max_tokens", 0)))
        self.context = min(wanted := settings.get("context") or usual, served.context or wanted)
        thinks = profile.get("thinking_enabled_by_default") or profile.get("thinking_always_enabled")
        self._limit_replies(thinks=served.thinks or bool(thinks))
        calls_tools = profile.get("supports_tools", True) if served.calls_tools is None else served.calls_tools
        self._as_json = not settings.get("tool_calls", calls_tools)
        self._thread = AsyncThread()

    def _limit_replies(self, *, thinks: bool) -> None:
        fitting = min(_THINKING_REPLY_TOKENS, self.context // 3) if thinks else min(_REPLY_TOKENS, self.context // 4)
        self.reply_tokens = min(self._settings.get("max_tokens") or fitting, self.context // 2)

    def _connect(self, address: str) -> tuple[models.Model, Served]:
        with extras.needing("models"):
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.profiles.openai import OpenAIModelProfile
            from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
        url, _, wanted = address.partition("#")
        key = variables.credential("key", self._settings["key"]) if "key" in self._settings else None
        self._server = Server(url, key)
        served = self._server.model(wanted or None)
        # Ollama ignores the newer name of the limit on a reply.
        profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=False) if served.is_ollama else None
        provider = OpenAICompatibleProvider("local", base_url=self._server.url, api_key=key, profile=profile)
        return OpenAIChatModel(served.name, provider=provider), served

    def prepare(self, cache_name: str | None = None, *, resuming: bool = False) -> None:
        if not self._prepared and self._server and cache_name and self._settings.get("save_cache"):
            self._cache_name = cache_name
            if resuming:
                self._server.slot("restore", cache_name)
        self._prepared = True

    def ask(self, prompt: Prompt) -> Reply:
        began, troubles = time.monotonic(), Counter[str]()
        while (left := began + prompt.seconds - time.monotonic()) > 0:
            as_json = self._as_json and bool(prompt.tools)
            try:
                read = reply(self._thread.call(self._request, prompt, as_json, left), as_json=as_json)
            except exceptions.ModelEmptyResponseError:
                return Reply(fault="empty")
            except exceptions.ContentFilterError as error:
                return Reply(fault="refused", why_refused=one_line(error.message, 300))
            except (exceptions.ModelInvalidResponseError, exceptions.UnexpectedModelBehavior) as error:
                return Reply(fault="cut_off" if isinstance(error, exceptions.OutputTokenLimitExceeded) else "malformed")
            except (exceptions.ModelAPIError, exceptions.UserError) as error:
                if not self._adapt(error, prompt):
                    self._wait_after(error, troubles, prompt, time.monotonic() - began)
            else:
                if read.thought:  # few servers say beforehand that a model thinks
                    self._limit_replies(thinks=True)
                return read
        raise OutOfTime

    def _adapt(self, error: Exception, prompt: Prompt) -> bool:
        """A server may refuse tools, so many tools, or a schema, and still take the same request in plainer form."""
        words = str(getattr(error, "body", "")).lower()
        if isinstance(error, exceptions.ModelContextWindowExceededError) or "exceed_context_size" in words:
            raise ContextFull from None
        if getattr(error, "status_code", None) not in (400, 422, 500, 501):
            return False
        is_about_tools = "tool" in words and any(word in words for word in ("support", "requires", "array too long"))
        if prompt.tools and not self._as_json and is_about_tools:
            self._as_json = True
            return True
        if self._server and self._constrains and ("response_format" in words or "schema" in words):
            self._constrains = False
            return True
        return False

    def _wait_after(self, error: Exception, troubles: Counter[str], prompt: Prompt, spent: float) -> None:
        """Raises if another try is of no use, or could not come in time."""
        trouble = next((name for kind, name in _RETRIED.items() if isinstance(error, kind)), None)
        if trouble is None or isinstance(error, exceptions.ModelQuotaExceededError):
            raise self._failure(error) from None
        prompt.count(trouble)
        is_busy = isinstance(error, _BUSY)
        troubles[kind := "busy" if is_busy else "other"] += 1
        tries, asked = troubles[kind], getattr(error, "retry_after", None)
        is_dead = isinstance(error, exceptions.ModelConnectionError) and trouble != "timeouts"
        if not is_busy and tries >= (2 if is_dead else _TRIES):
            raise self._failure(error, f" ({tries} tries)") from None
        own = min(2.0 ** min(tries - 1, 20), _LONGEST_PAUSE_SECONDS)
        pause = own if asked is None else max(float(asked), own * (tries > _TRIES))  # it may ask for no pause for ever
        if spent >= prompt.seconds:
            raise OutOfTime from None
        if (is_busy or asked) and spent + pause >= min(prompt.seconds, prompt.patience):
            wait = f" and asks for a pause of {clock.span(math.ceil(asked))}" if asked else ""
            raise self._failure(error, f"{wait}, which outlasts the time that it can be waited for") from None
        prompt.wait(min(pause, prompt.seconds - spent), f"{self.name} {self._cause(error)}")

    def _cause(self, error: Exception) -> str:
        causes = {
            exceptions.ModelAuthenticationError: "refused the key",
            exceptions.ModelNotFoundError: "is unknown to its provider",
            exceptions.ModelQuotaExceededError: "is over its quota",
            exceptions.ModelRateLimitError: "is rate-limited",
            exceptions.ModelUnavailableError: "is overloaded or unavailable",
            exceptions.ModelTimeoutError: "timed out",
            exceptions.ModelRequestTimeout: "timed out",
            exceptions.ModelConnectionError: f"cannot be reached at {self._model.base_url}",
        }
        return next((text for kind, text in causes.items() if isinstance(error, kind)), "failed")

    def _failure(self, error: Exception, more: str = "") -> ModelError:
        return ModelError(f"the model {self.name} {self._cause(error)}{more}: {one_line(str(error), 300)}")

    async def _request(self, prompt: Prompt, as_json: bool, seconds: float) -> pydantic_ai.ModelResponse:
        instructions = prompt.instructions + (f"\n\n{base.instructions(prompt.tools)}" if as_json else "")
        messages = [*base.example(prompt.tools if as_json else []), *prompt.messages]
        history = to_messages(messages, instructions, self.name, as_json=as_json)
        tools = [
            pydantic_ai.ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=tool["parameters"],
                strict=False,
            )
            for tool in ([] if as_json else prompt.tools)
            if tool["name"] != "say"  # with tool calling, an answer is plain text
        ]
        useful = [tool for tool in prompt.tools if tool["name"] not in prompt.futile] or prompt.tools
        options: dict[str, Any] = {
            "model_settings": self._request_settings(base.schema(useful) if as_json else prompt.shape, seconds),
            "model_request_parameters": models.ModelRequestParameters(function_tools=tools),
            "instrument": False,
        }
        if prompt.stream is None:
            return await direct.model_request(self._model, history, **options)
        async with direct.model_request_stream(self._model, history, **options) as stream:
            shown = ""
            async for _ in stream:
                text = _readable_so_far(stream.get().text or "", as_json=as_json)
                if text.startswith(shown) and text != shown:
                    prompt.stream(text[len(shown) :])
                    shown = text
            return stream.get()

    def _request_settings(self, shape: dict[str, Any] | None, seconds: float) -> dict[str, Any]:
        timeout = min(seconds, self._settings.get("timeout", _REQUEST_SECONDS))
        settings: dict[str, Any] = {
            name: self._settings[name] for name in ("temperature", "seed") if name in self._settings
        }
        settings |= {"max_tokens": self.reply_tokens, "request_timeout": timeout, "max_retries": 0, "cache": True}
        if self._server:
            body: dict[str, Any] = {"id_slot": 0} if self._cache_name else {}
            if shape and self._constrains:
                body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": shape}}
            settings |= {"extra_body": body, "extra_headers": HEADERS}
        return settings

    def close(self) -> None:
        if self._server and self._cache_name:
            self._server.slot("save", self._cache_name)
        with contextlib.suppress(Exception):
            self._thread.call(self._release)
        self._thread.close()

    async def _release(self) -> None:
        async with self._model:  # leaving closes the connections that its provider made
            pass


def _named(name: str | models.Model) -> models.Model:
    try:
        return models.infer_model(name)
    except (exceptions.UserError, ImportError, ValueError) as error:
        reason = one_line(str(error).partition("\n")[0].partition(" or pass it via")[0], 300)
        hint = "" if ":" in str(name) else "; write PROVIDER:MODEL, or a server's URL"
        raise ModelError(f"cannot use the model {name}: {reason.rstrip('.')}{hint}") from None


def _readable_so_far(text: str, *, as_json: bool) -> str:
    if not as_json:
        return base.without_thinking(text)
    with contextlib.suppress(ValueError, AttributeError):
        call = from_json(text, allow_partial="trailing-strings")
        return str(call.get("arguments", {}).get("text", "")) if call.get("tool") == "say" else ""
    return ""
