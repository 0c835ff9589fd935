"""How an agent stands, in a few reads whatever its age."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.documents import transcripts
from perdure.records import Incarnation
from perdure.service.supervision import TaskStatus
from perdure.service.web import needs
from perdure.store import pagination
from perdure.store.tables import agents, incarnations
from perdure.store.tables.actions import ActionRow
from perdure.system import clock, ids

MOST_COUNTED = 100
Liveness = Literal["working", "interrupted", "failing", "waiting", "scheduled", "stopped", "idle", "archived", "away"]
_BY_WORKER: dict[Liveness, tuple[str, ...]] = {
    "working": ("running", "stopping"),
    "failing": ("backoff", "broken"),
    "waiting": ("waiting",),
    "scheduled": ("queued",),
}


@dataclass(frozen=True, kw_only=True)
class Standing:
    """`needs` counts each kind up to 100. `memories` counts the live ones, events aside."""

    name: str
    id: str
    liveness: Liveness
    last_active: datetime | None
    memories: int
    needs: dict[str, int]
    incarnation: Incarnation | None


def is_interrupted(ctx: Context, row: ActionRow) -> bool:
    return row.status == "running" and not recovery.is_awaited(row) and not ctx.store.is_leased(row.id)


def _liveness(ctx: Context, whose: pagination.Whose, tasks: Sequence[TaskStatus]) -> Liveness:
    """From locks, which end with their holder, and from the daemon's workers. Never from a pid that was stored."""
    if agents.fence_of(ctx.store, ctx.agent):
        return "away"
    running = pagination.RUNNING.page(ctx.store, whose, pagination.END, MOST_COUNTED)
    if ctx.store.is_leased(ids.derived("tick", ctx.agent.id)) or any(not is_interrupted(ctx, row) for row in running):
        return "working"
    states = {task.state for task in tasks}
    if by_worker := next((word for word, own in _BY_WORKER.items() if states.intersection(own)), None):
        return by_worker
    if running:
        return "interrupted"
    if any(task.next_run for task in tasks):
        return "scheduled"
    return "stopped" if states == {"stopped"} else "archived" if agents.is_archived(ctx.store, ctx.agent) else "idle"


def of(ctx: Context, tasks: Sequence[TaskStatus]) -> Standing:
    """The operator, within no scope, is told of all of them."""
    store, is_whole = ctx.store, ctx.role == "operator" and ctx.scope is None
    whose = ctx.agent if is_whole else ctx.spaces
    current = incarnations.current(store, ctx.space)
    return Standing(
        name=ctx.agent.name,
        id=ctx.agent.id,
        liveness=_liveness(ctx, whose, [task for task in tasks if task.agent == ctx.agent.name]),
        last_active=clock.maybe_moment(pagination.last_active(store, ctx.agent)),
        memories=pagination.count_live(store, whose),
        needs=needs.counts(store, whose, MOST_COUNTED),
        incarnation=transcripts.public(current) if current else None,
    )
