"""Incarnations, and their transcripts: ordered messages that perdure keeps and seals, but does not read."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from perdure.authority.context import Context, valid_name
from perdure.errors import BadInput, TooLarge
from perdure.records import Entry, Incarnation, copied
from perdure.store.tables import incarnations
from perdure.store.tables.incarnations import EntryRow, IncarnationRow
from perdure.system import clock, ids, limits, secrets, values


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
    return values.digest([[row.id, row.message] for row in incarnations.entries(ctx.store, transcript)])


def _entry(row: EntryRow) -> Entry:
    return Entry(id=row.id, message=row.message, created_at=clock.moment(row.created_at))


def _screened(message: Any) -> Any:
    if (plain := values.plain(message, "the message", strict=True)) is None:
        raise BadInput("a message cannot be null")
    if (size := len(values.dumps(plain))) > limits.RESULT_CHARS:
        raise TooLarge(f"the message takes {size:,} characters as JSON; the limit is {limits.RESULT_CHARS:,}")
    return secrets.mask_value(plain)


def add(ctx: Context, transcript: str, message: Any) -> EntryRow:
    row = EntryRow(id=ids.random("e"), space=ctx.space, transcript=transcript, message=message, created_at=clock.now())
    incarnations.ENTRIES.save(ctx.store, row)
    ctx.journal("transcript.appended", row.id)
    return row


class Transcript:
    """`agent.transcript`: the messages of the current incarnation. `forget` erases one by its id."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def append(self, message: Any) -> Entry:
        """Add any JSON value but null, with its credentials masked. The first one begins an incarnation."""
        ctx, masked = self._ctx, _screened(message)
        with ctx.store.transaction():
            life = incarnations.current(ctx.store, ctx.space)
            life = life if life and not life.imported else begin(ctx, "fresh")
            return _entry(add(ctx, life.transcript, masked))

    def entries(self) -> list[Entry]:
        life = incarnations.current(self._ctx.store, self._ctx.space)
        return [*map(_entry, incarnations.entries(self._ctx.store, life.transcript))] if life else []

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
        masked = [*map(_screened, messages)]
        with self._ctx.store.transaction():
            return [_entry(add(self._ctx, self._id, message)) for message in masked]

    def entries(self, *, last: int | None = None) -> list[Entry]:
        """The entries that are not erased, or the `last` few of them, oldest first."""
        limit = -1 if last is None else values.whole(last, "last", 0, sys.maxsize)
        return [*map(_entry, reversed(incarnations.newest_entries(self._ctx.store, self._id, limit)))]

    def pop(self, id: str | None = None) -> Entry | None:
        """Take out the newest entry, or the one with this whole id. None if there is no such entry."""
        store = self._ctx.store
        with store.transaction():
            if id is None:
                row = next(iter(incarnations.newest_entries(store, self._id, 1)), None)
            else:
                row = incarnations.ENTRIES.get(store, id)
            if row is None or row.transcript != self._id:
                return None
            incarnations.ENTRIES.delete(store, row)
            self._ctx.journal("transcript.removed", row.id)
        return _entry(row)

    def clear(self) -> None:
        """Erase every entry from every file of the store."""
        with self._ctx.store.transaction():
            if removed := incarnations.delete_entries(self._ctx.store, self._id):
                self._ctx.journal("transcript.cleared", None, entries=removed)
        self._ctx.store.purge()
