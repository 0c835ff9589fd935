"""Runs that fell short: stopped before their goal, or went past a refuted step. Each task has at most one.

It stays listed while the task is run again, until a later stop takes its place, the task succeeds or it is dismissed.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from perdure.actions import views as action_views
from perdure.authority.context import Context
from perdure.checks import runner
from perdure.errors import WrongState
from perdure.records import Action, Evidence
from perdure.store.tables import actions, goals
from perdure.store.tables.goals import RunRow, Shortfall
from perdure.structs import Record
from perdure.system import clock, ids
from perdure.system.text import count, one_line

WENT_ON = ("done", "waiting")  # the statuses of a run that is listed only for the refuted steps that it went past
_MOST_ACTIONS = 20


class FailedRun(Record):
    """A run that stopped short of its goal, or went past a refuted step. `id` is the run's."""

    id: str
    task: str
    goal: str
    status: str  # not_met, or that of the action that stopped it; done or waiting if it only went past refuted steps
    reason: str
    message: str
    actions: list[Action]  # the one that stopped it, then the refuted steps before that
    unmet: list[Evidence]  # the goal's checks that did not hold, if no action stopped it
    in_a_row: int  # how many of the task's runs have fallen short, with this one
    since: datetime  # when the first of those did
    scope: str | None
    updated_at: datetime


def note(ctx: Context, run: RunRow, status: str, stopper: Action | None, passed_over: Sequence[str]) -> None:
    """Call it in the transaction that stores how a run stopped or ended."""
    earlier = goals.with_shortfall(ctx.store, run.space, run.task)
    goals.drop_shortfall(ctx.store, run.space, run.task)
    if status == "done" and not passed_over:
        return
    now = clock.now()
    found = Shortfall(status=status, at=now, since=now, passed_over=[*passed_over][:_MOST_ACTIONS])
    if stopper is not None and stopper.status != "refuted" and stopper.reason not in ("denied", "policy"):
        found.status, found.waits_on = ("waiting", None) if passed_over else (status, stopper.id)
    elif stopper is not None:
        found.stopper = stopper.id
    if earlier and (last := earlier.shortfall).waits_on is None:
        found.since, found.in_a_row = last.since, last.in_a_row + (earlier.id != run.id)
    run.shortfall = found
    goals.RUNS.save(ctx.store, run, "shortfall")


def public(ctx: Context, run: RunRow) -> FailedRun:
    found, goal = run.shortfall, goals.TABLE.get(ctx.store, run.goal)
    stopper_id = found.stopper or found.waits_on
    rows = (actions.TABLE.get(ctx.store, one) for one in (stopper_id, *found.passed_over) if one)
    shown = [action_views.public(ctx, row) for row in rows if row]
    is_judged = goal is not None and stopper_id is None and found.status not in WENT_ON
    unmet = [runner.public(one) for one in (goal and is_judged and goal.evidence) or () if one["outcome"] != "held"]
    if found.status in WENT_ON:
        reason = f"it went past {count(len(found.passed_over), 'refuted step')}"
    elif not (reason := run.state.get("stop", {}).get("reason")):
        reason = "an action stopped it" if stopper_id else "the goal's checks do not hold"
        reason = "the goal's checks cannot be read" if is_judged and found.status == "unknown" else reason
    text = goal.text if goal else run.task
    return FailedRun(
        id=run.id,
        task=run.task,
        goal=text,
        status=found.status,
        reason=reason,
        message=". ".join(
            [one_line(f"{run.task}: {reason}"), *[one.message for one in shown[:1]], *map(str, unmet[:1])]
        ),
        actions=shown,
        unmet=unmet,
        in_a_row=found.in_a_row,
        since=clock.moment(found.since),
        scope=ctx.scope if run.space == ctx.space else None,
        updated_at=clock.moment(found.at),
    )


def dismiss(ctx: Context, run_id: str) -> FailedRun:
    """Only the listing goes. The run can still be resumed, and is listed again if it falls short again."""
    ctx.require_operator("dismiss")
    with ctx.store.transaction():
        run = goals.RUNS.find(ctx.store, run_id, [ctx.space])
        if not run.shortfall.status:
            later = goals.with_shortfall(ctx.store, run.space, run.task)
            instead = f"; the later run {ids.short(later.id)} has taken its place" if later else ""
            raise WrongState(f"the run {ids.short(run.id)} is not listed as having fallen short{instead}")
        goals.drop_shortfall(ctx.store, run.space, run.task)
        ctx.journal("run.dismissed", run.id, text=run.task)
        return public(ctx, run)
