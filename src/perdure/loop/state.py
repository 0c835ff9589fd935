"""What the stages of a tick share: the run, the tick so far, and the proposal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Literal, NamedTuple

from perdure.actions.request import Request, id_for_key
from perdure.actions.tools import Tool
from perdure.authority.context import Context
from perdure.authority.policy import Need, Policy
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.errors import Busy, NotFound
from perdure.loop.options import Budget
from perdure.loop.reports import Progress, StepReport, TickReport, Usage
from perdure.records import Action
from perdure.store.tables import actions, goals
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.goals import GoalRow, RunRow
from perdure.store.tables.messages import MessageRow
from perdure.system import ids, limits, settings

Move = Literal["go_on", "retry", "replan", "undo", "wait", "ask", "fail"]


class Stop(NamedTuple):
    status: str
    reason: str | None = None


@contextmanager
def turn(ctx: Context, progress: Progress) -> Iterator[None]:
    """An agent's ticks happen one at a time, whichever processes and tasks they belong to."""
    name = ids.derived("tick", ctx.agent.id)
    if (lease := ctx.store.lease(name)) is None:
        progress.working("Waiting for another tick of this agent")
        if (lease := ctx.store.lease(name, limits.TURN_SECONDS)) is None:
            raise Busy(f"another tick of {ctx.agent.name} has been under way for hours")
    with lease:
        yield


@dataclass(kw_only=True)
class Run:
    """`row` and `goal` are on disk. The rest lasts for one call, and comes from the task and the command line."""

    ctx: Context  # the operator's
    row: RunRow
    goal: GoalRow | None  # a chat has none
    policy: Policy
    progress: Progress
    budget: Budget = field(default_factory=Budget)
    invariants: list[Check] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    credentials: dict[str, str] = field(default_factory=dict)
    instructions: str | None = None
    max_rounds: int | None = None
    is_stopping: Callable[[], bool] = bool  # true once the caller wants no further tick
    rounds_taken: int = 0
    ever_judged: bool = False
    is_judged: bool = False  # the goal's evidence is newer than any change
    invariants_hold: bool = False

    def __post_init__(self) -> None:
        self.as_model = self.ctx.under(self.policy)
        self.workspace_has_store = (self.ctx.workspace / settings.STORE_FOLDER).exists()

    def turn(self) -> AbstractContextManager[None]:
        return turn(self.ctx, self.progress)

    def reload(self) -> Stop | None:
        if (row := goals.RUNS.get(self.ctx.store, self.row.id)) is None:
            raise NotFound("this run was erased with its scope or its agent")
        if row.ticks != self.row.ticks:  # another process has been at work
            self.is_judged = self.invariants_hold = False
        self.row, self.goal = row, goals.TABLE.get(self.ctx.store, row.goal)
        if row.ended_at is None or self.goal is None:
            return None
        return Stop("done") if self.goal.status == "done" else Stop("not_met", self.goal.reason)

    @property
    def usage(self) -> Usage:
        return Usage(**self.row.state.get("usage", {}))

    def spend(self, **amounts: float) -> None:
        usage = self.row.state.setdefault("usage", {})
        for name, amount in amounts.items():
            usage[name] = round(usage.get(name, 0) + amount, 3)
        self.rounds_taken += int(amounts.get("rounds", 0))

    def save(self, *, spent_seconds: float = 0) -> None:
        self.spend(seconds=spent_seconds)
        with self.ctx.store.transaction():
            goals.RUNS.save(self.ctx.store, self.row, "position", "phase", "ticks", "state", "ended_at")

    def action_for(self, key: str) -> ActionRow | None:
        return actions.TABLE.get(self.ctx.store, id_for_key(self.ctx, key))


