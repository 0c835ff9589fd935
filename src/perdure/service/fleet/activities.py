"""What a worker does for Temporal: a task's ticks until its run stops or its turn is over, and relaying signals.

`approve`, `resolve` and `send` only write the store, wherever they are run. So one worker at a time watches the
journals. It moves a task's place on only after the signal, so none is ever lost.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from perdure import browser
from perdure.actions import decisions, views
from perdure.authority.context import Context
from perdure.errors import Busy, Error, Fenced, LeaseLost
from perdure.loop import runner
from perdure.loop import task as tasks
from perdure.loop.reports import Progress, RunReport, TickReport
from perdure.loop.runner import Choices
from perdure.service.daemon import task_config
from perdure.service.daemon.protocol import Ending
from perdure.service.daemon.served_task import pause_after
from perdure.service.daemon.worker import ending_of, keep_up
from perdure.service.fleet import jobs, upkeep, workspaces
from perdure.service.fleet.jobs import Job
from perdure.service.fleet.workflows import Next, Order
from perdure.store.base import Store
from perdure.store.tables import actions, fleet
from perdure.system import clock, ids, limits, secrets
from perdure.system.text import one_line

_FIRST_LOOK_SECONDS = 5.0
_LONGEST_LOOK_SECONDS = 3_600.0
_LONGEST_WAIT_SECONDS = 86_400.0  # nothing signals the workflow of a task that was erased
_ORDERS_SECONDS = 5.0  # at least, between looks for new orders within a tick
Wake = Callable[[str, Job], None]
_LEASE = "fleet relay"
_PAUSE_SECONDS = 0.5
_SHARE_OF_THE_TIME = 0.1  # for its query, however many agents there are


@dataclass(frozen=True, kw_only=True)
class Host:
    store: Store
    name: str
    turn: float  # seconds after which no further tick begins
    log: Callable[[str], None]


@dataclass
class Pulse:
    """A turn's signs of life. The worker adds to `quiet`, and the turn sets it back."""

    quiet: float = 0
    limit: float = limits.COMMAND_SECONDS  # while its task runs, the task's `hung_after`
    turn: int | None = None  # its number, once it has begun


def note_hung(host: Host, order: Order, pulse: Pulse) -> None:
    """For a turn that cannot say so itself. Never raises."""
    reason = f"no tick and no output for {clock.span(pulse.quiet)}"
    try:
        if ctx := jobs.context(host.store, order.job):
            host.log(f"{ctx.agent.name}: hung: {reason}")
            with jobs.changing(ctx) as job:
                if job.turns == pulse.turn:
                    jobs.note(job, Ending(status="hung", follows="retry", reason=reason))
    except Exception as error:
        host.log(f"{ids.short(order.job)}: {error_line(error)}")


def busy(order: Order) -> Next:
    """Another has the task, and will finish its turn or lose its lease."""
    return Next(wait=min(pause_after(order.pauses + 1), order.heartbeat))


def take(host: Host, order: Order, pulse: Pulse, must_stop: Callable[[], bool]) -> Next:
    """Never raises, since Temporal would write the error's text into the history."""
    try:
        if (ctx := jobs.context(host.store, order.job)) is None:
            return Next(ends=True)
        # Every commit of this thread checks the lease, so a worker that wakes after a takeover commits nothing.
        if (lease := ctx.store.lease(order.job)) is None:
            return busy(order)
        with lease:
            return _Turn(host, ctx, pulse, must_stop).take(order)
    except Exception as error:
        host.log(f"{ids.short(order.job)}: {error_line(error)}")
        return Next(wait=pause_after(order.pauses + 1))


def error_line(error: Exception) -> str:
    return one_line(
        secrets.mask(str(error) if isinstance(error, Error | OSError) else f"internal error: {error!r}"), 1000
    )


