"""Blocking work done for an event loop. It has a thread only while it works, and none while it waits for the loop."""

from __future__ import annotations

import asyncio
import contextvars
import math
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from perdure.actions import tools
from perdure.actions.tools import Steps
from perdure.system import forks, threads
from perdure.system.workers import Workers

T = TypeVar("T")

_AT_ONCE = 128
_GRACE_SECONDS = 1.0

# Work of one kind may wait for that of another, as a second caller of a key does for the first one's verdict. So each
# kind has its own threads, and so have the calls that tools make.
_lanes: dict[object, Workers] = {}
forks.on_fork(after_in_child=_lanes.clear)


class _Call(Generic[T]):
    def __init__(self, steps: Steps[T], kind: str) -> None:
        self.done: Future[T] = Future()
        self.has_a_thread = False
        self._steps, self._outer = steps, _current.get()
        outer = self._outer()
        self._depth: int = outer._depth + 1 if outer else 0
        self._context = contextvars.copy_context()
        self._context.run(self._own, asyncio.get_running_loop())
        self._queue(kind, self._begin)

    def _own(self, loop: asyncio.AbstractEventLoop) -> None:
        threads.callers_loop.set(loop)
        threads.acting.set(object())
        _current.set(weakref.ref(self))

    def _queue(self, kind: str, job: Callable[[], None]) -> None:
        # Its caller has a thread that waits for it, so it adds nothing to the work that is under way.
        is_free = (outer := self._outer()) is not None and outer.has_a_thread
        lane = None if is_free else (kind, self._depth)
        workers = _lanes.get(lane) or _lanes.setdefault(lane, Workers(math.inf if is_free else _AT_ONCE))
        workers.submit(job)

    def _begin(self) -> None:
        if self.done.set_running_or_notify_cancel():
            self._step()

    def _step(self) -> None:
        self.has_a_thread = True
        try:
            try:
                awaited = self._context.run(next, self._steps)
            finally:
                self.has_a_thread = False
        except StopIteration as end:
            self.done.set_result(end.value)
        except BaseException as error:
            self.done.set_exception(error)
        else:
            awaited.add_done_callback(lambda _: self._queue("verdict", self._step))


# Weak, since a task that a tool starts can outlive the call.
_current = contextvars.ContextVar[Callable[[], _Call[Any] | None]]("perdure_call", default=lambda: None)


async def finish(steps: Steps[T], on_cancel: Callable[[], None], kind: str = "action") -> T:
    done = _Call(steps, kind).done
    finished = asyncio.wrap_future(done)
    try:
        return await asyncio.shield(finished)
    except asyncio.CancelledError:
        finished.add_done_callback(lambda future: future.cancelled() or future.exception())
        if not done.cancel():
            on_cancel()
            # Long enough for a verdict. One that needs longer keeps its action, and is committed all the same.
            await asyncio.wait([finished], timeout=_GRACE_SECONDS)
        raise


async def in_thread(call: Callable[[], T], on_cancel: Callable[[], None] = lambda: None) -> T:
    return await finish(tools.in_one_step(call), on_cancel, "call")
