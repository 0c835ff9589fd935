"""Upkeep: what `wake` would do for an agent, done when it falls due. The daemon finds when; a worker does it."""

from __future__ import annotations

import math
from itertools import takewhile
from time import monotonic
from typing import TYPE_CHECKING

from perdure.actions import recovery
from perdure.authority.context import Context, Meaning
from perdure.checkpoints import extraction
from perdure.goals import rules as goal_rules
from perdure.memory import rechecks
from perdure.service.daemon.protocol import Ending
from perdure.store import location
from perdure.store.tables import actions, agents, goals, incarnations, memories
from perdure.system import clock, ids, limits
from perdure.system.text import count

if TYPE_CHECKING:
    from perdure.service.daemon.worker import Link

_SLICE_SECONDS = 30.0
_OWNER_SECONDS = 2.0  # an owner's death is in no journal, so a running action is looked at this often


def due_at(ctx: Context, recheck: float, now: float) -> float:
    """When the caller's own space next needs upkeep, or another look. A `recheck` of 0 is never."""
    store, own, ever = ctx.store, [ctx.space], now + limits.SECONDS
    times = [job.due_at for job in incarnations.due_jobs(store, ctx.space, ever)]
    for row in actions.listed(store, own, ["running"]):
        times.append(now + _OWNER_SECONDS if store.is_leased(row.id) else row.deadline or row.updated_at)
    if recheck:
        times += [(row.tried_at or 0) + recheck for row in memories.stalest(store, own, ever, 1)]
        open_goals = goals.listed(store, own, goal_rules.OPEN)
        times += [row.updated_at + recheck for row in open_goals if _is_reviewed(row)]
    return min(times, default=math.inf)


def _is_reviewed(row: goals.GoalRow) -> bool:
    return not row.terms.run and not goal_rules.awaits_acceptance(row)


def carry_out(link: Link) -> Ending:
    given = link.assignment
    place = location.find(given.store)
    store = place.open()
    ending = Ending(status="done", follows="done")
    try:
        for space in given.spaces:
            if (owner := agents.owner_of(store, space)) and owner[0].name == given.agent and not link.is_stopping:
                ctx = Context(store, owner[0], place.workspace(store), "operator", owner[1], Meaning("auto"))
                due = due_at(ctx, given.recheck, now := clock.now())
                _keep_up(link, ctx)
                if due <= now and due == due_at(ctx, given.recheck, now) and not link.is_stopping:
                    ending = Ending(status="stuck", follows="retry", reason="what was due is still due")
    finally:
        store.close()
    return ending


def _keep_up(link: Link, ctx: Context) -> None:
    link.alive()
    for row in list(actions.listed(ctx.store, [ctx.space], ["running"])):
        if recovery.settle_if_orphaned(ctx, row.id) and (settled := actions.TABLE.get(ctx.store, row.id)):
            link.log(f"settled the action {ids.short(row.id)} as {settled.status}")
    extraction.drain(ctx)
    if not (interval := link.assignment.recheck):
        return
    # Those that are nearly due go along, or facts learnt a second apart would each get a worker of their own.
    before, deadline = clock.now() - interval / 2, monotonic() + _SLICE_SECONDS
    stale = takewhile(lambda row: (row.tried_at or 0) <= before and not link.is_stopping, rechecks.stalest_first(ctx))
    if changed := rechecks.recheck(ctx, stale, seconds=_SLICE_SECONDS):
        link.log(f"a recheck changed {count(len(changed), 'memory', 'memories')}")
    rechecks.reconfirm(ctx)
    recovery.look_for_effects(ctx, until=deadline)
    goal_rules.review(ctx, until=monotonic() + _SLICE_SECONDS)
