"""A worker. Its threads, connections and folders are bounded by its options, however many agents there are."""

from __future__ import annotations

import asyncio
import fcntl
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio import activity
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from perdure.errors import BadInput, Busy, StoreError
from perdure.service.daemon.served_task import pause_after
from perdure.service.fleet import activities, jobs, workflows, workspaces
from perdure.service.fleet.activities import Pulse
from perdure.service.fleet.config import FleetConfig
from perdure.service.fleet.jobs import Job
from perdure.service.fleet.temporal import Temporal
from perdure.service.fleet.workflows import Next, Order
from perdure.store.base import Store
from perdure.store.location import Location
from perdure.store.postgres.server import TurnedAway, Unavailable
from perdure.store.tables.fleet import WORKSPACES

_BEATS = 4  # at least, before a turn counts as hung
_LONGEST_PAUSE_SECONDS = 5.0
# A paused worker's open requests for work still get some, and each holds a task up until it times out.
_POLLS = PollerBehaviorSimpleMaximum(2)


@dataclass(frozen=True, kw_only=True)
class Options:
    folder: Path
    slots: int
    turn: float
    copies: int


async def serve(
    config: FleetConfig, options: Options, ready: Callable[[str], None], log: Callable[[str], None]
) -> None:
    """Until a signal, after which the ticks under way are finished. A second signal ends it at once."""
    name = f"{os.getpid()}@{socket.gethostname()}"
    folder, environment = os.getcwd(), dict(os.environ)  # before Temporal's keys are taken out of it
    temporal = await Temporal.connect(config.address, config.namespace, name)
    _open_when_up(config.place, log).close()  # a new store must not take this worker's folder for its home
    with _alone_in(options.folder) as home, closing(_open_when_up(config.place.with_home(home), log)) as store:
        fleet_worker = _Worker(activities.Host(store=store, name=name, turn=options.turn, log=log), temporal, options)
        await fleet_worker.work(config.queue, lambda: ready(name))
        if fleet_worker.has_a_hung_turn:
            # Nothing else ends a thread. As after a kill, the watchdogs end its commands and its leases are free.
            if fleet_worker.was_signalled:
                os._exit(0)
            os.chdir(folder)
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def _open_when_up(place: Location, log: Callable[[str], None]) -> Store:
    """Hosts start in any order. A server that turns the worker away will not change its mind."""
    tries, told = 0, None
    while True:
        try:
            return place.open()
        except TurnedAway:
            raise
        except Unavailable as error:
            if told != (told := str(error)):
                log(f"Waiting for the store: {error}")
        time.sleep(min(pause_after(tries := tries + 1), _LONGEST_PAUSE_SECONDS))


@contextmanager
def _alone_in(folder: Path) -> Iterator[Path]:
    """Two workers in one folder would write each other's workspaces."""
    try:
        (folder / WORKSPACES).mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / WORKSPACES, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise BadInput(f"cannot keep workspaces in {folder}: {error.strerror}; name another with --folder") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(f"another worker uses {folder}; give this one its own with --folder") from None
        yield folder.resolve()
    finally:
        os.close(descriptor)


