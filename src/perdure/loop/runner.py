"""One run of a task: started or resumed, taken step by step, and judged by its goal's checks."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Protocol

from perdure.actions import decisions, lifecycle, recovery, tools, views
from perdure.actions.commit import CLOSED
from perdure.actions.request import Request
from perdure.authority.context import Context
from perdure.continuity import goals as goal_rules
from perdure.errors import Busy, Forbidden
from perdure.loop.plan import PlannedStep, Planner
from perdure.loop.task import Task
from perdure.records import Action, Goal, GoalStatus
from perdure.store import actions, goals
from perdure.store.goals import GoalRow, RunRow
from perdure.system import clock, crash, ids, secrets

_KEPT_GOAL = (
    "The task's `done` has changed, but an unfinished run keeps its goal. --fresh starts a run with the new one."
)
_RETRY_PAUSE_SECONDS = 0.25
_LONGEST_RETRY_PAUSE_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class StepReport:
    number: int
    intent: str
    status: str = "not_run"  # otherwise its action's
    action: Action | None = None
    undo: Action | None = None
    question: Action | None = None  # for `on_refuted = "ask"`


@dataclass(frozen=True, kw_only=True)
class RunReport:
    id: str
    agent: str
    task: str
    resumed: bool
    status: str  # running, done, not_met, or the status of the action that stopped it
    notice: str | None
    variables: dict[str, str]
    goal: Goal
    steps: list[StepReport]


class Progress(Protocol):
    def run_started(self, run: RunReport) -> None: ...
    def working(self, number: int | None, text: str) -> None: ...
    def printed(self, stream: str, text: str) -> None: ...
    def step_ended(self, step: StepReport) -> None: ...


def run(ctx: Context, task: Task, progress: Progress, *, fresh: bool = False) -> RunReport:
    ctx.require_operator("run")
    name = ctx.stored_path(task.source.path)
    lease = ctx.store.lease(ids.derived("t", ctx.space, name))
    if lease is None:
        raise Busy(f"{task.source.shown} is being run by another process")
    with lease:
        return _Run(ctx, task, name, progress, fresh).carry_out()


class _Run:
    def __init__(self, ctx: Context, task: Task, name: str, progress: Progress, fresh: bool) -> None:
        self._ctx, self._progress = ctx, progress
        unfinished = goals.unfinished_run(ctx.store, ctx.space, name)
        kept = None if fresh else unfinished
        kept_goal = kept and goals.TABLE.get(ctx.store, kept.goal)
        self._resumed = kept is not None
        planner = Planner(ctx, task, kept.variables if kept else {})
        done = planner.checks(task.done, "done")
        with task.source.place("", "goal"):
            self._goal: GoalRow = kept_goal or goal_rules.draft(ctx, planner.text(task.goal), done)
        edited = self._goal.terms["done"] != [check.spec for check in done]
        if edited and "unapproved" in self._goal.terms:
            raise Forbidden(
                f"this run was imported with checks that the task lacks; "
                f"approve the goal {ids.short(self._goal.id)}, or pass --fresh"
            )
        self._notice = _KEPT_GOAL if edited else None
        self._row = kept or RunRow(
            id=ids.random("r"), space=ctx.space, task=name, goal="", variables={}, steps=[], created_at=clock.now()
        )
        self._steps = planner.steps(self._row.id, self._goal.pins, progress.printed)
        self._row.goal, self._row.variables = self._goal.id, planner.values
        self._row.steps = [[one.action_id, secrets.mask(one.request.intent)] for one in self._steps]
        self._reports = [
            StepReport(number=number, intent=intent) for number, (_, intent) in enumerate(self._row.steps, 1)
        ]
        with ctx.store.transaction():
            if unfinished and fresh:
                goal_rules.abandon(ctx, unfinished.goal, "the task was started afresh")
            if not self._goal.n:
                self._goal.terms["run"] = self._row.id
                goal_rules.add(ctx, self._goal)
            goals.RUNS.save(ctx.store, self._row)
            ctx.journal("run.resumed" if kept else "run.started", self._row.id, text=name)
        crash.point("run.started")

    def carry_out(self) -> RunReport:
        self._progress.run_started(self._report("running"))
        self._progress.working(None, "Settling what was interrupted")
        recovery.settle_orphans(self._ctx)
        for place, planned in enumerate(self._steps):
            stopped_by = self._take(place, planned)
            self._progress.step_ended(self._reports[place])
            crash.point("step.ended")
            if stopped_by:
                return self._report(stopped_by)
        return self._judge_goal()

    def _take(self, place: int, planned: PlannedStep) -> str | None:
        """Take one step. Returns the status that stops the run, if one does."""
        stored = actions.TABLE.get(self._ctx.store, planned.action_id)
        refuted = stored is not None and stored.status == "refuted"
        owed = self._row.phase if place == self._row.position and refuted else "attempt"
        if stored is not None and (place < self._row.position or owed != "attempt"):
            action = views.public(self._ctx, stored, replayed=True)
        else:
            action = self._attempt(planned)
        self._note(place, status=action.status, action=action)
        if action.status in CLOSED or place < self._row.position:
            return None
        if action.status != "refuted" or planned.step.on_refuted == "stop":
            return action.status
        if planned.step.on_refuted != "continue":
            # On disk first, so that a crash in what follows does not lead to another attempt of a step known to be bad.
            self._move(place, planned.step.on_refuted)
            stopped_by = self._undo(place, planned) if planned.step.on_refuted == "undo" else self._ask(place, action)
            if stopped_by:
                return stopped_by
        self._move(place + 1)
        return None

    def _attempt(self, planned: PlannedStep) -> Action:
        step = planned.step
        self._progress.working(step.number, planned.request.intent)
        action = lifecycle.act(self._ctx, planned.request)
        for retry in range(step.retries):
            if action.status != "refuted":
                break
            if step.on_refuted == "undo" and decisions.undo(self._ctx, action, planned.undo).status not in CLOSED:
                break
            self._progress.working(step.number, f"{planned.request.intent} (retry {retry + 1} of {step.retries})")
            time.sleep(min(_RETRY_PAUSE_SECONDS * 2**retry, _LONGEST_RETRY_PAUSE_SECONDS))
            again = lifecycle.act(self._ctx, planned.request)
            if again.replayed and again.status == "refuted":  # the world is not as it was, so a retry is not safe
                break
            action = again
        return action

    def _undo(self, place: int, planned: PlannedStep) -> str | None:
        self._progress.working(planned.step.number, f"Undo: {planned.request.intent}")
        undo = decisions.undo(self._ctx, planned.action_id, planned.undo)
        action = self._reports[place].action
        self._note(
            place,
            undo=undo,
            action=action if action is None else replace(action, undone=decisions.is_undone(self._ctx, action)),
        )
        return None if undo.status in CLOSED else undo.status

    def _ask(self, place: int, action: Action) -> str | None:
        """The question is an action that waits for approval, so that it is answered like any other."""
        request = Request(
            intent=f"Go on past the refuted step {place + 1}: {action.intent[:200]}",
            tool=tools.Function(go_on_to_the_next_step),
            checks=[],
            key=f"go-on:{self._row.id}:{action.id}:{action.attempts}",
            approve=True,
        )
        question = lifecycle.act(self._ctx, request)
        self._note(place, question=question)
        if question.reason == "denied":
            self._move(place)
            return "refuted"
        return "blocked" if question.status == "blocked" else None

    def _judge_goal(self) -> RunReport:
        self._progress.working(None, "Checking the goal")
        findings = goal_rules.observe(self._ctx, self._goal)
        outcomes = {found.evidence["outcome"] for found in findings}
        if not findings and any(step.status not in CLOSED for step in self._reports):
            outcomes = {"failed"}  # with no checks of its own, a goal has only its steps to go by
        result = "not_met" if "failed" in outcomes else "unknown" if "unreadable" in outcomes else "done"
        status: GoalStatus = "done" if result == "done" else "active"
        with self._ctx.store.transaction():
            goal_rules.conclude(self._ctx, self._goal, status, findings)
            self._row.ended_at = clock.now() if result == "done" else None
            self._move(0)  # the next pass gives the steps that were passed over another chance
        return self._report(result)

    def _move(self, position: int, phase: str = "attempt") -> None:
        self._row.position, self._row.phase = position, phase
        with self._ctx.store.transaction():
            goals.RUNS.save(self._ctx.store, self._row, "position", "phase", "ended_at")

    def _note(self, place: int, **changes: object) -> None:
        self._reports[place] = replace(self._reports[place], **changes)  # type: ignore[arg-type]

    def _report(self, status: str) -> RunReport:
        return RunReport(
            id=self._row.id,
            agent=self._ctx.agent.name,
            task=self._row.task,
            resumed=self._resumed,
            status=status,
            notice=self._notice,
            variables=self._row.variables,
            goal=goal_rules.public(self._ctx, self._goal),
            steps=list(self._reports),
        )


def go_on_to_the_next_step() -> None:
    """Does nothing: the approval is the answer."""
