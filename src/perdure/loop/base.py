"""The records of the loop: a run, a tick with what its stages found, and what a proposer must offer."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from time import monotonic, sleep
from typing import Any, Literal

from perdure.actions import decisions, views
from perdure.actions.request import Request, id_for_key
from perdure.actions.tools import Tool
from perdure.authority.context import Context
from perdure.authority.policy import Need, Policy
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.errors import Busy, Error, NotFound
from perdure.goals import order
from perdure.loop.options import Budget
from perdure.loop.reports import Progress, StepReport, TickReport, Usage
from perdure.records import Action
from perdure.store.tables import actions, goals
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.goals import GoalRow, RunRow
from perdure.store.tables.messages import MessageRow
from perdure.system import clock, limits, settings
from perdure.system.locks import Lock

Move = Literal["go_on", "retry", "replan", "undo", "wait", "ask", "fail"]
_TICKS_REPORTED = 200
BEAT_SECONDS = 2.0
_TOLD_SECONDS = 30.0


@dataclass(frozen=True)
class Stop:
    status: str
    reason: str | None = None


def turn(ctx: Context, progress: Progress) -> Lock:
    """An agent's ticks happen one at a time, whichever processes and tasks they belong to."""
    name = order.turn_name(ctx)
    if (lease := ctx.store.lease(name)) is None:
        progress.working("Waiting for another tick of this agent")
        if (lease := ctx.store.lease(name, limits.TURN_SECONDS)) is None:
            raise Busy(f"another tick of {ctx.agent.name} has been under way for hours")
    return lease


@dataclass(kw_only=True)
class Run:
    """`row` and `goal` are on disk. The rest lasts for one call, and comes from the task and the command line."""

    ctx: Context  # the operator's
    row: RunRow
    goal: GoalRow | None = None  # a chat has none
    items: list[GoalRow] = field(default_factory=list)  # its backlog, which is on disk too
    policy: Policy
    progress: Progress
    proposer: Proposer = field(init=False)  # made next, since it needs the run
    budget: Budget = field(default_factory=Budget)
    invariants: list[Check] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    credentials: dict[str, str] = field(default_factory=dict)
    instructions: str | None = None
    max_rounds: int | None = None
    is_stopping: Callable[[], bool] = bool  # true once the caller wants no further tick
    resumed: bool = False
    notice: str | None = None

    latest: deque[TickReport] = field(default_factory=lambda: deque(maxlen=_TICKS_REPORTED))
    tick_began: float = 0  # or its last beat, up to which its time has been spent
    rounds_taken: int = 0
    ever_judged: bool = False
    is_judged: bool = False  # the goal's evidence is newer than any change
    invariants_hold: bool = False
    items_hold: bool = False  # those that are done have been checked since anyone else could change the workspace
    judged_item: str | None = None  # the one whose evidence this call has read

    def __post_init__(self) -> None:
        self.as_model = self.ctx.under(self.policy)
        self.workspace_has_store = (self.ctx.workspace / settings.STORE_FOLDER).exists()

    def turn(self) -> Lock:
        return turn(self.ctx, self.progress)

    def reload(self) -> Stop | None:
        if (row := goals.RUNS.get(self.ctx.store, self.row.id)) is None:
            raise NotFound("this run was erased with its scope or its agent")
        if row.ticks != self.row.ticks:  # another process has been at work
            self.is_judged = self.invariants_hold = self.items_hold = False
            self.judged_item = None
        self.row, self.goal = row, goals.TABLE.get(self.ctx.store, row.goal)
        self.items = goals.items_of(self.ctx.store, self.goal) if self.goal and not row.steps else []
        if row.ended_at is None or self.goal is None:
            return None
        return Stop("done") if self.goal.status == "done" else Stop("not_met", self.goal.reason)

    def why_given_up(self) -> str | None:
        """The operator may do that in the midst of a tick."""
        stored = goals.TABLE.get(self.ctx.store, self.row.goal)
        return stored.reason if stored and stored.status == "abandoned" else None

    @property
    def usage(self) -> Usage:
        return Usage(**self.row.state.get("usage", {}))

    def spend(self, **amounts: float) -> None:
        usage = self.row.state.setdefault("usage", {})
        for name, amount in amounts.items():
            usage[name] = round(usage.get(name, 0) + amount, 6 if name == "cost" else 3)
        self.rounds_taken += int(amounts.get("rounds", 0))

    def passed(self) -> list[GoalRow]:
        return [row for row in self.items if row.status == "done"]

    def seconds_left(self) -> float:
        return (self.budget.time or limits.SECONDS) - self.usage.seconds - (monotonic() - self.tick_began)

    def save(self, *, ends_tick: bool = False) -> None:
        self.spend(seconds=monotonic() - self.tick_began if ends_tick else 0)
        self.row.state["alive"] = clock.now()
        ended = ["ended_at"] * (self.row.ended_at is not None)  # the operator may have ended it meanwhile
        with self.ctx.store.transaction():
            goals.RUNS.save(self.ctx.store, self.row, "position", "phase", "ticks", "state", *ended)

    def wait(self, seconds: float, what: str) -> bool:
        """`what` is told, with the time that is left. False if the caller wants no further tick."""
        end, told_at = monotonic() + seconds, -math.inf
        while (left := end - monotonic()) > 0 and not self.is_stopping():
            if monotonic() - told_at > _TOLD_SECONDS:
                self.progress.working(f"{what} {clock.span(math.ceil(left))}")
                told_at = monotonic()
            self.progress.alive()
            self.beat()
            sleep(min(left, 0.1))
        return not self.is_stopping()

    def beat(self) -> None:
        """Within a long tick, so that after a kill it is known how long the run was at work, and until when."""
        if (now := monotonic()) - self.tick_began >= BEAT_SECONDS:
            self.spend(seconds=now - self.tick_began)
            self.tick_began = now
            with suppress(Error):  # the command may have deleted the store, which is written again after it
                self.save()

    def is_for(self, goal: GoalRow | None) -> bool:
        """Whether this is the run's own goal, and not another that it has taken up on the way."""
        return goal is not None and goal.id == self.row.goal

    def action_for(self, key: str) -> ActionRow | None:
        """One that a crash left in flight is first waited out, as a call with its key would do."""
        row = actions.TABLE.get(self.ctx.store, id_for_key(self.ctx, key))
        if row is None or not row.is_in_flight:
            return row
        decisions.look_again(
            self.ctx, views.public(self.ctx, row), wait=min(row.terms.in_flight + 1, self.seconds_left())
        )
        return actions.TABLE.get(self.ctx.store, row.id)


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
    round: int | None = None  # of a program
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

    @property
    def may_change(self) -> bool:
        request = self.request
        attempts = request is not None and request.tool is not None and not (request.refused or self.is_question)
        return attempts or self.runs_commands or self.earlier is not None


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

    def streak(self, goal_id: str) -> list[dict[str, Any]]:
        """The ticks spent on a goal since it last made progress."""
        own = (entry for entry in reversed(self.recent) if entry["goal"] == goal_id)
        return list(takewhile(lambda entry: "progress" not in entry, own))[::-1]


