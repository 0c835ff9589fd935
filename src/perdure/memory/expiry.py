"""Memories that end at a set time.

One is *overdue* from that time until a writer ends it. Reads leave it out meanwhile, so none of them has to write.
"""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.memory import doubt, ledger
from perdure.store.tables import agents, memories
from perdure.store.tables.memories import MemoryRow
from perdure.structs import replace


def settle(ctx: Context) -> None:
    """End what is overdue, which frees its key and casts doubt on what rests on it."""
    spaces = ctx.readable()
    if not memories.overdue(ctx.store, spaces):
        return
    with ctx.store.transaction():
        for n in memories.overdue(ctx.store, spaces):
            (row,) = memories.TABLE.numbered(ctx.store, [n])  # ending one can change the next
            if not agents.fence_of(ctx.store, (owner := ctx.owning(row.space)).agent):
                ledger.expire(owner, row)


def as_it_stands(ctx: Context, row: MemoryRow) -> MemoryRow:
    """The memory as `settle` would leave it."""
    if row.is_overdue():
        return replace(row, status="expired", live=False, ended_at=row.expires_at)
    if row.live and row.because and not row.doubt and memories.overdue(ctx.store, ctx.readable(), 1):
        for premise_id in row.because:
            if _rests_on_one_overdue(ctx, premise_id):
                return replace(row, doubt=doubt.about(ctx.store, [premise_id]) or doubt.resting_on(premise_id))
    return row


def _rests_on_one_overdue(ctx: Context, memory_id: str) -> bool:
    pending, seen = [memory_id], set()
    while pending:
        if (one := pending.pop()) not in seen and (row := memories.TABLE.get(ctx.store, one)):
            seen.add(one)
            if row.status == "superseded" and row.key is not None:
                row = memories.live_for_key(ctx.store, row.space, row.key) or row
            if row.is_overdue():
                return True
            pending += row.because or ()
    return False
