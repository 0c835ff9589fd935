"""Requests that arrive while one like them is on its way wait for it, and then travel together."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from perdure.store.postgres.server import Unavailable, Unreachable

T = TypeVar("T")
R = TypeVar("R")

_MOST_TOGETHER = 64


class _Ticket(Generic[T, R]):
    """With neither an answer nor a failure, its caller must send the request by itself."""

    __slots__ = ("answer", "done", "failure", "request")

    def __init__(self, request: T) -> None:
        self.request, self.done = request, threading.Lock()
        self.answer: tuple[R] | None = None
        self.failure: str | None = None
        self.done.acquire()


class Lanes(Generic[T, R]):
    """`send` carries out all of its requests or none, unless it raises `Unavailable`, which says what is known.

    A caller that finds its lane free sends its own request, with no delay. Those of several callers are sent by another
    thread, so that one caller's Ctrl-C cannot cut off the rest.
    """

    def __init__(self, send: Callable[[Sequence[T]], Sequence[R]]) -> None:
        self._send = send
        self._busy: dict[Hashable, deque[_Ticket[T, R]]] = {}
        self._callers: set[int] = set()
        self._mutex = threading.Lock()

    def call(self, lane: Hashable, request: T) -> R:
        if (thread := threading.get_ident()) in self._callers:  # a signal's handler would wait for its own thread
            return self._send([request])[0]
        ticket: _Ticket[T, R] = _Ticket(request)
        own: deque[_Ticket[T, R]] = deque()
        queue, failure = None, None
        try:
            self._callers.add(thread)
            with self._mutex:
                if (queue := self._busy.setdefault(lane, own)) is not own:
                    queue.append(ticket)
            if queue is own:
                return self._send([request])[0]
            ticket.done.acquire()
        except BaseException as error:
            failure = error
            with self._mutex, suppress(ValueError):
                (queue or own).remove(ticket)
            raise
        finally:
            self._callers.discard(thread)
            if self._busy.get(lane) is own and (tickets := self._next(lane, failure)):
                self._hand_over(lane, tickets)
            failure = None
        if ticket.failure is not None:
            raise Unavailable(ticket.failure)
        return (ticket.answer or self._send([request]))[0]

    def _next(self, lane: Hashable, failure: BaseException | None) -> list[_Ticket[T, R]]:
        """Those whose turn it is. With none, the lane is free."""
        with self._mutex:
            queue = self._busy[lane]
            while queue and isinstance(failure, Unreachable):  # or each group would wait as long again
                ticket = queue.popleft()
                ticket.failure = failure.cause
                ticket.done.release()
            if not queue:
                del self._busy[lane]
            return [queue.popleft() for _ in range(min(len(queue), _MOST_TOGETHER))]

    def _hand_over(self, lane: Hashable, tickets: list[_Ticket[T, R]]) -> None:
        try:
            threading.Thread(target=self._drain, args=(lane, tickets), name="perdure lane", daemon=True).start()
        except RuntimeError:  # Python is shutting down, or has no thread left
            self._drain(lane, tickets)

    def _drain(self, lane: Hashable, tickets: list[_Ticket[T, R]]) -> None:
        while tickets:
            failure = None
            try:
                for ticket, answer in zip(tickets, self._send([one.request for one in tickets]), strict=True):
                    ticket.answer = (answer,)
            except Unavailable as error:
                failure = error
                for ticket in tickets:
                    ticket.failure = str(error)
            except Exception:
                pass  # nothing was kept, and whoever caused it meets it again alone
            for ticket in tickets:
                ticket.done.release()
            tickets = self._next(lane, failure)