@dataclass(kw_only=True)
class Inspection:
    """What an action did to the workspace and to the invariants."""

    broken: list[str] = field(default_factory=list)  # invariants that fail
    broke: dict[str, str] = field(default_factory=dict)  # items that had passed, with what their checks now see
    changed: list[list[str]] = field(default_factory=list)  # how each file differs from the checkpoint, and its path
    items_unchecked: bool = False  # until what was tampered with is back
    commits: list[list[str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of what it did to the repository
    after: str | None = None  # a checkpoint of what a round left, if it changed a file
    tampered: list[str] = field(default_factory=list)  # protected paths that changed
    put_back: list[str] = field(default_factory=list)
    digests: tuple[str, str] | None = None  # of the workspace, before and after

    @property
    def found_damage(self) -> bool:
        return self.is_taken_back or bool(self.tampered)

    @property
    def is_taken_back(self) -> bool:
        return bool(self.broken or self.broke)


@dataclass(frozen=True)
class Judgement:
    outcome: str  # done, not_met or unknown; or claimed, for an item with no check
    findings: Sequence[Finding] = ()
    stop: Stop | None = None  # if it found what no proposer may mend


@dataclass
class Tick:
    """The fields are in the order of the stages that fill them."""

    run: Run
    mail: list[MessageRow] = field(default_factory=list)  # observe
    signals: Signals = field(default_factory=Signals)  # drives
    goal: GoalRow | None = None  # goals
    proposal: Proposal | None = None  # propose
    checkpoint: str | None = None  # execute
    action: Action | None = None
    output: str = ""  # what a look or a tool returned
    inspection: Inspection = field(default_factory=Inspection)  # verify
    judgement: Judgement | None = None
    unmet: list[str] | None = None  # from a preview of the goal, which is no judgement
    moves: list[Move] = field(default_factory=list)  # update, after any retries and waits
    undo: Action | None = None
    question: Action | None = None

    # Any stage may set these.
    notes: list[str] = field(default_factory=list)  # for the proposer and the operator alike
    failed: bool = False  # the proposal came to nothing, with no action to say so
    is_limited: bool = False  # the program met a usage limit, which is no setback
    learned: list[str] = field(default_factory=list)  # the notes and memories that a round left
    waits: bool = False  # the next tick takes up the same proposal
    stop: Stop | None = None
    trace: dict[str, float] = field(default_factory=dict)

    @property
    def proposed(self) -> Proposal:
        assert self.proposal is not None
        return self.proposal

    @property
    def operator_has_written(self) -> bool:
        return any(one.source == "user" for one in self.mail)

    @property
    def judged(self) -> str | None:
        return self.judgement.outcome if self.judgement else None

    @property
    def status(self) -> str:
        if self.action is not None:  # an action is false unless it is verified
            return self.action.status
        return self.judged or ("failed" if self.failed else "ok")

    def refuse(self, why: str) -> None:
        self.failed = True
        self.notes.append(why)


class Proposer:
    """`recall`, `propose`, `update` and `save` are its parts of the stages with those names."""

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

    def propose(self, tick: Tick) -> Proposal | None:
        """None only if it has set `tick.stop`."""
        raise NotImplementedError

    def update(self, tick: Tick) -> None:
        """Have the last word on whether the run stops."""

    def save(self, tick: Tick) -> None:
        """Note the outcome, inside the tick's last transaction."""

    def grounds(self) -> str:
        """All that it was told, against which its prose is checked."""
        return ""

    def steps(self) -> list[StepReport]:
        return []

    def close(self) -> None: ...
