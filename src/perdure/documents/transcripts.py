"""Incarnations, and their transcripts: ordered messages that perdure keeps and seals, but does not read."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from perdure.authority.context import Context, valid_name
from perdure.errors import BadInput, TooLarge
from perdure.records import Entry, Incarnation, copied
from perdure.store.tables import entries, incarnations
from perdure.store.tables.incarnations import EntryRow, IncarnationRow
from perdure.system import clock, ids, limits, secrets, values

# Encoded media. Enough random letters will somewhere look like a key, and a mask there would break the file.
_MEDIA = re.compile(
    r"data:(?:image/|audio/|video/|application/pdf)[\w.+-]*;base64,[\w+/=-]+|[\w+/=-]{16384,}", re.ASCII
)


def public(row: IncarnationRow) -> Incarnation:
    return copied(Incarnation, row, created_at=clock.moment(row.created_at))


def begin(
    ctx: Context, mode: str, checkpoint: str | None = None, transcript: str | None = None, *, after: str | None = None
) -> IncarnationRow:
    """`after` is its parent, if that is not the current incarnation."""
    parent = incarnations.current(ctx.store, ctx.space)
    row = IncarnationRow(
        id=ids.random("l"),
        space=ctx.space,
        mode=mode,
        parent=after or (parent.id if parent else None),
        checkpoint=checkpoint,
        transcript=transcript or ids.random("t"),
        created_at=clock.now(),
    )
    incarnations.TABLE.save(ctx.store, row)
    ctx.journal("incarnation.begun", row.id, text=mode, checkpoint=checkpoint)
    return row


def position(ctx: Context) -> dict[str, Any] | None:
    """Where the current incarnation's transcript stands."""
    if (life := incarnations.current(ctx.store, ctx.space)) is None:
        return None
    count, last = incarnations.position(ctx.store, life.transcript)
    return {"id": life.transcript, "entries": count, "last": last}


def digest(ctx: Context, transcript: str) -> str:
    return values.digest([[row.id, row.message] for row in entries.of(ctx.store, transcript)])


def _entry(row: EntryRow) -> Entry:
    return Entry(id=row.id, message=row.message, created_at=clock.moment(row.created_at))


def _with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _with_leaves(item, change) for key, item in value.items()}
    return [_with_leaves(item, change) for item in value] if isinstance(value, list) else change(value)


def masked(message: Any) -> Any:
    """A JSON value as it may be stored. Its media go through the screen as bytes, which that does not read."""
    hidden = _with_leaves(message, lambda one: one.encode() if isinstance(one, str) and _MEDIA.fullmatch(one) else one)
    return _with_leaves(secrets.mask_value(hidden), lambda one: one.decode() if isinstance(one, bytes) else one)


def screened(message: Any) -> Any:
    if (plain := values.plain(message, "the message", strict=True)) is None:
        raise BadInput("a message cannot be null")
    if (size := len(json.dumps(plain))) > limits.ENTRY_BYTES:
        raise TooLarge(f"the message takes {size:,} bytes as JSON; the limit is {limits.ENTRY_BYTES:,}")
    return masked(plain)


def add(ctx: Context, transcript: str, message: Any) -> EntryRow:
    row = EntryRow(id=ids.random("e"), space=ctx.space, transcript=transcript, message=message, created_at=clock.now())
    entries.add(ctx.store, row)
    ctx.journal("transcript.appended", row.id)
    return row


class Transcript:
    """`agent.transcript`: the messages of the current incarnation. `forget` erases one by its id."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def append(self, message: Any) -> Entry:
        """Add any JSON value but null, with its credentials masked. The first one begins an incarnation."""
        ctx, kept = self._ctx, screened(message)
        with ctx.store.transaction():
            life = incarnations.current(ctx.store, ctx.space)
            life = life if life and not life.imported else begin(ctx, "fresh")
            return _entry(add(ctx, life.transcript, kept))

    def entries(self) -> list[Entry]:
        life = incarnations.current(self._ctx.store, self._ctx.space)
        return [*map(_entry, entries.of(self._ctx.store, life.transcript))] if life else []

    def __iter__(self) -> Iterator[Any]:
        """The messages that are not erased."""
        return (entry.message for entry in self.entries() if entry.message is not None)


class Conversation:
    """`agent.conversation(name)`: ordered messages of one scope, which belong to no incarnation and are not sealed."""

    def __init__(self, ctx: Context, name: str) -> None:
        self._ctx = ctx
        self._id = ids.derived("t", ctx.space, valid_name(name, "the conversation's name"))

    def extend(self, messages: Sequence[Any]) -> list[Entry]:
        """Add JSON values, with their credentials masked: all of them, or none."""
        if not isinstance(messages, list | tuple):
            raise BadInput(f"`messages` must be a list, not {type(messages).__name__}")
        kept = [*map(screened, messages)]
        with self._ctx.store.transaction():
            return [_entry(add(self._ctx, self._id, message)) for message in kept]

    def entries(self, *, last: int | None = None) -> list[Entry]:
        """The entries that are not erased, or the `last` few of them, oldest first."""
        limit = -1 if last is None else values.whole(last, "last", 0, sys.maxsize)
        return [*map(_entry, reversed(entries.newest(self._ctx.store, self._id, limit)))]

    def pop(self, id: str | None = None) -> Entry | None:
        """Take out the newest entry, or the one with this whole id. None if there is no such entry."""
        store = self._ctx.store
        with store.transaction():
            row = next(iter(entries.newest(store, self._id, 1)), None) if id is None else entries.get(store, id)
            if row is None or row.transcript != self._id:
                return None
            entries.delete(store, "id = ?", (row.id,))
            self._ctx.journal("transcript.removed", row.id)
        return _entry(row)

    def clear(self) -> None:
        """Erase every entry from every file of the store."""
        with self._ctx.store.transaction():
            if removed := entries.delete(self._ctx.store, "transcript = ?", (self._id,)):
                self._ctx.journal("transcript.cleared", None, entries=removed)
        self._ctx.store.purge()
