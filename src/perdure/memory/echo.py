"""Knowing a briefing when it comes back as input, so that memory never feeds on its own output."""

from __future__ import annotations

import re
import textwrap
from typing import Any

from perdure.authority.context import Context
from perdure.memory import user_words
from perdure.store.tables import actions, documents, goals, memories, messages
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import Reader
from perdure.system.text import one_line

TITLE = "# Briefing for "
LEFT_OUT = "Left out for space: "
HEADINGS = {
    "identity": "Identity",
    "instructions": "Standing instructions",
    "backlog": "Backlog",
    "attention": "Needs attention",
    "goals": "Goals",
    "handover": "Handover",
    "changes": "Changed in the world",
    "state": "State",
    "inbox": "Inbox",
    "profile": "Currently known",
    "memories": "Memories",
    "index": "What else there is",
}
_TABLES: dict[str, Reader[Any]] = {
    "m": memories.TABLE,
    "a": actions.TABLE,
    "g": goals.TABLE,
    "d": documents.TABLE,
    "n": messages.TABLE,
}
WHEN = r"(?:just now|\d+[smhd] ago|(?:since|on) \d{4}-\d\d-\d\d)"
_CITED = re.compile(rf"(?:- )?\[[a-z, ]{{1,80}} {WHEN}\] .*\(([magdn][0-9a-f]{{8}})\)")
_OWN_WORDS = re.compile(rf'{TITLE}".*|{LEFT_OUT}[\w, +]+\.|\([\d,]+ lines left out\)|(?:- )?\[perdure, just now\] .*')
_MAYBE = re.compile(r"^\s*(?:- \[|[\[#>(]|Left out)", re.MULTILINE)


def quotation(text: str) -> list[str]:
    """Lines set off by `>`. A long one is broken, so that a budget can cut between its parts."""
    parts = (part for line in text.splitlines() for part in textwrap.wrap(line, 400, tabsize=4) or [""])
    return [f"> {one_line(part)}".rstrip() for part in parts]


def _is_echo(ctx: Context, line: str) -> bool:
    if cited := _CITED.fullmatch(line):
        is_stored = bool(_TABLES[cited[1][0]].matching(ctx.store, cited[1], None))
        return is_stored or any(word.id.startswith(cited[1]) for word in user_words.read()[0])
    return _OWN_WORDS.fullmatch(line) is not None


def strip(ctx: Context, text: str) -> str | None:
    """`text` without the lines of a briefing, or None if that leaves nothing."""
    if not _MAYBE.search(text):
        return text
    identity = documents.with_status(ctx.store, ctx.spaces[-1:], "identity", "current")
    # Lines that anybody might write, which count only beside a line that is certainly from a briefing.
    frame = {f"## {heading}" for heading in HEADINGS.values()}
    frame |= {line for row in identity for line in quotation(row.value)}
    lines = text.splitlines()
    kept = [line for line in lines if not _is_echo(ctx, line.strip())]
    rest = "\n".join(line for line in kept if line.strip() not in frame).strip()
    return text if len(kept) == len(lines) and rest else rest or None


def original(ctx: Context, text: str, draft: MemoryRow) -> MemoryRow:
    """The memory that one line of a briefing is about. For anything else, `draft` marked as not kept."""
    cited = _CITED.fullmatch(text.strip())
    if cited and (rows := memories.TABLE.matching(ctx.store, cited[1], ctx.readable())):
        return rows[0]
    draft.status, draft.live, draft.doubt = "forgotten", False, "not stored: it only repeats a briefing"
    return draft
