"""Requests that arrive while one like them is on its way wait for it, and then travel together."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from time import monotonic, sleep
from typing import Any, Generic, TypeVar

from perdure.store.postgres.server import Unavailable, Unreachable

T = TypeVar("T")
R = TypeVar("R")

_MOST_TOGETHER = 64
_ENOUGH = 12  # to be worth a round trip while more are coming, so that the server works while Python does
_LONGEST_HELD_SECONDS = 0.01
_HEAD_START_SECONDS = 0.002
_WATCHED_SECONDS = 0.05  # after the last caller, since a thread costs more to start than to keep


class _Ticket(Generic[T, R]):
    """With neither an answer nor a failure, its caller must send the request by itself."""

    __slots__ = ("answer", "done", "failure", "request", "thread")

    def __init__(self, request: T, thread: int) -> None:
        self.request, self.thread, self.done = request, thread, threading.Lock()
        self.answer: tuple[R] | None = None
        self.failure: str | None = None
        self.done.acquire()


def _in_the_background(work: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work, name="perdure lane", daemon=True).start()
    except RuntimeError:  # Python is shutting down, or has no thread left
        work()


class Gate:
    """Lets answered callers go on one at a time: each when the one before it waits for the server again.

    Threads that all run at once pass Python's lock around at every system call. But one that is not back after its head
    start is waiting for something else, such as its tool, and then they all go.
    """

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.changed = threading.Condition(self.mutex)
        self.running: int | None = None  # the thread that has the head start
        self._answered: deque[_Ticket[Any, Any]] = deque()
        self._due = 0.0
        self._is_watched = False

    def admit(self, tickets: Sequence[_Ticket[Any, Any]]) -> None:
        with self.mutex:
            self._answered += tickets
            if self.running is None:
                self.let_one_go()
            was_watched, self._is_watched = self._is_watched, True
        if not was_watched:
            _in_the_background(self._watch)

    def let_one_go(self) -> None:
        """With the mutex held."""
        if self._answered:
            ticket = self._answered.popleft()
            self.running, self._due = ticket.thread, monotonic() + _HEAD_START_SECONDS
            ticket.done.release()
        else:
            self.running = None
            self.changed.notify_all()

    def _watch(self) -> None:
        while True:
            with self.mutex:
                left = self._due - monotonic()
                while left <= 0 and self.running is not None:
                    self.let_one_go()
                if left < -_WATCHED_SECONDS:
                    self._is_watched = False
                    return
            sleep(left if left > 0 else _HEAD_START_SECONDS)


class Lanes(Generic[T, R]):
    """`send` carries out all of its requests or none, unless it raises `Unavailable`, which says what is known.

    A caller that finds its lane free sends its own request, with no delay. Those of several callers are sent by another
    thread, so that one caller's Ctrl-C cannot cut off the rest.
    """

    def __init__(self, send: Callable[[Sequence[T]], Sequence[R]], gate: Gate) -> None:
        self._send, self._gate = send, gate
        self._busy: dict[Hashable, deque[_Ticket[T, R]]] = {}
        self._callers: set[int] = set()

    def call(self, lane: Hashable, request: T) -> R:
        if (thread := threading.get_ident()) in self._callers:  # a signal's handler would wait for its own thread
            return self._send([request])[0]
        gate, failure = self._gate, None
        ticket: _Ticket[T, R] = _Ticket(request, thread)
        own: deque[_Ticket[T, R]] = deque()
        queue = own
        try:
            self._callers.add(thread)
            with gate.mutex:
                if (queue := self._busy.setdefault(lane, own)) is not own:
                    queue.append(ticket)
                    if len(queue) == _ENOUGH:
                        gate.changed.notify_all()
                if gate.running == thread:
                    gate.let_one_go()
            if queue is own:
                return self._send([request])[0]
            ticket.done.acquire()
        except BaseException as error:
            failure = error.cause if isinstance(error, Unreachable) else None
            with gate.mutex, suppress(ValueError):
                queue.remove(ticket)
            raise
        finally:
            if self._busy.get(lane) is own and (tickets := self._next(lane, failure)):
                _in_the_background(lambda: self._drain(lane, tickets))
            self._callers.discard(thread)
        if ticket.failure is not None:
            raise Unavailable(ticket.failure)
        return (ticket.answer or self._send([request]))[0]

    def _next(self, lane: Hashable, unreachable: str | None) -> list[_Ticket[T, R]]:
        """Those whose turn it is. With none, the lane is free."""
        with self._gate.mutex:
            queue = self._busy[lane]
            while queue and unreachable:  # or each group would wait as long again
                ticket = queue.popleft()
                ticket.failure = unreachable
                ticket.done.release()
            if not queue:
                del self._busy[lane]
            return [queue.popleft() for _ in range(min(len(queue), _MOST_TOGETHER))]

    def _drain(self, lane: Hashable, tickets: list[_Ticket[T, R]]) -> None:
        gate, queue = self._gate, self._busy[lane]
        while tickets:
            unreachable = None
            try:
                for ticket, answer in zip(tickets, self._send([one.request for one in tickets]), strict=True):
                    ticket.answer = (answer,)
            except Unavailable as error:
                unreachable = error.cause if isinstance(error, Unreachable) else None
                for ticket in tickets:
                    ticket.failure = str(error)
            except Exception:
                pass  # nothing was kept, and whoever caused it meets it again alone
            gate.admit(tickets)
            with gate.changed:
                gate.changed.wait_for(lambda: gate.running is None or len(queue) >= _ENOUGH, _LONGEST_HELD_SECONDS)
            tickets = self._next(lane, unreachable)
