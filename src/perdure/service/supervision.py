"""What the API and the console may ask of a running daemon. Every call is safe from any thread, and returns soon.

These calls carry the operator's authority: the caller decides first who is asking.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol

State = Literal[
    "idle",  # until its next run is due, a message arrives or it is started
    "queued",  # due, and waits for a free worker
    "running",
    "stopping",  # asked to stop, and not yet gone
    "waiting",  # its run waits for a person, and goes on after the decision
    "backoff",  # its worker failed; `next_run` says when the next one starts
    "stopped",  # by the operator, until it is started
    "broken",  # its file cannot be used; `problem` says why, and saving it tries again
]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a worker ended. `status` is its run's, or `crashed`, `hung` or `error`."""

    status: str
    reason: str | None
    run: str | None
    at: datetime
    seconds: float


@dataclass(frozen=True, kw_only=True)
class TaskStatus:
    name: str  # unique within the daemon
    path: str
    agent: str | None  # None while the file has never been read
    state: State
    schedule: str  # in words: "every 5m", "cron 0 9 * * * (Europe/Paris)", "once"
    pid: int | None
    heartbeat_age: float | None  # seconds; None without a worker
    next_run: datetime | None
    last: Outcome | None
    runs: int
    restarts: int
    problem: str | None
    budget_spent: bool = False  # a start would resume a run that has nothing left to spend

    @property
    def is_failing(self) -> bool:
        """In a way that only the daemon knows. A run that stopped, even to be tried again, is in the store."""
        has_stopped = self.last is not None and self.last.status in ("unknown", "blocked")
        return self.state == "broken" or (self.state == "backoff" and not has_stopped)


@dataclass(frozen=True, kw_only=True)
class Counters:
    """Totals since the daemon started. `outcomes` counts ended workers by `Outcome.status`."""

    started: datetime
    outcomes: Mapping[str, int]
    restarts: int
    missed: int  # due times that collapsed into another run
    refused: int  # callers that could not be bound
    notified: int
    notify_failures: int


class Supervision(Protocol):
    """A `name` that no task has raises `NotFound`."""

    def tasks(self) -> list[TaskStatus]: ...

    def start(self, name: str, *, fresh: bool = False) -> TaskStatus:
        """Run the task now, and follow its schedule again if it was stopped. `fresh` leaves its unfinished run."""

    def stop(self, name: str, *, force: bool = False) -> TaskStatus:
        """Begin to stop its worker, and start no other until `start`."""

    def logs(self, name: str, *, lines: int = 100) -> list[str]:
        """The last lines of its log, oldest first. They are what programs printed: untrusted text."""

    def nudge(self) -> None:
        """Something changed in the store, such as a decision or a message: look now."""

    def counters(self) -> Counters: ...
