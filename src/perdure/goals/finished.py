"""The goal of a finished task, once files have been restored under it."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.checks import runner
from perdure.goals import order, rules
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow, RunRow, Shortfall
from perdure.system import clock


def judge_again(ctx: Context, *, since: float) -> None:
    """Of each task, its latest run, if that ended after `since`. One whose checks now fail is unfinished again."""
    for run in goals.latest_runs(ctx.store, ctx.space):
        goal = goals.TABLE.get(ctx.store, run.goal)
        if goal is None or ctx.real_path(goal.terms.workspace) != ctx.workspace:
            continue
        was_reopened = run.state.get("reopened_at_tick") == run.ticks and goal.status == "active"
        if was_reopened or (goal.status == "done" and (run.ended_at or 0) >= since):
            _judge(ctx, run, goal)


def _judge(ctx: Context, run: RunRow, goal: GoalRow) -> None:
    items = [row for row in goals.items_of(ctx.store, goal) if row.status != "abandoned"]
    findings = {}
    for row in (goal, *items):
        jobs = rules.jobs_for(ctx, row, row.terms.done, asked=True) or []
        findings[row.id] = [runner.run(job.check, job.place) for job in jobs]
    holds = all(one.held for some in findings.values() for one in some)
    if holds == (goal.status == "done") or (holds and not any(findings.values())):
        return
    with ctx.store.transaction():
        for row in items:
            row.terms.keep = not holds
            goals.TABLE.save(ctx.store, row, "terms")
            if found := findings[row.id]:
                rules.conclude(ctx, row, "done" if all(one.held for one in found) else "active", found)
        is_done = holds and not order.unfinished(items)
        rules.conclude(ctx, goal, "done" if is_done else "active", findings[goal.id])
        stop = {"status": "not_met", "reason": "files were restored, and its checks no longer hold", "at": clock.now()}
        run.ended_at, run.state["reopened_at_tick"] = clock.now() if is_done else None, run.ticks
        run.state.pop("stop", None)
        run.state |= {} if is_done else {"stop": stop}
        run.shortfall = Shortfall() if is_done else Shortfall(status="not_met", at=clock.now(), since=clock.now())
        goals.RUNS.save(ctx.store, run, "ended_at", "state", "shortfall")
