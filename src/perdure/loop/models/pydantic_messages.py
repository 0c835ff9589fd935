"""Between the transcript's messages and those of pydantic-ai."""

from __future__ import annotations

from typing import Any

from pydantic_ai import messages as ai

from perdure.loop.models import json_actions
from perdure.loop.models.base import Reply

_NOTHING = "(no reply)"  # providers refuse an empty message


def history(messages: list[dict[str, Any]], instructions: str, model: str, *, as_json: bool) -> list[ai.ModelMessage]:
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
        text = native if isinstance(native, str) else "\n".join(map(json_actions.spelled, calls)) or message["content"]
        return ai.ModelResponse(parts=[ai.TextPart(text or _NOTHING)])
    if isinstance(native, list):
        return ai.ModelMessagesTypeAdapter.validate_python(native)[0]
    said = [ai.TextPart(message["content"] or _NOTHING)] if message["content"] or not calls else []
    return ai.ModelResponse(
        parts=[*said, *(ai.ToolCallPart(one["tool"], one["arguments"], one["id"]) for one in calls)]
    )


def reply(response: ai.ModelResponse, *, as_json: bool) -> Reply:
    written, usage = response.text or "", response.usage
    text = json_actions.without_thinking(written)
    thought = text != written.strip() or any(isinstance(part, ai.ThinkingPart) for part in response.parts)
    read = Reply(
        text=text,
        thought=thought,
        input_tokens=usage.input_tokens,
        cached_tokens=usage.cache_read_tokens,
        output_tokens=usage.output_tokens,
    )
    if response.finish_reason == "length":  # a call that parses may still be half of what was meant
        read.text, read.fault = text[:500], "cut_off"
    elif not text and not response.tool_calls:
        read.fault = "empty"
    elif as_json:
        _read_json_action(read)
    else:
        _read_tool_calls(read, response)
    return read


def _read_json_action(read: Reply) -> None:
    before, value = json_actions.first_object(read.text)
    if call := json_actions.as_call(value):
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
