"""The turns of a chat as memories, each with the source that its role earns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.memory import claims, embeddings, ledger, views
from perdure.records import Memory
from perdure.store.tables import memories
from perdure.store.tables.memories import MemoryRow, Turn
from perdure.system import limits, secrets, values
from perdure.system.text import choice, required

# A system prompt is the host's wording, not something that the user said.
_SOURCES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "system", "developer"), "agent"),
    **dict.fromkeys(("tool", "function"), "external"),
}
_RESULT_PARTS = ("tool_result", "function_call_output", "document")


def _text_of(content: Any) -> tuple[str, bool]:
    """The text of a message, and whether any of it is a tool's result or a document."""
    if content is None or isinstance(content, str):
        return content or "", False
    if isinstance(content, Mapping):
        inner, external = _text_of(content.get("text", content.get("content")))
        return inner, external or (bool(inner) and content.get("type") in _RESULT_PARTS)
    if not isinstance(content, list):
        raise BadInput(f"`content` must be text or a list of parts, not {type(content).__name__}")
    parts = [_text_of(part) for part in content]
    return "\n".join(text for text, _ in parts if text), any(external for _, external in parts)


class Said(NamedTuple):
    text: str
    source: str
    speaker: Any


def read_turn(message: Any) -> Said:
    if not isinstance(message, Mapping) or "role" not in message:
        raise BadInput('a message is a table, like {"role": "user", "content": "..."}')
    role = choice(message["role"], "role", _SOURCES)
    text, external = _text_of(values.plain(message.get("content"), "`content`"))
    # Some providers put a tool's result in a message whose role is `user`.
    return Said(text, "external" if external else _SOURCES[role], message.get("name") or role)


def _turn(ctx: Context, message: Any, thread: str) -> MemoryRow | None:
    text, source, speaker = read_turn(message)
    if not text.strip():
        return None
    options = {
        "kind": "observation",
        "thread": thread,
        "source": source,
        "speaker": speaker,
        "occurred": message.get("occurred"),
    }
    masked = secrets.mask(required(text, "the text", limits.TEXT_CHARS))[: limits.TEXT_CHARS]
    claim = claims.build(ctx, "user" if ctx.role == "operator" else "agent", masked, options)
    return None if claim.settled else claim.row


def _is_there(row: MemoryRow, turn: Turn | None) -> bool:
    if turn is None or turn.content != row.content:
        return False
    return not turn.text or (ledger.wording_of(turn.text), turn.speaker) == (ledger.wording_of(row.text), row.speaker)


def _positions(turns: Mapping[int, MemoryRow], stored: Mapping[int, Turn], *, lone: bool) -> list[int]:
    """Where each turn belongs in the thread. It never chooses a position that holds another turn."""
    head = list(takewhile(lambda place: _is_there(turns[place], stored.get(place)), turns))
    rest, end = list(turns)[len(head) :], max(stored, default=-1) + 1
    if not rest or rest[0] >= end:
        return list(turns)
    # The rest may be a window on the thread. One message alone repeats only the last: people say "yes" more than once.
    for position in [end - 1] if lone else sorted(position for position in stored if position >= len(head)):
        moved = [place + position - rest[0] for place in rest]
        pairs = zip(rest, moved, strict=True)
        if all(at >= end or _is_there(turns[place], stored.get(at)) for place, at in pairs):
            return head + moved
    return head + [place + end - rest[0] for place in rest]


def add_messages(ctx: Context, messages: Sequence[Any], thread: str, start: int | None) -> list[Memory]:
    if not isinstance(messages, list | tuple):
        raise BadInput('`messages` must be a list, like [{"role": "user", "content": "..."}]')
    strand = claims.strand_of(ctx, required(thread, "`thread`", limits.NAME_CHARS))
    start = None if start is None else values.whole(start, "start", 0, 2**40)
    turns: dict[int, MemoryRow] = {}
    for place, message in enumerate(messages):
        try:
            if row := _turn(ctx, message, thread):
                turns[place] = row
        except BadInput as error:
            raise type(error)(f"message {place + 1}: {error}") from None
    if not turns:
        return []
    with ctx.store.transaction():
        stored = memories.turns(ctx.store, strand)
        positions = _positions(turns, stored, lone=len(messages) == 1) if start is None else [start + n for n in turns]
        rows = [_place(ctx, row, at, stored.get(at)) for at, row in zip(positions, turns.values(), strict=True)]
    if meaning := embeddings.of(ctx):
        meaning.fill([row for row, given in zip(rows, turns.values(), strict=True) if row is given])
    return [views.public(ctx, row) for row in rows]


def _place(ctx: Context, row: MemoryRow, position: int, there: Turn | None) -> MemoryRow:
    earlier = memories.TABLE.numbered(ctx.store, [there.n])[0] if there else None
    if earlier and _is_there(row, there):
        return earlier
    if earlier and earlier.status == "stated":
        ctx.require_operator("replacing a turn of the user's")
    row.position, row.live = position, row.status != "pending"
    return ledger.add(ctx, row, replacing=earlier if earlier and earlier.live else None)
