"""The only writes that start or end a memory. Each keeps the index, the journal and doubt in step with it."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.checks import wording
from perdure.memory import doubt, terms
from perdure.records import MemoryStatus
from perdure.store import memories, search
from perdure.store.memories import MemoryRow
from perdure.system import clock


def add(ctx: Context, row: MemoryRow, *, replacing: MemoryRow | None = None) -> MemoryRow:
    """Store a memory, as the successor of `replacing` if that is given."""
    if replacing is not None:
        # A clock that was set back must not give a successor that is older than what it replaces.
        row.created_at = max(row.created_at, round(replacing.created_at + 1e-6, 6))
        _end(ctx, replacing, "superseded", row.created_at)
        row.previous = replacing.id
        if row.key is not None and not doubt.same_value(row, replacing):
            row.changed_from = wording.excerpt(replacing.text if replacing.value is None else replacing.value)
    row.terms = " ".join(terms.of_text(row.text if row.key is None or row.key in row.text else f"{row.text} {row.key}"))
    memories.TABLE.save(ctx.store, row)
    if not (row.kind == "event" and row.action):  # the action's own entry says the same
        ctx.journal("memory.added", row.id, text=row.text[:200], status=row.status, replaces=row.previous)
    search.added(ctx.store, row)
    doubt.rest(ctx, row.id, row.because or ())
    if row.key is not None and row.live:
        doubt.spread(ctx, row)
    return row


def retire(ctx: Context, row: MemoryRow, status: MemoryStatus, why: str) -> list[MemoryRow]:
    """End a memory that has no successor. Returns the memories that are in doubt because of it."""
    _end(ctx, row, status, clock.now())
    ctx.journal(f"memory.{status}", row.id, reason=why)
    return doubt.spread(ctx, row)


def _end(ctx: Context, row: MemoryRow, status: MemoryStatus, at: float) -> None:
    row.status, row.live, row.ended_at = status, False, row.ended_at or at
    memories.TABLE.save(ctx.store, row, "status", "live", "ended_at")
