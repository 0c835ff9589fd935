"""One served task: when it wants a worker, and what follows from each worker's end. No process is started here."""

from __future__ import annotations

import contextlib
import os
import random
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from perdure.errors import Error, StoreError
from perdure.loop.signals import OF_THE_BUDGET
from perdure.service.daemon import task_config
from perdure.service.daemon.files import DaemonFiles
from perdure.service.daemon.launcher import Worker
from perdure.service.daemon.protocol import Ending
from perdure.service.daemon.task_config import TaskConfig
from perdure.service.supervision import Outcome, State, TaskStatus
from perdure.system import clock, ids, secrets

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 300.0


def pause_after(failures: int) -> float:
    """Spread a little, so that tasks that failed together do not come back together."""
    return min(_FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 20), _LONGEST_PAUSE_SECONDS) * random.uniform(0.8, 1)


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """What outlasts the daemon. It quotes nothing from the store, so `forget` has nothing to erase here."""

    seen: float  # when it was first served, or with this `cron`
    cron: str | None = None
    began: float | None = None  # the time that the schedule counts on from
    heard: str | None = None  # the newest message that was waiting when the last run began
    open_run: str | None = None
    failed_run: str | None = None
    failing_since: float | None = None
    spent: str | None = None  # the task's budget, if the failed run used it up
    is_stopped: bool = False
    runs: int = 0
    last: tuple[str, str | None, float, float] | None = None  # its status, run, end and length


