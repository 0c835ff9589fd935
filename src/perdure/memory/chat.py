"""The turns of a chat as memories, each at its place in its thread."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.memory import claims, embeddings, ledger, views
from perdure.memory import messages as chat_messages
from perdure.memory.messages import Said
from perdure.records import Memory
from perdure.store.base import Store
from perdure.store.tables import memories
from perdure.store.tables import turns as stored_turns
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.turns import Turn
from perdure.system import clock, limits, secrets, values
from perdure.system.text import required

_PROMPTS = ("system", "developer")
_JUST_NOW_SECONDS = 60


def _turn(ctx: Context, said: Said, thread: str) -> MemoryRow | None:
    options = {
        "kind": "observation",
        "thread": thread,
        "source": said.source,
        "speaker": said.speaker,
        "occurred": said.occurred,
    }
    try:
        masked = secrets.mask(required(said.text, "the text", limits.TEXT_CHARS))[: limits.TEXT_CHARS]
        claim = claims.build(ctx, "user" if ctx.role == "operator" else "agent", masked, options)
    except BadInput as error:
        raise type(error)(f"message {said.number}: {error}") from None
    return None if claim.settled else claim.row


def _says_the_same(row: MemoryRow, turn: Turn | None) -> bool:
    if turn is None or turn.content != row.content:
        return False
    return not turn.text or (ledger.wording_of(turn.text), turn.speaker) == (ledger.wording_of(row.text), row.speaker)


class _Placing:
    """Where the turns of one call belong in a thread. It reads only the positions that it compares."""

    def __init__(self, store: Store, strand: int, turns: Mapping[int, MemoryRow], said: Sequence[Said]) -> None:
        self._store, self._strand, self._turns, self._is_lone = store, strand, turns, len(said) == 1
        self._asking = [place for place in turns if said[place].source == "user"]
        self._end = stored_turns.next_position(store, strand)

    def positions(self) -> list[int]:
        """It never chooses a position that holds another turn."""
        places = [*self._turns]
        # People say "yes" more than once, so one message alone is not compared with the thread's start.
        stored = {} if self._is_lone else stored_turns.between(self._store, self._strand, 0, places[-1])
        head = [*takewhile(lambda place: self._is_there(place, stored.get(place)), places)]
        if len(head) == len(places) or places[len(head)] >= self._end:
            return places
        if head and self._asking == head[-1:]:  # one exchange with another answer, so it was asked again
            head.pop()
        rest = places[len(head) :]
        start = next((at for at in self._starts(rest) if at >= len(head) and self._fits(rest, at)), self._end)
        return head + [place + start - rest[0] for place in rest]

    def _starts(self, rest: list[int]) -> Iterator[int]:
        """Where a window on the thread may start. A short one with no date must reach the thread's end."""
        first, reaching = self._turns[rest[0]], self._end - (rest[-1] - rest[0] + 1)
        if len(rest) > 2 or (first.occurred is not None and not self._is_lone):
            yield from stored_turns.positions_of(self._store, self._strand, first.content, reaching)
        last = stored_turns.between(self._store, self._strand, reaching, self._end)
        yield from (at for at in sorted(last) if self._is_there(rest[0], last[at]))

    def _fits(self, places: list[int], start: int) -> bool:
        shift = start - places[0]
        stored = stored_turns.between(self._store, self._strand, start, places[-1] + shift)
        return all(place + shift >= self._end or self._is_there(place, stored.get(place + shift)) for place in places)

    def _is_there(self, place: int, turn: Turn | None) -> bool:
        row = self._turns[place]
        if turn is None or not _says_the_same(row, turn):
            return False
        if row.occurred is None or turn.occurred in (None, row.occurred) or row.speaker in _PROMPTS:
            return True
        # A host that builds its history anew for each call stamps all of it with the present.
        return len(self._asking) > 1 and clock.since(row.occurred) < _JUST_NOW_SECONDS


def add_messages(ctx: Context, messages: Sequence[Any], thread: str, start: int | None) -> list[Memory]:
    said = chat_messages.read(messages)
    strand = memories.strand_of(ctx.space, required(thread, "`thread`", limits.NAME_CHARS))
    start = None if start is None else values.whole(start, "start", 0, 2**40)
    turns = {place: row for place, one in enumerate(said) if one.text.strip() and (row := _turn(ctx, one, thread))}
    if not turns:
        return []
    with ctx.store.transaction():
        positions = (
            _Placing(ctx.store, strand, turns, said).positions() if start is None else [start + n for n in turns]
        )
        rows = [_place(ctx, row, strand, at) for at, row in zip(positions, turns.values(), strict=True)]
    if meaning := embeddings.of(ctx):
        meaning.fill([row for row, given in zip(rows, turns.values(), strict=True) if row is given])
    return [views.public(ctx, row) for row in rows]


def add_past(ctx: Context, turns: Sequence[MemoryRow], copies: Container[str] = ()) -> list[MemoryRow]:
    """Turns from a record of past chats, each at its thread's end unless it is here or was withdrawn.

    They are known by their time, not their position, which would shift if a damaged line were mended.
    `copies` has the ids of those that a fork may have copied from another thread and given a new time.
    """
    rows = []
    with ctx.store.transaction():
        for turn in turns:
            known = stored_turns.said_then(ctx.store, turn)
            known = known or (stored_turns.said_elsewhere(ctx.store, turn) if turn.id in copies else None)
            known = known or next(iter(memories.withdrawn(ctx.store, turn.content or "")), None)
            rows.append(known or ledger.add(ctx, turn))
    if meaning := embeddings.of(ctx):
        meaning.fill([row for row, given in zip(rows, turns, strict=True) if row is given])
    return rows


def _place(ctx: Context, row: MemoryRow, strand: int, position: int) -> MemoryRow:
    there = stored_turns.between(ctx.store, strand, position, position).get(position)
    earlier = memories.TABLE.numbered(ctx.store, [there.n])[0] if there else None
    if earlier and _says_the_same(row, there):
        return earlier
    if earlier and earlier.status == "stated":
        ctx.require_operator("replacing a turn of the user's")
    row.position, row.live = position, row.status != "pending"
    return ledger.add(ctx, row, replacing=earlier if earlier and earlier.live else None)
