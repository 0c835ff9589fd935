"""Bringing an agent's facts and goals up to date in a limited time, for a wake and for the daemon."""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.checks.pool import Job, Pool
from perdure.checks.runner import Finding
from perdure.goals import rules as goal_rules
from perdure.memory import anchors, rechecks
from perdure.store.tables.goals import GoalRow
from perdure.store.tables.memories import MemoryRow
from perdure.structs import Struct


class Outcome(Struct, kw_only=False):
    facts: rechecks.Round
    unjudged: set[str]  # the goals whose `done` checks were not run
    notes: list[str] = []


class _Goal:
    def __init__(self, ctx: Context, row: GoalRow) -> None:
        self.ctx, self.row = ctx.owning(row.space), row
        self.done = goal_rules.jobs_for(self.ctx, row, row.terms.done, asked=False)
        self.premise = goal_rules.jobs_for(self.ctx, row, row.terms.premise, asked=False)
        self.jobs = [*(self.done or ()), *(self.premise or ())]
        self.may_be_slow = any(one["outcome"] == "unreadable" for one in row.evidence or ())


def _findings(jobs: list[Job] | None) -> list[Finding] | None:
    found = [job.finding for job in jobs or () if job.finding and (job.is_slow or not job.was_cut)]
    return found if jobs is not None and len(found) == len(jobs) else None


def run(ctx: Context, pool: Pool, shown: Sequence[MemoryRow] = (), *, unless_within: float = 0) -> Outcome:
    """First what will be `shown`, the goals, and what either rests on. Then the other facts."""
    seconds = pool.deadline - monotonic()
    with pool.uncounted():  # it has as long again, since a pull can change every file
        notes = anchors.follow_all(ctx, monotonic() + seconds)[1] if seconds > 0 else []
    goals = [_Goal(ctx, row) for row in goal_rules.to_review(ctx)]
    with rechecks.Round(ctx, pool) as facts:
        facts.take(rechecks.with_premises(ctx, shown, [one for goal in goals for one in goal.row.terms.because]))
        pool.add(job for goal in goals if not goal.may_be_slow for job in goal.jobs)
        facts.take_the_rest(unless_within=unless_within)
        pool.add(job for goal in goals if goal.may_be_slow for job in goal.jobs)
        recovery.look_for_effects(ctx, until=pool.deadline)
    if monotonic() < pool.deadline:
        rechecks.reconfirm(ctx, until=pool.deadline)
    for goal in goals:
        goal_rules.decide(goal.ctx, goal.row, _findings(goal.done), _findings(goal.premise))
    return Outcome(facts, {goal.row.id for goal in goals if _findings(goal.done) is None}, notes)
