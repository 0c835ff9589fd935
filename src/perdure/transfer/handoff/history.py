"""An agent's handoffs as this store knows them, and the way back from one that has no return."""

from __future__ import annotations

from typing import Any, cast

from perdure.authority.context import Context
from perdure.documents import transcripts
from perdure.errors import WrongState
from perdure.records import Handoff, Reclaim
from perdure.saved_agents import manage as saved_agents
from perdure.store.tables import agents, handoffs
from perdure.store.tables.handoffs import HandoffRow
from perdure.system import clock, values

MODE = "handoff"  # of the incarnations that handoffs begin


def public(ctx: Context, row: HandoffRow) -> Handoff:
    return Handoff(
        id=row.id,
        agent=ctx.agent.name,
        status=cast(Any, row.status),
        to=row.terms.get("to"),
        fenced=agents.fence_of(ctx.store, ctx.agent) == row.id,
        moved_at=clock.moment(row.moved_at),
    )


def listed(ctx: Context) -> list[Handoff]:
    saved_agents.require_whole(ctx, "handoff")
    with ctx.store.transaction(write=False):
        return [public(ctx, row) for row in handoffs.history(ctx.store, ctx.space)]


def fencing(ctx: Context) -> HandoffRow | None:
    fence = agents.fence_of(ctx.store, ctx.agent)
    return handoffs.TABLE.get(ctx.store, fence) if fence else None


def latest_move(ctx: Context) -> float:
    return max((row.moved_at for row in handoffs.history(ctx.store, ctx.space)), default=0.0)


def move(ctx: Context, row: HandoffRow, status: str, *, at: float | None = None) -> None:
    """Put a handoff's next status on record, as the agent's latest move."""
    row.status, row.moved_at = status, max(at or clock.now(), latest_move(ctx) + 0.001)
    handoffs.TABLE.save(ctx.store, row)
    ctx.journal(f"handoff.{status}", row.id)


def reclaim(ctx: Context, confirm: str | None) -> Reclaim:
    """The new incarnation is one that the other store has never seen, which is how a later return shows the fork."""
    saved_agents.require_whole(ctx, "handoff")
    with ctx.store.transaction():
        if (row := fencing(ctx)) is None:
            raise WrongState(f"the agent {ctx.agent.name} is in this store, so there is nothing to reclaim")
        token = values.digest(["reclaim", row.id, row.status])[:12]
        if confirm is None:
            return Reclaim(handoff=public(ctx, row), reclaimed=False, confirmation=token)
        if confirm != token:
            raise WrongState("that confirmation is for another handoff; ask again without it")
        agents.set_fence(ctx.store, ctx.agent, None)
        move(ctx, row, "reclaimed")
        transcripts.begin(ctx, MODE)
        return Reclaim(handoff=public(ctx, row), reclaimed=True, confirmation=None)