class ServedTask:
    def __init__(self, name: str, path: Path, files: DaemonFiles, note: str, agents: tuple[str | None, str]) -> None:
        """`note` names its record in `files`. `agents` are the one that overrides the task's, and the default."""
        self.name, self.path, self._files, self._note, self._agents = name, path, files, note, agents
        self.config: TaskConfig | None = None
        self.agent: str | None = None
        self.problem: str | None = None
        self.record = TaskRecord(seen=clock.now())
        self.worker: Worker | None = None
        self.due: float | None = None
        self.mail: str | None = None
        self.waits_on: tuple[str, float] | None = None
        self.reason: str | None = None  # for the last outcome
        self.asked = self.fresh = False
        self.failures = self.restarts = self.turn = 0  # `turn` goes up with each worker, so that a stale look shows
        self._not_before = 0.0  # on the monotonic clock
        self._look_at: float | None = None
        self._known_mail: str | None = None
        self._file: object = ...

    def reread(self) -> bool:
        """Follow the file if it was saved since. True if it was."""
        try:
            stat = os.stat(self.path)
            file: object = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        except OSError:
            file = None
        if file == self._file:
            return False
        self._file, self._not_before = file, 0
        try:
            self.config, self.problem = task_config.read(self.path), None
            if (agent := self._agents[0] or self.config.agent or self._agents[1]) != self.agent:
                self._recall(agent)
            # Times that a `cron` names count as missed only from when the daemon first knew of it.
            if (cron := self.config.schedule.cron and str(self.config.schedule)) != self.record.cron:
                self._save(replace(self.record, cron=cron, seen=clock.now()))
        except Exception as error:  # whatever one file causes, the other tasks go on
            self.problem = secrets.mask(str(error) if isinstance(error, Error) else f"internal error: {error!r}")
        self._plan()
        return True

    def _recall(self, agent: str) -> None:
        """Runs belong to an agent, so a task that passes to another starts with a record of its own."""
        name = ids.derived("task-", self._note, agent)
        try:
            stored = self._files.read(name)
            record = TaskRecord(seen=clock.now()) if stored is None else TaskRecord(**stored)
        except (StoreError, TypeError):
            raise StoreError(
                f"{self._files.folder / name}.json is damaged, so its last run is unknown; remove it and save the task"
            ) from None
        was_stopped, self.record = self.record.is_stopped, record
        self.agent, self.waits_on, self.mail, self.turn = agent, None, None, self.turn + 1
        if was_stopped:
            self.stop()

    def _save(self, record: TaskRecord) -> None:
        self._files.write(ids.derived("task-", self._note, self.agent), asdict(record))
        self.record = record
        self._plan()

    def _plan(self) -> None:
        if self.config is None:
            return
        schedule, began = self.config.schedule, self.record.began
        if schedule.cron:
            self.due = schedule.after(max(began or 0, self.record.seen))
        else:  # `min`, for a clock that was set back
            self.due = self.record.seen if began is None else schedule.after(min(began, clock.now()))

    def wanted_since(self, now: float) -> float | None:
        """Since when it has wanted a worker, if it does."""
        if self.worker or self.problem or self.record.is_stopped or time.monotonic() < self._not_before:
            return None
        if self.waits_on:  # at a due time it looks again, since the world may have answered
            return now if self._look_at is not None and self._look_at <= now else None
        if self.asked or self.record.open_run or self._has_mail():
            return self.record.last[2] if self.record.last else 0
        return self.due if self.due is not None and self.due <= now else None

    def _has_mail(self) -> bool:
        return bool(self.config and self.config.schedule.on_message and self.mail not in (None, self.record.heard))

    @property
    def failed(self) -> tuple[str, float] | None:
        run, last = self.record.failed_run, self.record.last
        return (run, last[2] - last[3]) if run and last else None

    def saw(self, mail: str | None, is_decided: bool) -> None:
        self.mail = mail
        self.asked |= is_decided and self.waits_on is None  # what stopped its failed run has been approved after all
        if is_decided or mail not in (None, self._known_mail):  # a message may be the answer
            self.waits_on = None

    def run_started(self, run: str, mail: str | None) -> int:
        """Returns how many due times collapse into this run."""
        record, now, missed = self.record, clock.now(), 0
        if run != record.open_run:
            assert self.config is not None
            began = record.began
            if self.due is not None and self.due <= now:
                began, missed = (
                    self.config.schedule.catch_up(self.due, now) if began or self.config.schedule.cron else (now, 0)
                )
            self._save(replace(record, began=began, heard=mail, open_run=run, failed_run=None, runs=record.runs + 1))
        self._known_mail, self.asked, self.fresh = mail, False, False
        return missed

    def ended(self, ending: Ending, seconds: float) -> None:
        record, now = self.record, clock.now()
        self.worker, self.mail, self.turn, self.reason = None, None, self.turn + 1, ending.reason
        self.waits_on = ending.waits_on and (ending.waits_on[0], ending.waits_on[1])
        self._look_at = self.config.schedule.after(now) if self.config and self.waits_on else None
        # One that worked for a long while before it failed is in no loop of failures.
        earlier = self.failures if seconds < _LONGEST_PAUSE_SECONDS or ending.status == "hung" else 0
        self.failures = earlier + 1 if ending.follows == "retry" else 0
        if self.failures:
            self.restarts += 1
            self._not_before = time.monotonic() + pause_after(self.failures)
        spent = repr(self.config.budget) if self.config and (ending.reason or "").endswith(OF_THE_BUDGET) else None
        record = replace(record, last=(ending.status, ending.run or record.open_run, now, seconds), spent=spent)
        if ending.follows in ("done", "failed"):
            record = replace(record, open_run=None, failed_run=ending.run if ending.follows == "failed" else None)
        if ending.follows in ("done", "failed", "retry"):
            record = replace(record, failing_since=None if ending.follows == "done" else record.failing_since or now)
        self.record = record
        with contextlib.suppress(StoreError):  # the next daemon finds the run as it is, in the store
            self._save(record)

    def start(self, *, fresh: bool = False) -> None:
        if self.record.is_stopped:
            self._save(replace(self.record, is_stopped=False))
        if self.worker is None or self.worker.stop_by is not None:
            self.asked, self.fresh, self.waits_on, self._not_before = True, fresh, None, 0

    def stop(self) -> None:
        self.asked = self.fresh = False
        self._save(replace(self.record, is_stopped=True))

    def _state(self, now: float) -> tuple[State, float | None]:
        """With the time of the next worker, where that is known."""
        if self.worker:
            return "running" if self.worker.stop_by is None else "stopping", None
        if self.problem or self.record.is_stopped:
            return "broken" if self.problem else "stopped", None
        if (pause := self._not_before - time.monotonic()) > 0:
            return "backoff", now + pause
        if self.wanted_since(now) is not None:
            return "queued", None
        return ("waiting", None) if self.waits_on else ("idle", self.due)

    def _is_spent(self) -> bool:
        """Under a schedule the next run starts afresh, with all of the budget."""
        if self.config is None or self.config.schedule.repeats or self.fresh or self.record.spent is None:
            return False
        return self.record.spent == repr(self.config.budget) and not (self.worker and self.worker.assignment.fresh)

    def status(self) -> TaskStatus:
        state, next_run = self._state(clock.now())
        last, worker = None, self.worker
        if self.record.last:
            status, run, at, seconds = self.record.last
            last = Outcome(status=status, reason=self.reason, run=run, at=clock.moment(at), seconds=round(seconds, 3))
        return TaskStatus(
            name=self.name,
            path=str(self.path),
            agent=self.agent,
            state=state,
            schedule=str(self.config.schedule) if self.config else "unknown",
            pid=worker.process.pid if worker and worker.process else None,
            heartbeat_age=round(time.monotonic() - worker.heard_at, 3) if worker else None,
            next_run=clock.maybe_moment(next_run),
            last=last,
            runs=self.record.runs,
            restarts=self.restarts,
            problem=self.problem,
            budget_spent=self._is_spent(),
        )
