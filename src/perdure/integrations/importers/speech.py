"""Telling what a person typed from what their host sent under their name."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from perdure.integrations.hosts import prompt
from perdure.integrations.importers.entries import Entries, Turn, label
from perdure.integrations.importers.source import Skipped
from perdure.memory import echo

HOSTS = "it is the host's own notice or context"
TOOLS = "it is a tool's call or output, or the model's reasoning"
SUB_AGENTS = "it is a sub-agent's, or an automation's"
BOOKKEEPING = "it is the host's bookkeeping"
NO_TEXT = "it has no text"

_TYPED_CHARS = 4_000  # no format marks every paste, and a longer message is seldom all the user's own
# Hosts name their tags with a dash or an underscore, which HTML that a person writes about seldom has.
# A code block is matched only to pass over it.
_WRAPPED = re.compile(r"^[ \t]*(?:```(?s:.*?)```|<([a-z]+[-_][\w-]+|skill|image|heartbeat)(?:\s[^<>]*)?>)", re.M)
_ANYWHERE = re.compile(r"<(system-reminder|pasted[-_]\w+|ide_\w+)(?:\s[^<>]*)?>")
_CLOSING = re.compile(r"</([\w-]+)(?:\s[^<>]*)?>")
_PLACEHOLDER = re.compile(r"\[(?:Pasted text|Image) #\d+[^\]\n]{0,40}\]|\[Image: (?:source:|original) [^\]\n]*\]")
_REQUEST = re.compile(r"^## My request(?: for Codex)?:", re.M)  # an editor puts open files and selections above it
_SLASH = re.compile(r"\s*<command-(?:name|message)>")
_BRIEFING = re.compile(rf'^{re.escape(echo.TITLE)}"', re.M)  # in a prompt that `perdure run` wrote


def _without(opening: re.Pattern[str], text: str) -> str:
    """Cut each element that opens so. A single pattern would take minutes over a paste of unclosed tags."""
    if "</" not in text:
        return text
    ends: defaultdict[str, list[int]] = defaultdict(list)
    for closing in _CLOSING.finditer(text):
        ends[closing[1]].append(closing.end())
    kept, start, at = [], 0, 0
    while found := opening.search(text, at):
        at, closings = found.end(), ends.get(found[1], [])
        if (index := bisect_right(closings, at)) < len(closings):
            kept.append(text[start : found.start()])
            start = at = closings[index]
    return "".join([*kept, text[start:]])


def without_reminders(text: str) -> str:
    """Without the tags that are known to be a host's."""
    return prompt.typed(_without(_ANYWHERE, text)) or ""


def typed(text: str) -> str:
    """The part of a coding agent's prompt that the user wrote, if any."""
    if text.lstrip().startswith(("#", "<")):
        text = _REQUEST.split(text)[-1]
    if _SLASH.match(text := without_reminders(text)):
        name, words = (re.search(f"(?s)<command-{tag}>(.*?)</command-{tag}>", text) for tag in ("name", "args"))
        return f"{name[1]} {words[1].strip()}" if name and words and words[1].strip() else ""
    said = without_reminders(_PLACEHOLDER.sub("", _without(_WRAPPED, text)))
    return "" if _BRIEFING.search(said) else said


def turn(where: str, speaker: str, text: str, when: Any, thread: str, **meta: Any) -> Entries:
    if not (text := text.strip()):
        yield Skipped(where, NO_TEXT)
        return
    is_typed = speaker == "user" and len(text) <= _TYPED_CHARS
    yield Turn(
        where=where,
        text=text,
        when=when,
        kind="observation",
        speaker=speaker,
        thread=thread,
        meta={name: value for name, value in meta.items() if value},
        is_typed=is_typed,
    )


def prompt_turn(where: str, parts: Iterable[str], when: Any, thread: str, **meta: Any) -> Entries:
    parts = [part for part in parts if part.strip()]
    said = "\n".join(filter(None, map(typed, parts)))
    yield from [Skipped(where, HOSTS)] if parts and not said else turn(where, "user", said, when, thread, **meta)


def texts(content: object) -> list[str]:
    """Of a message that is a string, or a list of typed parts."""
    parts = content if isinstance(content, list) else [content]
    found = (_text_of(part) if isinstance(part, dict) else part for part in parts)
    return [one for one in found if isinstance(one, str)]


def _text_of(part: dict[str, Any]) -> object:
    return part.get("text") if label(part.get("type")) in ("text", "input_text", "output_text") else None