class _Worker:
    def __init__(self, host: activities.Host, temporal: Temporal, options: Options) -> None:
        self._host, self._temporal, self._options = host, temporal, options
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(options.slots, "perdure turn")
        self._closing = threading.Event()
        self._in_use: set[str] = set()
        self._folders = threading.Lock()
        self.has_a_hung_turn = self.was_signalled = False

    async def work(self, queue: str, ready: Callable[[], None]) -> None:
        self._worker = worker = Worker(
            self._temporal.client,
            task_queue=queue,
            workflows=[workflows.Run, workflows.Due],
            activities=[self.ticks, self.mark_due],
            workflow_runner=UnsandboxedWorkflowRunner(),
            # Histories are short, so none is cached: a waiting agent costs no memory, and waits for no one worker.
            max_cached_workflows=0,
            max_concurrent_workflow_tasks=8,
            max_concurrent_local_activities=4,
            max_concurrent_activities=self._options.slots,
            workflow_task_poller_behavior=_POLLS,
            activity_task_poller_behavior=_POLLS,
            graceful_shutdown_timeout=timedelta(days=365),
        )
        signals = (signal.SIGINT, signal.SIGTERM)

        def close() -> None:
            self._host.log("Finishing the ticks under way. Another signal ends them.")
            self.was_signalled = True
            self._close()
            for number in signals:
                self._loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)

        for number in signals:
            self._loop.add_signal_handler(number, close)
        host = self._host
        threading.Thread(
            target=activities.watch, args=(host.store, self._wake, self._closing, host.log), daemon=True
        ).start()
        ready()
        try:
            await worker.run()
        except RuntimeError as error:
            raise StoreError(f"Temporal at {self._temporal.address} gives this worker no work: {error}") from None
        finally:
            self._closing.set()
            self._threads.shutdown(wait=False)

    def _close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._shutdown = asyncio.ensure_future(self._worker.shutdown())

    def _wake(self, job_id: str, job: Job) -> None:
        asyncio.run_coroutine_threadsafe(self._temporal.wake(job_id, job), self._loop).result()

    @activity.defn(name=workflows.TICKS)
    async def ticks(self, order: Order) -> Next:
        given_up, pulse = threading.Event(), Pulse()
        turn = self._loop.run_in_executor(self._threads, self._turn, order, pulse, given_up)
        while not turn.done():
            if pulse.quiet > pulse.limit:
                given_up.set()
                return await self._leave_hung(order, pulse)
            beat = min(1.0, order.heartbeat / 4, pulse.limit / _BEATS)
            try:
                await asyncio.wait([turn], timeout=beat)
                pulse.quiet += beat  # counted, not timed: a worker that was itself suspended blames nobody
                activity.heartbeat()
            except asyncio.CancelledError:  # Temporal has passed it on. The slot is taken until the tick has ended
                given_up.set()
        return turn.result()

    async def _leave_hung(self, order: Order, pulse: Pulse) -> Next:
        self.has_a_hung_turn = True
        self._close()
        await asyncio.to_thread(activities.note_hung, self._host, order, pulse)
        then = "exits" if self.was_signalled else "starts again"
        self._host.log(f"To end the hung turn, this worker {then} once its other ticks have finished.")
        return Next(wait=pause_after(order.pauses + 1))

    def _turn(self, order: Order, pulse: Pulse, given_up: threading.Event) -> Next:
        with self._folders:
            if order.job in self._in_use:  # by a turn from before a pause, which has lost its lease but not its folder
                return activities.busy(order)
            self._in_use.add(order.job)
        try:
            return activities.take(self._host, order, pulse, lambda: given_up.is_set() or self._closing.is_set())
        finally:
            with self._folders, suppress(OSError):
                self._in_use.remove(order.job)
                self._make_room()

    def _make_room(self) -> None:
        folder = self._host.store.folder.parent / WORKSPACES
        idle = [name for name in workspaces.oldest_first(folder) if name not in self._in_use]
        for name in idle[: max(0, len(idle) - self._options.copies)]:
            workspaces.discard(folder / name)

    @activity.defn(name=workflows.MARK_DUE)
    async def mark_due(self, job_id: str) -> bool:
        try:
            if not await asyncio.to_thread(self._mark_due, job_id):
                await self._temporal.unfollow(job_id)
        except Exception as error:
            self._host.log(f"a due time is held up: {activities.error_line(error)}")
            return False
        return True

    def _mark_due(self, job_id: str) -> bool:
        """False if the task was erased."""
        if (ctx := jobs.context(self._host.store, job_id)) is None:
            return False
        with jobs.changing(ctx) as job:
            # A run that waits looks again, since the world may have answered.
            job.due, job.waits_on, job.seen = not job.stopped, None, job.seen and 0
        activities.pass_on(ctx, self._wake)
        return True
