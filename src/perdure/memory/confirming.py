"""The operator's word that a memory in doubt, or in dispute, is still true."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.errors import WrongState
from perdure.memory import doubt, ledger, views, writes
from perdure.records import Memory
from perdure.store import edges, memories
from perdure.system import ids


def confirm(ctx: Context, memory: str | Memory) -> Memory:
    """It becomes `stated`, and rests on nothing. What a check proved is for that check to confirm."""
    ctx.require_operator("confirm")
    with ctx.store.transaction():
        row = writes.own(ctx, memory)
        if not (row.live and (row.doubt or row.conflict)):
            raise WrongState(f"the memory {ids.short(row.id)} is not in doubt")
        if row.status == "verified":
            raise WrongState(f"the memory {ids.short(row.id)} came from a check; recheck it, or retract it")
        if row.conflict and (rival := memories.TABLE.get(ctx.store, row.conflict)) and rival.status == "pending":
            ledger.retire(ctx, rival, "refuted", "the operator denied it")
        edges.remove(ctx.store, row.id)
        doubt.mark(ctx, row, None)
        row.status, row.source, row.because, row.conflict = "stated", "user", None, None
        ledger.promote(ctx, row)
    return views.public(ctx, row)
