"""Who said what in a chat's messages: plain tables, or the objects of LangChain, Pydantic AI and the OpenAI SDK.

Objects are read by their fields, so none of those libraries is imported, and their JSON forms read the same.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from perdure.errors import BadInput, TooLarge
from perdure.system import limits, values
from perdure.system.text import choice, storable

# A system prompt is the host's wording, not something that the user said.
_SOURCES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "system", "developer"), "agent"),
    **dict.fromkeys(("tool", "function"), "external"),
}
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
_PYDANTIC_ROLES = {"system-prompt": "system", "user-prompt": "user", "text": "assistant"}
# Text in any other kind of part, such as a tool's result or a document, is not the speaker's own.
_SPOKEN = (None, "text", "input_text", "output_text", "refusal", "text-content")
_THOUGHT = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoning_text", "compaction")
_MEDIA = {"binary", "image", "audio", "video", "file", "screenshot", "url"}
_A_MESSAGE = 'a table like {"role": "user", "content": "..."}, or a message of LangChain, Pydantic AI or the OpenAI SDK'


class Said(NamedTuple):
    text: str  # empty for a message with no words, which still has its place in the chat
    source: str
    speaker: Any
    occurred: Any = None
    number: int = 0  # of its message, from 1


def read(messages: object) -> list[Said]:
    """A turn for each message, but for Pydantic AI's, where a request has one for each of its parts."""
    if not isinstance(messages, list | tuple):
        raise BadInput('`messages` must be a list, like [{"role": "user", "content": "..."}]')
    turns = []
    for number, message in enumerate(messages, 1):
        try:
            turns += [turn._replace(number=number) for turn in _turns(message)]
        except BadInput as error:
            raise type(error)(f"message {number}: {error}") from None
    return turns


def _get(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _turns(message: Any) -> list[Said]:
    if isinstance(message, tuple) and len(message) == 2:  # LangChain's short form
        message = {"role": message[0], "content": message[1]}
    message = _get(message, "raw_item") or message  # an item of a run of the Agents SDK
    kind, role = _get(message, "type"), _get(message, "role")
    if role is not None:
        return [_spoken(message, role)]
    if _get(message, "kind") in ("request", "response") and isinstance(_get(message, "parts"), list | tuple):
        return _of_pydantic_ai(message)
    if not isinstance(kind, str):
        raise BadInput(f"a message is {_A_MESSAGE}; this {type(message).__name__} has no role")
    if isinstance(_get(message, "data"), Mapping) and _get(message["data"], "type") == kind:  # `messages_to_dict`
        return _turns(message["data"])
    if role := _LANGCHAIN_ROLES.get(kind.removesuffix("MessageChunk").lower()):
        return [_spoken(message, role)]
    if kind not in _THOUGHT and (_get(message, "content") or _get(message, "text")):
        raise BadInput(f"a message is {_A_MESSAGE}; this one has the type {kind!r:.40} and no role")
    # An item of the Responses API: a call, which may carry its result, or a result.
    result = _get(message, "output") or _get(message, "results") or _get(message, "outputs")
    return [_result(result, _get(message, "name"), _get(message, "occurred"))]


def _spoken(message: Any, role: Any) -> Said:
    source, content = _SOURCES[choice(role, "role", _SOURCES)], _get(message, "content")
    speaker, occurred = _get(message, "name") or role, _get(message, "occurred")
    if source == "external" or _get(message, "tool_call_id"):
        return _result(content, speaker, occurred)
    text, is_foreign = _text_of(content or _get(message, "refusal") or _get(_get(message, "audio"), "transcript"))
    # Some providers put a tool's result in a message whose role is `user`.
    return Said(text, "external" if is_foreign else source, speaker, occurred)


def _of_pydantic_ai(message: Any) -> list[Said]:
    parts = [(str(_get(part, "part_kind")), part) for part in _get(message, "parts")]
    # What a tool returns for the model to look at is sent as a user's prompt, after the tool's result.
    turns: list[Said] = []
    follows_a_result = False
    for kind, part in parts:
        content, at = _get(part, "content"), _get(part, "timestamp") or _get(message, "timestamp")
        if kind.endswith("-return") or kind == "retry-prompt" or (kind == "user-prompt" and follows_a_result):
            follows_a_result = True
            turns.append(_result(content, _get(part, "tool_name"), at))
        elif role := _PYDANTIC_ROLES.get(kind):
            said = _spoken({"content": content, "occurred": at}, role)
            if role == "assistant" and turns and turns[-1].source == "agent":
                said = said._replace(text=f"{turns.pop().text}\n{said.text}")
            turns.append(said)
    return turns or [Said("", "agent", "assistant")]


def _result(content: Any, tool: Any, occurred: Any) -> Said:
    """A tool returns what it likes, and that must not keep the rest of the chat from being stored."""
    items = content if isinstance(content, list | tuple) else [content]
    text = "\n".join(filter(None, map(_result_text, items)))
    return Said(storable(text).replace("\0", " ")[: limits.TEXT_CHARS], "external", tool or "tool", occurred)


def _result_text(item: Any) -> str:
    kind = str(_get(item, "type") or _get(item, "kind"))
    is_media = not _MEDIA.isdisjoint(kind.replace("-", "_").split("_"))
    try:
        if item is None or isinstance(item, bytes) or is_media:
            return ""
        if isinstance(item, str) or isinstance(_get(item, "text") or _get(item, "content"), str | list):
            return _text_of(item)[0]
        return values.as_text(values.plain(item, "a tool's result"))
    except BadInput:
        return str(item)


def _text_of(content: Any, depth: int = 0) -> tuple[str, bool]:
    """The text of a message or a part, and whether any of it is not the speaker's own."""
    if content is None or isinstance(content, str):
        return storable(content or ""), False
    if depth > limits.NESTING:
        raise TooLarge(f"`content` is nested more than {limits.NESTING} deep")
    if isinstance(content, list | tuple):
        parts = [_text_of(part, depth + 1) for part in content]
        return "\n".join(text for text, _ in parts if text), any(is_foreign for _, is_foreign in parts)
    kind = _get(content, "type") or _get(content, "kind")
    if kind is None and not (isinstance(content, Mapping) or hasattr(content, "text")):
        raise BadInput(f"`content` must be text or a list of parts, not {type(content).__name__}")
    if kind in _THOUGHT:
        return "", False
    inner = next(filter(None, (_get(content, name) for name in ("text", "content", "refusal", "output"))), None)
    text, is_foreign = _text_of(inner, depth + 1)
    return text, is_foreign or (bool(text) and kind not in _SPOKEN)