class _Turn(Progress):
    def __init__(self, host: Host, ctx: Context, pulse: Pulse, must_stop: Callable[[], bool]) -> None:
        self._host, self._ctx, self._pulse, self._must_stop = host, ctx, pulse, must_stop
        self._looked_at = monotonic()
        self._ends_at = monotonic() + host.turn
        self._is_over = False
        with jobs.changing(ctx) as job:
            job.seen, job.turns, job.worker = None, job.turns + 1, host.name
            self._is_wanted, self._mail = jobs.is_wanted(ctx, job), jobs.mail(ctx)
        self._job, self._submitted, pulse.turn = job, job.submitted, job.turns

    def take(self, order: Order) -> Next:
        ctx, ending = self._ctx, None
        if self._job.last and self._job.last[0] == "hung":  # that turn could tell nobody, and this one may hang too
            self._tell(None)
        try:
            if self._is_wanted:
                ending = self._run()
            else:
                self._look_again()
        except LeaseLost:
            raise
        except Fenced as error:
            return self._give_up(error)
        except Exception as error:
            ending = Ending(
                status="busy" if isinstance(error, Busy) else "error", follows="retry", reason=error_line(error)
            )
        if ending and ending.follows != "resume":
            self._log(
                ending.status.replace("_", " ")
                + (f": {ending.reason}" if ending.reason and not ending.waits_on else "")
            )
        if ending:
            with jobs.changing(ctx) as job:
                if job.submitted != self._submitted and ending.follows != "done":  # it may have been mended meanwhile
                    ending = Ending(status="stopped", follows="resume")
                jobs.note(job, ending)
                job.known_mail = self._mail
        self._keep_up()
        self._tell(ending.reason if ending else None)
        with jobs.changing(ctx) as job:
            if ending and ending.follows == "retry" and not job.stopped:
                return Next(wait=pause_after(job.failures))
            return Next() if jobs.is_wanted(ctx, job) else self._rest(job, order)

    def _rest(self, job: Job, order: Order) -> Next:
        """Until a signal, or the first of the things that only time brings."""
        ctx, waits = self._ctx, []
        job.seen, job.back_at = jobs.head(ctx), None
        if job.waits_on and not job.stopped:
            status, _, since = job.last or ("", None, 0)
            look = min(max(_FIRST_LOOK_SECONDS, clock.now() - since), _LONGEST_LOOK_SECONDS)  # so each is twice as late
            waits.append(look if status == "unknown" else _LONGEST_WAIT_SECONDS)
        if (due := upkeep.due_at(ctx, job)) < math.inf:
            left = due - clock.now()  # what is still due after a turn cannot be done yet
            waits.append(min(left, _LONGEST_WAIT_SECONDS) if left > 0 else pause_after(order.pauses + 1))
            job.back_at = due
        if upkeep.untold(ctx, job):
            waits.append(pause_after(job.tries or order.pauses + 1))
        else:
            job.tries = 0
        return Next(wait=min(waits)) if waits else Next(ends=True)

    @contextmanager
    def _aside(self, what: str) -> Iterator[None]:
        """Its failure is not the run's."""
        self.alive()
        try:
            yield
        except LeaseLost:
            raise
        except Exception as error:
            self._log(f"{what} is held up: {error_line(error)}")

    def _keep_up(self) -> None:
        with self._aside("upkeep"):
            ctx, job = self._ctx, jobs.require(self._ctx)
            if upkeep.due_at(ctx, job) <= clock.now() and not self._must_stop():
                workspaces.arrive(ctx, job)
                keep_up(ctx, job.recheck, self._log, self._must_stop)

    def _tell(self, reason: str | None) -> None:
        with self._aside("a notice"):
            upkeep.tell(self._ctx, reason, self._log, self._must_stop)

    def _give_up(self, error: Fenced) -> Next:
        """The agent is in another store, and no retry would bring it back."""
        self._log(f"stopped: {error_line(error)}")
        with jobs.changing(self._ctx) as job:
            jobs.note(job, Ending(status="error", follows="retry", reason=error_line(error)))
            job.stopped, job.due, job.seen = True, False, jobs.head(self._ctx)
        return Next(ends=True)

    def _run(self) -> Ending:
        ctx, job = self._ctx, self._job
        if jobs.has_ended(ctx, job):
            workspaces.keep_judged(ctx, job)
            goal = jobs.goal_of(ctx, job)
            return Ending(status=goal.status if goal else "abandoned", follows="done", run=job.run)
        workspaces.arrive(ctx, job)
        task = tasks.load(ctx.workspace / job.file, job.variables)
        unfinished = jobs.unfinished_run(ctx, job)
        choices = Choices(functions=[browser.Tools], fresh=unfinished is not None and unfinished.id == job.leave)
        self._pulse.quiet, self._pulse.limit = 0, task_config.hung_after(task)
        try:
            return ending_of(runner.carry_out(ctx, task, choices, self, lambda: self._is_over or self._must_stop()))
        finally:
            self._pulse.limit = limits.COMMAND_SECONDS
            if task.functions:
                _unload_modules_in(ctx.workspace)

    def _look_again(self) -> None:
        """The effect of an unknown action may have landed since: its owner was only paused, say."""
        ctx, job = self._ctx, self._job
        row = actions.TABLE.get(ctx.store, job.waits_on[0]) if job.waits_on and not job.stopped else None
        if row and row.status == "unknown" and row.checks:
            workspaces.arrive(ctx, job)
            decisions.look_again(ctx, views.public(ctx, row))

    def run_started(self, run: RunReport) -> None:
        with jobs.changing(self._ctx) as job:
            if job.run != run.id:
                job.run, job.runs, job.due, job.heard = run.id, job.runs + 1, False, self._mail
                job.copy_since = job.copy_since if run.resumed else jobs.head(self._ctx)
            job.waits_on = job.problem = job.last = None

    def alive(self) -> None:
        self._pulse.quiet = 0

    def working(self, text: str) -> None:
        self.alive()
        if monotonic() - self._looked_at > _ORDERS_SECONDS:  # a tick may wait for hours, for its model
            self._looked_at = monotonic()
            self._is_over |= self._has_new_orders(jobs.require(self._ctx))

    def printed(self, stream: str, text: str) -> None:
        self.alive()

    def _has_new_orders(self, job: Job) -> bool:
        return job.stopped or job.submitted != self._submitted

    def ticked(self, tick: TickReport) -> None:
        assert self._job.checkpoint is not None
        self.alive()
        self._job = job = workspaces.save(self._ctx, self._job.checkpoint)
        self.alive()
        for action in (tick.action, tick.undo, tick.question):
            if action is not None:
                self._log(f"{action.message} ({ids.short(action.id)})")
        self._is_over = self._has_new_orders(job) or monotonic() >= self._ends_at

    def _log(self, text: str) -> None:
        self._host.log(f"{self._ctx.agent.name}: {text}")