@dataclass(kw_only=True)
class Proposal:
    """One of: an action's `request`; a `look`, which is no action and returns text; a claim to be done; a `fault`."""

    tool: str
    intent: str
    request: Request | None = None
    look: Callable[[], str] | None = None
    claims_done: bool = False
    answers: bool = False  # in a chat, it ends the turn
    fault: str | None = None  # why nothing can be done with it

    key: str | None = None
    earlier: ActionRow | None = None  # its verdict, if an interrupted tick got that far
    step: int | None = None
    said: str = ""
    call: str = ""  # the same for the same call

    needs: list[Need] = field(default_factory=list)  # the tool's own first; none for what the operator wrote
    trusted: bool = False  # the operator wrote its checks
    risky: bool = False  # no checkpoint can take its effect back
    runs_commands: bool = False
    is_question: bool = False

    undo: Tool | None = None
    retries: int = 0
    on_refuted: Move = "replan"
    on_unknown: Move = "replan"


@dataclass(kw_only=True)
class Signal:
    value: float = 0
    causes: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Signals:
    frustration: dict[str, Signal] = field(default_factory=dict)  # by goal
    uncertainty: Signal = field(default_factory=Signal)
    energy: Signal = field(default_factory=lambda: Signal(value=1))
    recent: list[dict[str, Any]] = field(default_factory=list)  # the journal's entries that they come from

    def about(self, goal: GoalRow | None) -> Signal:
        return self.frustration.get(goal.id if goal else "", Signal())


@dataclass
class Tick:
    run: Run
    proposer: Proposer
    started: float = field(default_factory=monotonic)
    mail: list[MessageRow] = field(default_factory=list)
    signals: Signals = field(default_factory=Signals)
    goal: GoalRow | None = None
    proposal: Proposal | None = None

    checkpoint: str | None = None
    action: Action | None = None
    undo: Action | None = None
    question: Action | None = None
    output: str = ""  # what a look or a tool returned
    broken: list[str] = field(default_factory=list)  # invariants that fail
    changed: list[str] = field(default_factory=list)  # files that differ from the checkpoint
    tampered: list[str] = field(default_factory=list)  # protected paths that changed
    put_back: list[str] = field(default_factory=list)
    workspace: tuple[str, str] | None = None  # its digest before and after
    judged: str | None = None  # done, not_met or unknown
    findings: list[Finding] = field(default_factory=list)
    unmet: list[str] | None = None  # from a glance at the goal, which is no judgement

    moves: list[Move] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the proposer and the operator alike
    failed: bool = False  # the proposal came to nothing, with no action to say so
    waits: bool = False  # the next tick takes up the same proposal
    stop: Stop | None = None
    trace: dict[str, float] = field(default_factory=dict)
    report: TickReport | None = None

    @property
    def proposed(self) -> Proposal:
        assert self.proposal is not None
        return self.proposal

    def refuse(self, why: str) -> None:
        self.failed = True
        self.notes.append(why)

    def seconds_left(self) -> float:
        allowed = self.run.budget.time or limits.SECONDS
        return allowed - self.run.usage.seconds - (monotonic() - self.started)


class Proposer:
    name: str
    simulated = False
    open_ended = True  # it goes on until the goal holds, so it needs limits; a written plan ends by itself
    default_rounds: int | None = None
    patience = 6  # setbacks in a row before it is stopped
    keeps_checkpoints = False

    def is_midway(self) -> bool:
        """Whether a round has begun whose proposals are not all concluded. Those cost nothing more."""
        raise NotImplementedError

    def recall(self, tick: Tick) -> None: ...

    def propose(self, tick: Tick) -> Proposal:
        raise NotImplementedError

    def go_back(self, tick: Tick) -> bool:
        """The run is about to stop short of its goal. True if there is earlier work to do again first."""
        return False

    def conclude(self, tick: Tick) -> None:
        """Note the outcome, inside the tick's last transaction."""

    def grounds(self) -> str:
        """All that it was told, against which its prose is checked."""
        return ""

    def steps(self) -> list[StepReport]:
        return []

    def close(self) -> None: ...
