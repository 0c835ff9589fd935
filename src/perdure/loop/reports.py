"""What a run tells its caller, as it goes and when it stops."""

from __future__ import annotations

from dataclasses import dataclass, field

from perdure.records import Action, Goal
from perdure.review.account import ItemReport

END_OF_A_PLAN = "Check the goal"  # the intent of the tick that follows its last step


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a run has spent, over all its resumptions, and what went wrong with its model's replies."""

    rounds: int = 0
    seconds: float = 0
    input_tokens: int = 0
    cached_tokens: int = 0  # the part of the input that the provider's cache served
    output_tokens: int = 0
    cost: float | None = None  # in dollars; None if none was reported
    sleeps: int = 0
    thinking: int = 0
    malformed: int = 0
    empty: int = 0
    cut_off: int = 0
    rate_limits: int = 0
    timeouts: int = 0
    server_errors: int = 0
    refused: int = 0


@dataclass(frozen=True, kw_only=True)
class StepReport:
    number: int
    intent: str
    status: str = "not_run"  # otherwise its action's
    action: Action | None = None
    undo: Action | None = None
    question: Action | None = None  # for `on_refuted = "ask"`


@dataclass(frozen=True, kw_only=True)
class TickReport:
    """`said` is the proposer's own prose, which nothing has checked; `flags` are what the records do not bear out."""

    number: int
    step: int | None
    tool: str
    intent: str
    status: str  # its action's; for a claim to be done, the goal's; else `ok` or `failed`
    moves: list[str]
    action: Action | None
    undo: Action | None
    question: Action | None
    notes: list[str]
    output: str  # the start of what the tool returned
    checkpoint: str | None
    said: str
    flags: list[str]
    simulated: bool
    trace: dict[str, float]  # milliseconds for each stage


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """`ticks` counts all of the run's; `latest` has the last of those that this call took."""

    id: str
    agent: str
    task: str
    proposer: str
    simulated: bool
    resumed: bool
    status: str  # running, done, not_met, or the status of the action that stopped it
    reason: str | None
    notice: str | None
    variables: dict[str, str]
    goal: Goal
    judgement: dict[str, str] | None
    steps: list[StepReport]
    ticks: int
    latest: list[TickReport]
    usage: Usage
    signals: dict[str, dict[str, object]]
    story: list[str]
    items: list[ItemReport] = field(default_factory=list)
    cost: float | None = None


def by_whom(run: RunReport) -> str:
    """For the line that opens a run. Empty for a written plan."""
    return "" if run.proposer == "steps" else f", by {'a simulated model' if run.simulated else run.proposer}"


class Progress:
    """Told of a run as it goes. This one shows nothing."""

    wants_stream = False

    def run_started(self, run: RunReport) -> None: ...
    def working(self, text: str) -> None: ...
    def alive(self) -> None: ...
    def printed(self, stream: str, text: str) -> None: ...
    def streamed(self, text: str) -> None: ...
    def set_aside(self, item: str, why: str) -> None: ...
    def ticked(self, tick: TickReport) -> None: ...
