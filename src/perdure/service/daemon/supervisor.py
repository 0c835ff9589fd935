"""The daemon's one loop: it gives workers to the tasks and agents that want them. It runs no task or check."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perdure.errors import Error, NotFound, WrongState
from perdure.loop.options import Notify
from perdure.service import queries
from perdure.service.daemon import logs, notices
from perdure.service.daemon.files import DaemonFiles
from perdure.service.daemon.launcher import Launcher, Worker
from perdure.service.daemon.notices import Notice, Notifier
from perdure.service.daemon.protocol import Assignment, Ending
from perdure.service.daemon.served_task import ServedTask, pause_after
from perdure.service.daemon.store_watcher import IdleTask, StoreWatcher
from perdure.service.supervision import Counters
from perdure.store.base import Store
from perdure.system import clock, limits
from perdure.system.text import count, suggest

_POLL_SECONDS = 0.5
_LOOKING_SHARE = 0.1  # of one core, however large the store
_UPKEEP_WORKERS = 2
_BEATS = 4  # at least, before a worker counts as hung


@dataclass(frozen=True, kw_only=True)
class Options:
    workers: int = 16
    grace: float = 10
    recheck: float = 900
    consolidate: str | None = None  # the model
    consolidate_every: float = 3600
    consolidate_budget: int = 100_000  # for each agent, each time
    notify: Notify | None = None
    scope: str | None = None
    echo: Callable[[str], None] = lambda _: None


class Supervisor:
    def __init__(self, store: Store, files: DaemonFiles, fence: int, tasks: list[ServedTask], options: Options) -> None:
        self._store, self.files, self._options, self._folder = store, files, options, Path.cwd()
        self.tasks = {task.name: task for task in tasks}
        self.launcher = Launcher(files, fence, self.log)
        self._notifier = Notifier(files, self.log)
        self._jobs: set[asyncio.Task[None]] = set()
        self._upkeep: dict[str, Worker] = {}
        self._consolidating: Worker | None = None
        self._closed = asyncio.Event()
        self._upkeep_pauses: dict[str, tuple[int, float]] = {}  # its failures in a row, and until when it rests
        self._changed, self._nudged = asyncio.Event(), asyncio.Event()
        self._started, self._outcomes, self._missed = clock.now(), Counter[str](), 0
        self.refused = 0
        self.is_closing = False

    def log(self, text: str) -> None:
        self._options.echo(logs.write(self.files.log_of(None), text))

    def _log_both(self, task: ServedTask, text: str) -> None:
        logs.write(self.files.log_of(task.name), text[:1].upper() + text[1:])
        self.log(f"{task.name}: {text}")

    async def run(self) -> None:
        """Until `close`, and then until every process that it started is gone."""
        self.log(f"started as process {os.getpid()}, with {count(len(self.tasks), 'task')}")
        for task in self.tasks.values():
            logs.write(self.files.log_of(task.name), f"Served by the daemon {os.getpid()}: {task.status().schedule}")
            self._reported(task)
        watching = asyncio.create_task(self._watch())
        if self._options.consolidate:
            self._spawn(self._consolidate())
        try:
            while not self.is_closing:
                if watching.done():
                    watching.result()
                self._changed.clear()
                pause = self._dispatch()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), pause)
        finally:
            watching.cancel()
            if not self.is_closing:
                self.close()
            await asyncio.gather(*self._jobs, return_exceptions=True)
            await self.launcher.end()
            await self._notifier.close(min(self._options.grace, 2))
            self.log("stopped")

    def close(self, *, force: bool = False) -> None:
        if not self.is_closing:
            self.log("stopping")
        self.is_closing = True
        self._changed.set()
        self._closed.set()
        of_tasks = (task.worker for task in self.tasks.values())
        for worker in filter(None, [*of_tasks, *self._upkeep.values(), self._consolidating]):
            worker.stop(0 if force else self._options.grace)

    def _dispatch(self) -> float:
        """Returns how long nothing more can fall due."""
        now, tasks = clock.now(), self.tasks.values()
        wanting = [(since, task) for task in tasks if (since := task.wanted_since(now)) is not None]
        free = self._options.workers - sum(task.worker is not None for task in tasks)
        for _, task in sorted(wanting, key=lambda pair: pair[0])[:free]:
            task.worker = self._worker_for(task)
            self._spawn(self._serve(task, task.worker))
        return min([_POLL_SECONDS, *(task.due - now for task in tasks if task.due is not None and task.due > now)])

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._jobs.add(running := asyncio.create_task(job))
        running.add_done_callback(self._jobs.discard)

    def _worker_for(self, task: ServedTask) -> Worker:
        assert task.config is not None and task.agent is not None

        def started(run: str, mail: str | None) -> None:
            if missed := task.run_started(run, mail):
                self._missed += missed
                logs.write(self.files.log_of(task.name), f"This run stands for {count(missed + 1, 'due time')}")

        def log(text: str, printed: bool) -> None:
            logs.write(self.files.log_of(task.name), text, "| " * printed)

        assignment = Assignment(
            store=self._store.address_for_children(),
            agent=task.agent,
            scope=self._options.scope,
            beat=min(1.0, task.config.hung_after / _BEATS),
            task=str(task.path),
            resume=task.record.open_run,
            leave=task.record.failed_run if task.config.schedule.repeats else None,
            fresh=task.fresh,
            is_overdue=task.waits_on is not None,
        )
        return Worker(assignment=assignment, hung_after=task.config.hung_after, log=log, started=started)

    async def _serve(self, task: ServedTask, worker: Worker) -> None:
        began = time.monotonic()
        ending = await self.launcher.run_to_end(worker)
        task.ended(ending, seconds := time.monotonic() - began)
        self._outcomes[ending.status] += 1
        self._changed.set()
        self._log_both(task, _outcome_line(ending, seconds))
        self._reported(task)

    def _reported(self, task: ServedTask) -> None:
        if task.problem:
            self._log_both(task, f"broken: {task.problem}")
        if notice := notices.about_task(task, self._options.scope):
            self._post(notice)

    def _post(self, notice: Notice) -> None:
        """A target that several tasks name hears of their agent's needs once."""
        targets = [(self._options.notify, self._folder)]
        for task in self.tasks.values():
            if task.config and (task.name == notice.task if notice.task else task.agent == notice.agent):
                targets.append((task.config.notify, task.path.parent))
        for notify, folder in {repr(notify): (notify, folder) for notify, folder in targets if notify}.values():
            self._notifier.post(notice, notify, folder)

    async def _watch(self) -> None:
        watcher, trouble = StoreWatcher(self._store, self._options.scope, self._options.recheck), None
        while True:
            self._nudged.clear()
            for task in self.tasks.values():
                if task.worker is None and task.reread():
                    self._log_both(task, "its file has changed")
                    self._reported(task)
            began = time.monotonic()
            try:
                await self._look(watcher)
                trouble = None
            except Error as error:
                if trouble != (trouble := str(error)):
                    self.log(f"cannot read the store, and will keep trying: {trouble}")
            self._changed.set()
            rest = min((time.monotonic() - began) / _LOOKING_SHARE, 10)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._nudged.wait(), max(_POLL_SECONDS, rest))

    async def _look(self, watcher: StoreWatcher) -> None:
        tasks = self.tasks.values()
        idle = {
            task.name: IdleTask(task.agent, task.turn, task.record.open_run, task.waits_on, task.failed)
            for task in tasks
            if task.agent and task.worker is None
        }
        heard = [task.agent for task in tasks if task.agent and task.config and task.config.notify]
        audience = frozenset([None] if self._options.notify else heard)
        changes = await asyncio.to_thread(watcher.look, idle, audience)
        for name, (mail, is_decided) in changes.tasks.items():
            if (task := self.tasks[name]).worker is None and task.turn == idle[name].turn:
                task.saw(mail, is_decided)
        for notice in changes.notices:
            self._post(notice)
        for agent, spaces in sorted(changes.upkeep.items(), key=lambda due: self._upkeep_pauses.get(due[0], (0, 0))[1]):
            is_rested = self._upkeep_pauses.get(agent, (0, 0))[1] <= time.monotonic()
            if is_rested and agent not in self._upkeep and len(self._upkeep) < _UPKEEP_WORKERS and not self.is_closing:
                self._begin_upkeep(agent, spaces)

    def _begin_upkeep(self, agent: str, spaces: list[int]) -> None:
        assignment = Assignment(
            store=self._store.address_for_children(),
            agent=agent,
            beat=1,
            spaces=tuple(spaces),
            recheck=self._options.recheck,
        )
        self._upkeep[agent] = worker = Worker(
            assignment=assignment,
            hung_after=limits.COMMAND_SECONDS,
            log=lambda text, _: self.log(f"upkeep of {agent}: {text}"),
        )
        self._spawn(self._keep_up(agent, worker))

    async def _keep_up(self, agent: str, worker: Worker) -> None:
        began = time.monotonic()
        ending = await self.launcher.run_to_end(worker)
        failures = self._upkeep_pauses.get(agent, (0, 0))[0] + 1 if ending.follows == "retry" else 0
        self._upkeep_pauses[agent] = failures, time.monotonic() + pause_after(failures + 1)
        del self._upkeep[agent]
        if failures:
            self.log(f"upkeep of {agent}: {_outcome_line(ending, time.monotonic() - began)}")

    async def _consolidate(self) -> None:
        """One agent at a time, and apart from upkeep, which a slow model must not hold up."""
        while not self.is_closing:
            try:
                waiting = await asyncio.to_thread(queries.unread_chats, self._store, self._options.scope)
            except Error:  # the watcher tells of a store that cannot be read
                waiting = {}
            for agent, spaces in waiting.items():
                if not self.is_closing:
                    await self._consolidate_for(agent, spaces)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), self._options.consolidate_every)

    async def _consolidate_for(self, agent: str, spaces: list[int]) -> None:
        began, lead = time.monotonic(), f"consolidation for {agent}"
        assignment = Assignment(
            store=self._store.address_for_children(),
            agent=agent,
            beat=1,
            spaces=tuple(spaces),
            model=self._options.consolidate,
            budget=self._options.consolidate_budget,
        )
        self._consolidating = Worker(
            assignment=assignment, hung_after=limits.COMMAND_SECONDS, log=lambda text, _: self.log(f"{lead}: {text}")
        )
        ending = await self.launcher.run_to_end(self._consolidating)
        self._consolidating = None
        if ending.follows == "retry":
            self.log(f"{lead}: {_outcome_line(ending, time.monotonic() - began)}")

    def find(self, name: str, path: object = None) -> ServedTask:
        """By its name, or else by its file."""
        if task := self.tasks.get(name) or next((one for one in self.tasks.values() if str(one.path) == path), None):
            return task
        mend = suggest(name, self.tasks) if self.tasks else "it was started with none"
        raise NotFound(f"the daemon serves no task named {name!r:.80}; {mend}")

    def start(self, task: ServedTask, *, fresh: bool = False) -> ServedTask:
        if task.worker is None:
            task.reread()
        if task.problem:
            raise WrongState(f"the task {task.name} is broken: {task.problem}")
        if self.is_closing or (fresh and task.worker and task.worker.stop_by is None):
            raise WrongState("the daemon is stopping" if self.is_closing else f"{task.name} is running; stop it first")
        task.start(fresh=fresh)
        self._log_both(task, "started by the operator")
        self._dispatch()
        return task

    def stop(self, task: ServedTask, *, force: bool = False) -> ServedTask:
        try:
            task.stop()
        finally:  # on a full disk too
            if task.worker:
                task.worker.stop(0 if force else self._options.grace)
        self._log_both(task, "stopped by the operator")
        return task

    def nudge(self) -> None:
        self._nudged.set()

    def counters(self) -> Counters:
        return Counters(
            started=clock.moment(self._started),
            outcomes=dict(self._outcomes),
            restarts=sum(task.restarts for task in self.tasks.values()),
            missed=self._missed,
            refused=self.refused,
            notified=self._notifier.sent,
            notify_failures=self._notifier.failures,
        )


def _outcome_line(ending: Ending, seconds: float) -> str:
    then = {"wait": " It waits for a person.", "retry": " It will be tried again."}.get(ending.follows, "")
    took = f"{seconds:.1f}s" if seconds < 60 else clock.span(seconds)
    why = ending.reason and ": " + ending.reason.removeprefix(f"{ending.status.capitalize()}: ")
    return f"{ending.status.replace('_', ' ')} after {took}{why or ''}.{then}"
