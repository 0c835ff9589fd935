"""From the store to Temporal's signals. `approve`, `resolve` and `send` only write the store, wherever they are run.

One worker at a time watches the journals. It moves a task's place on only after the signal, so none is ever lost.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic

from perdure.authority.context import Context
from perdure.errors import LeaseLost
from perdure.service.fleet import jobs
from perdure.service.fleet.activities import error_line
from perdure.service.fleet.jobs import Job
from perdure.store.base import Store
from perdure.store.tables import fleet

Wake = Callable[[str, Job], None]
_LEASE = "fleet relay"
_PAUSE_SECONDS = 0.5
_SHARE_OF_THE_TIME = 0.1  # for its query, however many agents there are


def pass_on(ctx: Context, wake: Wake, *, always: bool = False) -> None:
    with jobs.changing(ctx) as job:
        if not always and (job.seen is None or not jobs.is_wanted(ctx, job)):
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
