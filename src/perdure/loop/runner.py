"""A task's run: made from the task and the operator's choices, and then ticks until one of them stops it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from perdure.actions import transitions
from perdure.authority.context import Context, open_context, valid_name
from perdure.authority.policy import Policy
from perdure.checks import permissions, pins
from perdure.checks.base import Check
from perdure.errors import BadInput, Busy, Forbidden
from perdure.goals import protection
from perdure.goals import rules as goal_rules
from perdure.loop import backlog, base, hosts, interruption, models, narration, options, tick
from perdure.loop import task as tasks
from perdure.loop.base import Run, Stop
from perdure.loop.models.base import Model
from perdure.loop.plan import Planner
from perdure.loop.proposers.conversation import Conversation
from perdure.loop.proposers.program import Program
from perdure.loop.proposers.steps import Steps
from perdure.loop.reports import Progress, RunReport
from perdure.loop.task import Task
from perdure.loop.tools.toolbox import Toolbox
from perdure.records import Action
from perdure.review import account
from perdure.store import location
from perdure.store.tables import goals, incarnations
from perdure.store.tables.goals import GoalRow, RunRow
from perdure.system import children, clock, crash, ids, settings, values
from perdure.system.locks import Lock

_KEPT_GOAL = (
    "The task's `done` has changed, but an unfinished run keeps its goal. --fresh starts a run with the new one."
)
_UNUSED_STEPS = "The task's steps are left out, since it has another proposer."


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the operator says on the command line, over the task and the settings."""

    model: Any = None
    command: children.CommandLine | None = None
    host: str | None = None  # with it, `command` has further arguments for that coding agent
    functions: Sequence[Callable[..., Any]] = ()
    fresh: bool = False
    max_rounds: int | None = None
    no_sandbox: bool = False

    def __post_init__(self) -> None:
        if self.model is not None and (self.command or self.host):
            raise BadInput("give either a model or a command, not both")
        if self.host is not None and hosts.valid_name(self.host) and isinstance(self.command, str):
            raise BadInput("beside a coding agent, `command` is a list of further arguments for it")
        if isinstance(self.model, str) and not self.model.strip():
            raise BadInput("the model's name is empty")
        if self.max_rounds is not None:
            values.whole(self.max_rounds, "max_rounds", 1, 10**9)


def _new_row(ctx: Context, name: str) -> RunRow:
    return RunRow(
        id=ids.random("r"), space=ctx.space, task=name, goal="", variables={}, steps=[], created_at=clock.now()
    )


