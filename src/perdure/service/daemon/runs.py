"""A worker's assignment to run a task, and what its outcome means under a daemon."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from perdure import browser
from perdure.authority import approvals
from perdure.authority.context import Context, open_context
from perdure.loop import runner
from perdure.loop import task as tasks
from perdure.loop.reports import Progress, RunReport, TickReport
from perdure.loop.starting import Choices
from perdure.loop.task import Task
from perdure.service import queries
from perdure.service.daemon.protocol import Ending
from perdure.service.queries import RunRow
from perdure.store import location
from perdure.system import ids
from perdure.system.text import one_line

if TYPE_CHECKING:
    from perdure.service.daemon.worker import Link

_REASON_CHARS = 1000


class _Logged(Progress):
    def __init__(self, link: Link, mail: str | None) -> None:
        self._link, self._mail = link, mail

    def run_started(self, run: RunReport) -> None:
        self._link.started(run.id, self._mail)
        by = "" if run.proposer == "steps" else f", by {'a simulated model' if run.simulated else run.proposer}"
        self._link.log(
            f"Run {ids.short(run.id)} {'resumes' if run.resumed else 'begins'}{by}: {one_line(run.goal.text)}"
        )
        self._link.log(run.notice or "")

    def working(self, text: str) -> None:
        self._link.alive()

    def printed(self, stream: str, text: str) -> None:
        self._link.log(text, printed=True)

    def ticked(self, tick: TickReport) -> None:
        told = [f"Says: {tick.said[:400]}"] if tick.said else []
        told += [f"Flagged: {flag}" for flag in tick.flags]
        if tick.action is None and tick.intent != "Check the goal":
            told.append(f"{tick.status.replace('_', ' ').capitalize()}: {tick.intent}")
        done = (one for one in (tick.action, tick.undo, tick.question) if one is not None)
        told += [f"{one.message} ({ids.short(one.id)})" for one in done]
        self._link.log("\n".join(map(one_line, [*told, *tick.notes])))


def carry_out(link: Link) -> Ending:
    given = link.assignment
    assert given.task is not None
    task = tasks.load(given.task)
    os.chdir(task.workspace)  # for function tools
    place = location.find(given.store)
    ctx = open_context(given.agent, place, task.workspace, "operator", "auto").scoped(given.scope)
    try:
        return _run(link, ctx, task)
    finally:
        ctx.store.close()


def _run(link: Link, ctx: Context, task: Task) -> Ending:
    given = link.assignment
    unfinished = queries.unfinished_run(ctx.store, ctx.space, ctx.stored_path(task.source.path))
    if given.resume and not unfinished and not given.fresh:
        row = queries.get_run(ctx.store, given.resume)
        goal = row and queries.get_goal(ctx.store, row.goal)
        return Ending(status=goal.status if goal else "abandoned", follows="done", run=given.resume)
    is_left = unfinished and (unfinished.id == given.leave or (given.is_overdue and _can_wait(ctx, task, unfinished)))
    choices = Choices(functions=[browser.Tools], fresh=given.fresh or bool(is_left))
    mail = queries.newest_mail(ctx.store, ctx.agent, ctx.scope)
    return ending_of(runner.carry_out(ctx, task, choices, _Logged(link, mail), lambda: link.is_stopping))


def _can_wait(ctx: Context, task: Task, run: RunRow) -> bool:
    """Whether it waits for an approval that the next run will ask for too, since the step's key holds across runs."""
    if run.position >= min(len(run.steps), len(task.steps)) or task.steps[run.position].key is None:
        return False
    row = queries.get_action(ctx.store, run.steps[run.position][0])
    return row is not None and row.status == "blocked" and approvals.is_undecided(row)


def ending_of(report: RunReport) -> Ending:
    if report.status == "done":
        return Ending(status="done", follows="done", run=report.id)
    action = runner.stopper(report)
    if action is None and report.status == "running":
        return Ending(status="stopped", follows="resume", run=report.id)
    unmet = "; ".join(str(one) for one in report.goal.evidence if one.outcome != "held")
    reason = one_line(report.reason or (unmet if action is None else action.message), _REASON_CHARS) or None
    if action is None:
        follows = "retry" if report.status == "unknown" else "failed"  # the goal's checks could not be read
    elif action.status == "running" or action.reason == "busy":
        follows = "retry"
    else:
        follows = "failed" if action.status == "refuted" or action.reason in ("denied", "policy") else "wait"
    waits_on = (action.id, action.updated_at.timestamp()) if action is not None and follows == "wait" else None
    return Ending(status=report.status, follows=follows, reason=reason, run=report.id, waits_on=waits_on)
