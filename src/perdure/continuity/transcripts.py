"""Incarnations, and their transcripts: ordered messages that perdure keeps and seals, but does not read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from perdure.authority.context import Context
from perdure.errors import BadInput, TooLarge
from perdure.records import Entry, Incarnation
from perdure.store import incarnations
from perdure.store.incarnations import EntryRow, IncarnationRow
from perdure.system import clock, ids, limits, secrets, values


def public(row: IncarnationRow) -> Incarnation:
    return Incarnation(
        id=row.id, mode=row.mode, parent=row.parent, checkpoint=row.checkpoint, created_at=clock.moment(row.created_at)
    )


def begin(ctx: Context, mode: str, checkpoint: str | None = None, transcript: str | None = None) -> IncarnationRow:
    parent = incarnations.current(ctx.store, ctx.space)
    row = IncarnationRow(
        id=ids.random("l"),
        space=ctx.space,
        mode=mode,
        parent=parent.id if parent else None,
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


class Transcript:
    """`agent.transcript`: the messages of the current incarnation. `forget` erases one by its id."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def append(self, message: Any) -> Entry:
        """Add any JSON value but null, with its credentials masked. The first one begins an incarnation."""
        ctx, plain = self._ctx, values.plain(message, "the message", strict=True)
        if plain is None:
            raise BadInput("a message cannot be null")
        if (size := len(values.dumps(plain))) > limits.RESULT_CHARS:
            raise TooLarge(f"the message takes {size:,} characters as JSON; the limit is {limits.RESULT_CHARS:,}")
        masked = secrets.mask_value(plain)
        with ctx.store.transaction():
            life = incarnations.current(ctx.store, ctx.space)
            life = life if life and not life.imported else begin(ctx, "fresh")
            row = EntryRow(
                id=ids.random("e"), space=ctx.space, transcript=life.transcript, message=masked, created_at=clock.now()
            )
            incarnations.ENTRIES.save(ctx.store, row)
            ctx.journal("transcript.appended", row.id)
        return _entry(row)

    def entries(self) -> list[Entry]:
        life = incarnations.current(self._ctx.store, self._ctx.space)
        return [*map(_entry, incarnations.entries(self._ctx.store, life.transcript))] if life else []

    def __iter__(self) -> Iterator[Any]:
        """The messages that are not erased."""
        return (entry.message for entry in self.entries() if entry.message is not None)
