"""A real model, through `pydantic_ai.direct`, which executes no tool: the loop keeps the authority."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from perdure.errors import ModelError
from perdure.loop import variables
from perdure.loop.models import json_actions, local
from perdure.loop.models.base import ContextFull, Model, OutOfTime, Prompt, Reply
from perdure.system import extras
from perdure.system.text import one_line

os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")

with extras.needing("models"):
    import pydantic_ai
    from pydantic_ai import direct, exceptions, models
    from pydantic_core import from_json

    from perdure.loop.async_thread import AsyncThread
    from perdure.loop.models import pydantic_messages

_TRIES = 5
_LONGEST_PAUSE_SECONDS = 60.0
_REQUEST_SECONDS = 600.0
_LARGEST_CONTEXT = 128_000  # past this a briefing serves better than the history, and costs far less
_LOCAL_CONTEXT = 8_192
_RETRIED: dict[type[Exception], str] = {
    exceptions.ModelRateLimitError: "rate_limits",
    exceptions.ModelTimeoutError: "timeouts",
    exceptions.ModelRequestTimeout: "timeouts",
    exceptions.ModelUnavailableError: "server_errors",
    exceptions.ModelServerError: "server_errors",
    exceptions.ModelConnectionError: "server_errors",
}


class Provider(Model):
    """`name` is `provider:model`, an OpenAI-compatible server's `URL#model`, or a pydantic-ai model."""

    def __init__(self, name: str | models.Model, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._server: local.Server | None = None
        self._cache_name: str | None = None
        self._prepared, self._constrains = False, True
        calls_tools, context = None, None
        if isinstance(name, str) and name.startswith(("http://", "https://")):
            self._model, properties = self._connect(name)
            calls_tools = properties.get("chat_template_caps", {}).get("supports_tool_calls")
            context = properties.get("default_generation_settings", {}).get("n_ctx") or _LOCAL_CONTEXT
        else:
            self._model = _named(name)
        self.simulated = self._model.system in ("test", "function")
        self.name = "simulated" if self.simulated else self._model.model_name
        self.context = settings.get("context") or min(context or self._model.context_window or 32_000, _LARGEST_CONTEXT)
        self.reply_tokens = min(settings.get("max_tokens") or min(8_192, self.context // 4), self.context // 2)
        calls_tools = self._model.profile.get("supports_tools", True) if calls_tools is None else calls_tools
        self._as_json = not settings.get("tool_calls", calls_tools)
        self._thread = AsyncThread()

    def _connect(self, address: str) -> tuple[models.Model, dict[str, Any]]:
        with extras.needing("models"):
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
        url, _, wanted = address.partition("#")
        key = variables.credential("key", self._settings["key"]) if "key" in self._settings else None
        self._server = local.Server(url, key)
        name = self._server.model(wanted or None)
        provider = OpenAICompatibleProvider("local", base_url=self._server.url, api_key=key)
        return OpenAIChatModel(name, provider=provider), self._server.properties()

    def prepare(self, cache_name: str | None = None, *, resuming: bool = False) -> None:
        if not self._prepared and self._server and cache_name and self._settings.get("save_cache"):
            self._cache_name = cache_name
            if resuming:
                self._server.slot("restore", cache_name)
        self._prepared = True

    def ask(self, prompt: Prompt) -> Reply:
        deadline, tries = time.monotonic() + prompt.seconds, 0
        while (left := deadline - time.monotonic()) > 0:
            as_json = self._as_json and bool(prompt.tools)
            try:
                return pydantic_messages.reply(self._thread.call(self._request, prompt, as_json, left), as_json=as_json)
            except exceptions.ModelEmptyResponseError:
                return Reply(fault="empty")
            except (exceptions.ModelInvalidResponseError, exceptions.UnexpectedModelBehavior) as error:
                return Reply(fault="cut_off" if isinstance(error, exceptions.OutputTokenLimitExceeded) else "malformed")
            except (exceptions.ModelAPIError, exceptions.UserError) as error:
                if not self._adapt(error, prompt):
                    tries += 1
                    time.sleep(max(0, min(self._pause_after(error, tries, prompt), deadline - time.monotonic())))
        raise OutOfTime

    def _adapt(self, error: Exception, prompt: Prompt) -> bool:
        """A server may refuse tools, or a schema, and still take the same request in plainer form."""
        words = str(getattr(error, "body", "")).lower()
        if isinstance(error, exceptions.ModelContextWindowExceededError) or "exceed_context_size" in words:
            raise ContextFull from None
        if getattr(error, "status_code", None) not in (400, 422, 500, 501):
            return False
        if prompt.tools and not self._as_json and "tool" in words and ("support" in words or "requires" in words):
            self._as_json = True
            return True
        if self._server and self._constrains and ("response_format" in words or "schema" in words):
            self._constrains = False
            return True
        return False

    def _pause_after(self, error: Exception, tries: int, prompt: Prompt) -> float:
        trouble = next((name for kind, name in _RETRIED.items() if isinstance(error, kind)), None)
        if trouble and not isinstance(error, exceptions.ModelQuotaExceededError):
            prompt.count(trouble)
            is_dead = isinstance(error, exceptions.ModelConnectionError) and trouble != "timeouts"
            if tries < (2 if is_dead else _TRIES):
                asked = getattr(error, "retry_after", None)
                return min(2.0 ** (tries - 1) if asked is None else float(asked), _LONGEST_PAUSE_SECONDS)
        causes = {
            exceptions.ModelAuthenticationError: "refused the key",
            exceptions.ModelNotFoundError: "is unknown to its provider",
            exceptions.ModelQuotaExceededError: "is over its quota",
            exceptions.ModelRateLimitError: f"was rate-limited {tries} times",
            exceptions.ModelTimeoutError: f"timed out {tries} times",
            exceptions.ModelRequestTimeout: f"timed out {tries} times",
            exceptions.ModelConnectionError: f"cannot be reached at {self._model.base_url}",
        }
        cause = next((text for kind, text in causes.items() if isinstance(error, kind)), "failed")
        raise ModelError(f"the model {self.name} {cause}: {one_line(str(error), 300)}") from None

    async def _request(self, prompt: Prompt, as_json: bool, seconds: float) -> pydantic_ai.ModelResponse:
        instructions = prompt.instructions + (f"\n\n{json_actions.instructions(prompt.tools)}" if as_json else "")
        messages = [*json_actions.example(prompt.tools if as_json else []), *prompt.messages]
        history = pydantic_messages.history(messages, instructions, self.name, as_json=as_json)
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
            "model_settings": self._request_settings(json_actions.schema(useful) if as_json else prompt.shape, seconds),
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
            settings |= {"extra_body": body, "extra_headers": local.HEADERS}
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
        return json_actions.without_thinking(text)
    with contextlib.suppress(ValueError, AttributeError):
        call = from_json(text, allow_partial="trailing-strings")
        return str(call.get("arguments", {}).get("text", "")) if call.get("tool") == "say" else ""
    return ""
