"""A task's run: ticks, until one of them stops it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

from perdure.authority.context import Context, open_context, valid_name
from perdure.errors import Busy
from perdure.goals import rules as goal_rules
from perdure.loop import narration, starting, state, tick
from perdure.loop import task as tasks
from perdure.loop.reports import Progress, RunReport
from perdure.loop.starting import Choices
from perdure.loop.state import Run, Stop
from perdure.loop.task import Task
from perdure.records import Action
from perdure.store import location
from perdure.system import children, ids
from perdure.system.locks import Lock


def run(
    task: str | os.PathLike[str],
    *,
    model: Any = None,
    command: children.CommandLine | None = None,
    functions: Sequence[Callable[..., Any]] = (),
    agent: str | None = None,
    store: str | os.PathLike[str] | None = None,
    scope: str | None = None,
    variables: Mapping[str, str] | None = None,
    fresh: bool = False,
    max_rounds: int | None = None,
    no_sandbox: bool = False,
) -> RunReport:
    """Carry out a task, or resume its unfinished run, as `perdure run` does.

    `model` is a name, a `Scripted` or a pydantic-ai model; `functions` are further tools for it.
    """
    choices = Choices(
        model=model, command=command, functions=functions, fresh=fresh, max_rounds=max_rounds, no_sandbox=no_sandbox
    )
    loaded = tasks.load(task, variables)
    place = location.find(store, start=loaded.workspace)
    ctx = open_context(agent or loaded.agent or "default", place, loaded.workspace, "operator", "auto")
    try:
        return carry_out(
            ctx if scope is None else ctx.scoped(valid_name(scope, "the scope")), loaded, choices, Progress()
        )
    finally:
        ctx.store.close()


def carry_out(
    ctx: Context, task: Task, choices: Choices, progress: Progress, stop: Callable[[], bool] = bool
) -> RunReport:
    """Once `stop` is true no further tick begins, and the run is reported as still `running`."""
    ctx.require_operator("run")
    with ExitStack() as held:
        if choices.max_rounds is None:  # a caller that takes only some rounds takes them in turn with others
            held.enter_context(sole_runner(ctx, task))
        with state.turn(ctx, progress):
            run = starting.task_run(ctx, task, choices, progress)
        held.callback(run.proposer.close)
        run.is_stopping = stop
        progress.run_started(_report(run, Stop("running")))
        while not stop():
            if stopped := tick.take(run).stop:
                return _report(run, stopped)
        return _report(run, Stop("running"))


def sole_runner(ctx: Context, task: Task) -> Lock:
    if (lease := ctx.store.lease(ids.derived("t", ctx.space, ctx.stored_path(task.source.path)))) is None:
        raise Busy(f"{task.source.shown} is being run by another process")
    return lease


def stopper(report: RunReport) -> Action | None:
    """The action that the run stopped at, if it was one."""
    last = [one for tick in report.latest[-1:] for one in (tick.question, tick.undo, tick.action) if one is not None]
    return next((one for one in last if one.status == report.status), None)


def _report(run: Run, stop: Stop) -> RunReport:
    assert run.goal is not None
    return RunReport(
        id=run.row.id,
        agent=run.ctx.agent.name,
        task=run.row.task,
        proposer=run.proposer.name,
        simulated=run.proposer.simulated,
        resumed=run.resumed,
        status=stop.status,
        reason=stop.reason,
        notice=run.notice,
        variables=run.row.variables,
        goal=goal_rules.public(run.ctx, run.goal),
        judgement=cast("dict[str, str] | None", run.goal.terms.judgement),
        steps=run.proposer.steps(),
        ticks=run.row.ticks,
        latest=list(run.latest),
        usage=run.usage,
        signals=run.row.state.get("signals", {}),
        story=narration.story(run),
    )
