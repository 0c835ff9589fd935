"""A bounded number of threads for blocking jobs. They start when there is work, and end soon after it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

_IDLE_SECONDS = 0.05  # the program's exit waits for them, so that a verdict under way is committed


class Workers:
    """The standard pool keeps its threads for good, and takes no job once the main thread has ended."""

    def __init__(self, most: float) -> None:
        self._most, self._threads, self._idle = most, 0, 0
        self._jobs: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition(threading.Lock())

    def submit(self, job: Callable[[], None]) -> None:
        """`job` must not raise."""
        with self._changed:
            self._jobs.append(job)
            if len(self._jobs) <= self._idle:
                self._changed.notify()
                return
            if self._threads >= self._most:
                return
            self._threads += 1
        try:
            threading.Thread(target=self._work, name="perdure-aio", daemon=False).start()
        except RuntimeError:  # the system has no more threads, or Python is ending
            self._work()

    def _work(self) -> None:
        while job := self._next():
            job()
            del job  # or an idle thread would keep the call's arguments alive

    def _next(self) -> Callable[[], None] | None:
        with self._changed:
            if not self._jobs:
                self._idle += 1
                self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS)
                self._idle -= 1
            if self._jobs:
                return self._jobs.popleft()
            self._threads -= 1
            return None
