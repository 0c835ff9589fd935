"""Upkeep: what `wake` would do for an agent, done when it falls due. The daemon finds when; a worker does it."""

from __future__ import annotations

from itertools import takewhile
from time import monotonic
from typing import TYPE_CHECKING

from perdure.actions import recovery
from perdure.authority.context import Context, Meaning
from perdure.checkpoints import extraction
from perdure.goals import rules as goal_rules
from perdure.memory import rechecks
from perdure.service import queries
from perdure.service.daemon.protocol import Ending
from perdure.store import location
from perdure.system import clock, ids
from perdure.system.text import count

if TYPE_CHECKING:
    from perdure.service.daemon.worker import Link

_SLICE_SECONDS = 30.0


def carry_out(link: Link) -> Ending:
    given = link.assignment
    place = location.find(given.store)
    store = place.open()
    ending = Ending(status="done", follows="done")
    try:
        for space in given.spaces:
            if (owner := queries.owner_of(store, space)) and owner[0].name == given.agent and not link.is_stopping:
                ctx = Context(store, owner[0], place.workspace(store), "operator", owner[1], Meaning("auto"))
                due = queries.upkeep_due_at(ctx, given.recheck, now := clock.now())
                _keep_up(link, ctx)
                if due <= now and due == queries.upkeep_due_at(ctx, given.recheck, now) and not link.is_stopping:
                    ending = Ending(status="stuck", follows="retry", reason="what was due is still due")
    finally:
        store.close()
    return ending


def _keep_up(link: Link, ctx: Context) -> None:
    link.alive()
    for row in queries.running_actions(ctx):
        if recovery.settle_if_orphaned(ctx, row.id) and (settled := queries.get_action(ctx.store, row.id)):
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
