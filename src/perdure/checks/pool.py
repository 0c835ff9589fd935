"""Running many checks within one time limit. What several of them read is read once, and slow ones hold up few others.

Each check waits in a *lane*, in the order given. Files are read by the caller's own thread, as it adds them.
"""

from __future__ import annotations

import contextvars
import math
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from urllib.parse import urlsplit

from perdure.checks import references, runner
from perdure.checks.base import KINDS, Check
from perdure.checks.reading import Place, Reading
from perdure.checks.runner import Finding
from perdure.structs import Struct
from perdure.system import clock, limits, values

_FOR_A_HOST = 16
# Nothing says that two commands, or two calls of a user's code, can run at once.
_WIDTHS = {"local": 4, "commands": 1, "code": 1}
_MOST_THREADS = 128
_SHORTEST_READ_SECONDS = 0.25
_KEPT_CHARS = 32 * limits.MIB


class Job(Struct, kw_only=False):
    check: Check
    place: Place
    finding: Finding | None = None  # None if its turn has not come
    was_cut: bool = False  # the pool's time ran out before its own timeout
    is_slow: bool = False  # and it had had most of that time


class _Source:
    """One reading, or the error in its place, for all the checks that want it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.outcome: Reading | Exception | None = None
        self.read_at = math.inf

    def read(self, check: Check, place: Place) -> Reading:
        with self.lock:
            if is_first := self.outcome is None:
                try:
                    self.outcome = runner.read(check, place)
                except Exception as error:
                    self.outcome = error
                self.read_at = clock.now()
        if isinstance(self.outcome, Exception):
            raise self.outcome.with_traceback(None)
        return self.outcome if is_first or check.is_served_by(self.outcome) else runner.read(check, place)


class Pool:
    """No check starts after `seconds`. One that is under way then is cut off, unless the pool is `patient`."""

    def __init__(self, seconds: float | None = None, *, patient: bool = False, stop: Callable[[], bool] = bool) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._deadline, self._paused_at = monotonic() + self._seconds, math.inf
        self._patient, self._stop, self._is_closed = patient, stop, False
        self._turned = threading.Condition()
        self._waiting: dict[str, deque[tuple[str, list[Job]]]] = {}
        self._busy: Counter[str] = Counter()
        self._finished: list[Job] = []
        self._sources: dict[str, _Source] = {}
        self._kept_chars = 0
        self._loaded: set[tuple[type[Check], object]] = set()

    @property
    def deadline(self) -> float:
        with self._turned:
            return self._deadline + max(0, monotonic() - self._paused_at)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Its time stands still, and its checks go on."""
        outer, self._paused_at = self._paused_at, min(self._paused_at, monotonic())
        try:
            yield
        finally:
            with self._turned:
                if outer == math.inf:
                    self._deadline, self._paused_at = self.deadline, math.inf

    @property
    def is_over(self) -> bool:
        return self._is_closed or monotonic() >= self.deadline or self._stop()

    def add(self, jobs: Iterable[Job]) -> None:
        groups: dict[str, list[Job]] = {}
        for job in jobs:
            where = job.place.workspace if job.check.needs_workspace or job.check.runs_code else None
            name = values.digest([job.check.source(), job.check.timeout, str(where), job.place.pins, job.place.env])
            groups.setdefault(name, []).append(job)
        here = []
        for name, group in groups.items():
            if (lane := self._lane(group[0].check)) is None:
                here.append((name, group))
                continue
            check = group[0].check
            if (what := (type(check), check.kind == "mcp" and check.target)) not in self._loaded and not self.is_over:
                self._loaded.add(what)
                with self.uncounted(), suppress(Exception):  # `read` will say what is wrong
                    check.load_libraries()
                    if "confined" not in check.spec:
                        check.prepare(group[0].place)
            with self._turned:
                self._waiting.setdefault(lane, deque()).append((name, group))
                if self._has_room(lane) and self._busy.total() < _MOST_THREADS:
                    self._busy[lane] += 1
                    threading.Thread(
                        target=contextvars.copy_context().run, args=(self._work, lane), daemon=True
                    ).start()
        for name, group in here:
            self._run(name, group)

    def finished(self, *, wait: bool = False) -> list[Job]:
        """Those that have a finding since the last call. With `wait`, none only when there will be no more."""
        with self._turned:
            while wait and not self._finished and self._busy.total() and not self._stop():
                self._turned.wait(0.1)
            done, self._finished = self._finished, []
        return done

    def close(self) -> None:
        self._is_closed = True

    def _lane(self, check: Check) -> str | None:
        if check.kind == "file" or (check.runs_code and self._seconds == math.inf):
            return None  # with time for all, code runs where an interrupt reaches it
        if check.kind == "tools":
            return "code"
        if check.is_remote and not check.runs_code:
            return f"host {_host(check)}"
        return (
            "commands" if check.kind == "command" else "code" if check.runs_code or check.kind not in KINDS else "local"
        )

    def _has_room(self, lane: str) -> bool:
        return self._busy[lane] < _WIDTHS.get(lane, _FOR_A_HOST)

    def _work(self, lane: str) -> None:
        try:
            while True:
                with self._turned:
                    self._busy[lane] -= 1
                    ready = (one for one in (lane, *self._waiting) if one in self._waiting and self._has_room(one))
                    following = next(ready, None)
                    self._busy[lane := following or lane] += 1
                    if following is None:
                        return
                    name, group = self._waiting[lane].popleft()
                    if not self._waiting[lane]:
                        del self._waiting[lane]
                self._run(name, group)
        finally:
            with self._turned:
                self._busy[lane] -= 1
                self._turned.notify()

    def _run(self, name: str, group: list[Job]) -> None:
        if self.is_over:
            return
        with self._turned:
            source, began = self._sources.setdefault(name, _Source()), monotonic()
            is_first = source.outcome is None
        left = self.deadline - began
        limit = math.inf if self._patient or left == math.inf else max(round(left, 2), _SHORTEST_READ_SECONDS)
        for job in group:
            is_short = limit < job.check.timeout
            check = job.check.with_options(timeout=limit) if is_short else job.check
            found = runner.run(check, job.place, reader=source.read)
            found.check, job.finding = job.check, found
            # Or it would pass for newer than what another process has read meanwhile.
            found.evidence["at"] = min(found.evidence["at"], source.read_at)
            job.was_cut = is_short and not found.readable and monotonic() - began >= 0.95 * limit
            job.is_slow = job.was_cut and left >= self._seconds / 2
        with self._turned:
            self._finished += group
            if is_first and isinstance(source.outcome, Reading):
                self._kept_chars += limits.KIB + len(text if isinstance(text := source.outcome.value, str) else "")
            if self._kept_chars > _KEPT_CHARS:
                self._sources, self._kept_chars = {name: source}, 0
            self._turned.notify()


def _host(check: Check) -> str:
    target = os.environ.get(check.target["env"], "") if references.is_env(check.target) else str(check.target)
    with suppress(ValueError):
        if host := urlsplit(target if "//" in target else f"//{target}").hostname:
            return "localhost" if host.isdecimal() else host
    return check.kind