def _unload_modules_in(folder: Path) -> None:
    """Or a worker would keep the functions of every task that it ever ran."""
    for name, module in [*sys.modules.items()]:
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(f"{folder}/"):
            sys.modules.pop(name, None)


def pass_on(ctx: Context, wake: Wake, *, always: bool = False) -> None:
    with jobs.changing(ctx) as job:
        if not always and (job.seen is None or not (jobs.is_wanted(ctx, job) or upkeep.has_news(ctx, job))):
            job.seen = None if job.seen is None else jobs.head(ctx)
            return
    wake(jobs.id_of(ctx), job)
    with jobs.changing(ctx) as now:
        if now.turns == job.turns:  # otherwise the turn has begun, and its end says where to watch from
            now.seen = None


def watch(store: Store, wake: Wake, closing: threading.Event, log: Callable[[str], None]) -> None:
    while not closing.is_set():
        try:
            if lease := store.lease(_LEASE):
                with lease:
                    while not closing.wait(_look(store, wake, closing, log)):
                        pass
        except Exception as error:
            log(f"signals are held up: {error_line(error)}")
        closing.wait(4 * _PAUSE_SECONDS)


def _look(store: Store, wake: Wake, closing: threading.Event, log: Callable[[str], None]) -> float:
    """Returns how long to pause."""
    began = monotonic()
    news = fleet.with_news(store)
    pause = max(_PAUSE_SECONDS, (monotonic() - began) / _SHARE_OF_THE_TIME)
    for job_id in news:
        try:
            if not closing.is_set() and (ctx := jobs.context(store, job_id)):
                pass_on(ctx, wake)
        except LeaseLost:
            raise
        except Exception as error:  # one task's trouble must not hold up the others
            log(f"a signal is held up: {error_line(error)}")
            pause = max(pause, 10 * _PAUSE_SECONDS)
    return min(pause, 10.0)