def task_run(ctx: Context, task: Task, choices: Choices, progress: Progress) -> Run:
    """All is validated before anything is stored. The caller has the agent's turn."""
    ctx.require_unfenced()
    task, notices = interruption.settle(ctx, task)
    name = ctx.stored_path(task.source.path)
    unfinished = goals.unfinished_run(ctx.store, ctx.space, name)
    kept = None if choices.fresh else unfinished
    planner = Planner(ctx, task, kept.variables if kept else {})
    done = planner.checks(task.done, "done")
    with task.source.place("", "goal"):
        goal = (kept and goals.TABLE.get(ctx.store, kept.goal)) or goal_rules.draft(
            ctx, planner.text(task.goal), done, (), task.priority
        )
    edited = goal.terms.done != [check.spec for check in done]
    if edited and goal.terms.unapproved:
        raise Forbidden(
            f"this run was imported with checks that the task lacks; "
            f"approve the goal {ids.short(goal.id)}, or pass --fresh"
        )
    row = kept or _new_row(ctx, name)
    row.goal, row.variables = goal.id, planner.values
    if not kept and (life := incarnations.current(ctx.store, ctx.space)):
        row.state["opened"] = life.id  # a new run starts from a briefing, not from another's transcript
    if kept:  # what it spent in another store, or under 0.1.0, belongs to none of the ticks to come
        row.state.setdefault("counted", {**row.state.get("usage", {})} if row.ticks else {})

    known_items = goals.items_of(ctx.store, goal) if kept else []
    new_items, about_items = backlog.drafts(ctx, planner, row, known_items)
    command = _program(task, choices)
    has_model = not command and (choices.model is not None or "name" in task.model or not task.steps)
    has_model = has_model and _model_choice(ctx, task, choices)[0] is not None
    if (command or has_model) and not (goal.terms.done or known_items or new_items):
        raise BadInput(
            f"{task.source.shown}: a model or a program works until checks hold, so the task needs `done`, or items"
        )
    policy = _policy(ctx, task, has_model=has_model, may_sandbox=bool(command or has_model) and not choices.no_sandbox)
    run = _new_run(ctx, row, planner, policy, progress, new_items)
    run.goal, run.resumed, run.max_rounds = goal, kept is not None, choices.max_rounds
    if command or has_model:
        row.steps = []
        run.proposer = Program(run, command) if command else _conversation(run, task, choices)
    else:
        run.proposer = Steps(run, planner.steps(row.id, goal.pins, progress.printed))

    with ExitStack() as undone, ctx.store.transaction():
        undone.callback(run.proposer.close)
        if unfinished and choices.fresh:
            goal_rules.abandon(ctx, unfinished.goal, "the task was started afresh", is_tried_again=True)
            for step in {step[0] for step in unfinished.steps} - {step[0] for step in row.steps}:
                transitions.withdraw_request(ctx, step)  # no run would use its approval
        if not goal.n:
            goal.terms.run, goal.terms.has_items = row.id, bool(new_items)
            goal_rules.add(ctx, goal)
        elif not goal.terms.premise and goal.terms.unapproved:  # the task spells out all its checks
            goal.terms.unapproved = False
            goals.TABLE.save(ctx.store, goal, "terms")
            ctx.journal("goal.approved", goal.id, text=goal.text)
        for item in known_items:
            goals.TABLE.save(ctx.store, item, "terms")
        backlog.claim_ticked_items(ctx, planner, known_items)
        for item in new_items:
            goal_rules.add(ctx, item)
        goals.RUNS.save(ctx.store, row)
        ctx.journal("run.resumed" if kept else "run.started", row.id, text=name, proposer=run.proposer.name)
        undone.pop_all()
    crash.point("run.started")
    notices += [_KEPT_GOAL] if edited else [_UNUSED_STEPS] if task.steps and run.proposer.open_ended else []
    run.notice = " ".join(filter(None, [*notices, *about_items, hosts.advice(command) if command else None])) or None
    run.items = [*known_items, *new_items]
    return run


def _program(task: Task, choices: Choices) -> children.CommandLine | None:
    if choices.host:
        return hosts.command_for(choices.host, choices.command or ())
    own = hosts.command_for(task.host) if task.host else task.program
    return choices.command or (own if choices.model is None else None)


def chat_run(ctx: Context, task: Task | None, choices: Choices, progress: Progress) -> tuple[Run, Conversation]:
    """An agent has one chat in each scope, which never ends. A task lends it tools, a policy and invariants."""
    ctx.require_unfenced()
    row = goals.unfinished_run(ctx.store, ctx.space, goal_rules.CHAT) or _new_row(ctx, goal_rules.CHAT)
    planner = Planner(ctx, task, {}) if task else None
    run = _new_run(ctx, row, planner, _policy(ctx, task, has_model=True, may_sandbox=not choices.no_sandbox), progress)
    run.budget = options.Budget(timeout=run.budget.timeout, patience=run.budget.patience)
    run.max_rounds = choices.max_rounds
    run.proposer = proposer = _conversation(run, task, choices)
    with ctx.store.transaction():
        goals.RUNS.save(ctx.store, row)
    return run, proposer


def _policy(ctx: Context, task: Task | None, *, has_model: bool, may_sandbox: bool) -> Policy:
    own = task.policy if task else Policy()
    policy = Policy.of_store(ctx.store.folder).joined(own)
    # A model is sandboxed unless that is turned off, and a program only if its own task asks.
    wanted = policy.sandbox is not False if has_model else bool(own.sandbox)
    policy = replace(policy, sandbox=wanted and may_sandbox)
    if has_model and task and task.tools is not None and "shell" not in task.tools:
        policy = policy.joined(Policy(deny=[{"tool": "shell"}]))  # or a command check would stand in for it
    return policy


def _new_run(
    ctx: Context,
    row: RunRow,
    planner: Planner | None,
    policy: Policy,
    progress: Progress,
    new_items: Sequence[GoalRow] | None = None,
) -> Run:
    if planner is None:
        return Run(ctx=ctx, row=row, policy=protection.guarding(policy, ctx), progress=progress)
    task, place = planner.task, permissions.place_of(ctx, ctx.stored_workspace)
    invariants = planner.checks(task.invariants, "invariants")
    if hashes := pins.take(invariants, place, row.state.get("invariant_pins")):
        row.state["invariant_pins"] = hashes
    judges = [*planner.checks(task.done, "done"), *invariants]
    if new_items is None:
        judges += [check for item in task.items for check in planner.item_checks(item)]
    else:  # those that are stored bring their own pins
        judges += [Check.stored(spec) for item in new_items for spec in item.terms.done]
    return Run(
        ctx=ctx,
        row=row,
        policy=protection.guarding(policy, ctx, judges, task.defining_files()),
        progress=progress,
        budget=task.budget,
        invariants=invariants,
        variables=planner.in_use,
        credentials=planner.credentials,
        instructions=task.instructions and planner.text(task.instructions),
    )


def _model_choice(ctx: Context, task: Task | None, choices: Choices) -> tuple[Any, dict[str, Any]]:
    with settings.section(ctx.store.folder, "model") as table:
        tables = [options.model_settings(table), task.model if task else {}]
    name = choices.model or tables[1].get("name") or os.environ.get("PERDURE_MODEL") or tables[0].get("name")
    # Settings that go with one model's name, its key above all, are not for another.
    fitting = (table for table in tables if table.get("name", name) == name)
    return name, {key: value for table in fitting for key, value in table.items()}


def open_model(ctx: Context, named: Any, task: Task | None = None) -> Model:
    """The model that was named, or else that of the task, the environment or the store's settings."""
    name, given = _model_choice(ctx, task, Choices(model=named))
    if name is None:
        raise BadInput("name a model with --model, as PROVIDER:MODEL or a local server's URL, or set PERDURE_MODEL")
    return models.open_model(name, given, Path.cwd() if named else ctx.workspace)


def _conversation(run: Run, task: Task | None, choices: Choices) -> Conversation:
    with ExitStack() as opened:
        model = open_model(run.ctx, choices.model, task)
        opened.callback(model.close)
        proposer = Conversation(run, model, Toolbox(run, task, choices.functions))
        opened.pop_all()
    return proposer


def run(
    task: str | os.PathLike[str],
    *,
    model: Any = None,
    command: children.CommandLine | None = None,
    host: str | None = None,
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
    `host` is a coding agent, as for `--with`; `command` then has further arguments for it.
    """
    choices = Choices(
        model=model,
        command=command,
        host=host,
        functions=functions,
        fresh=fresh,
        max_rounds=max_rounds,
        no_sandbox=no_sandbox,
    )
    loaded = tasks.load(task, variables)
    place = location.find(store, start=loaded.workspace)
    ctx = open_context(agent or loaded.agent or "default", place, loaded.workspace, "operator", "auto")
    with closing(ctx.store):
        scoped = ctx if scope is None else ctx.scoped(valid_name(scope, "the scope"))
        return carry_out(scoped, loaded, choices, Progress())


def carry_out(
    ctx: Context, task: Task, choices: Choices, progress: Progress, stop: Callable[[], bool] = bool
) -> RunReport:
    """Once `stop` is true no further tick begins, and the run is reported as still `running`."""
    ctx.require_operator("run")
    with ExitStack() as held:
        if choices.max_rounds is None:  # a caller that takes only some rounds takes them in turn with others
            held.enter_context(sole_runner(ctx, task))
        with base.turn(ctx, progress):
            run = task_run(ctx, task, choices, progress)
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
        items=account.of(run.ctx, run.row).items if run.items else [],
        cost=run.usage.cost,
    )
