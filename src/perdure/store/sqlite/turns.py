"""Threads take turns on one connection, and those that come together share a commit.

A brief transaction that ends while others wait leaves its commit to the last of them. Whoever has written or read in an
open transaction goes on only when that is on disk, so nobody acts on what a crash could still take back.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perdure.errors import StoreError

_MOST_TURNS = 128  # other processes wait for the commit too
_PATIENCE_SECONDS = 0.05  # the thread that it was left to may never take its turn


class _Shared:
    def __init__(self) -> None:
        self.turns = 0
        self.error: StoreError | None = None
        self.pending = threading.Lock()
        self.pending.acquire()


class Turns:
    def __init__(self, commit: Callable[[], None], is_open: Callable[[], bool]) -> None:
        """`commit` leaves no transaction open, whether or not it raises."""
        self.mutex = threading.RLock()
        self.owner: int | None = None  # the thread whose turn it is
        self.shared: _Shared | None = None
        self._commit, self._is_open = commit, is_open
        self._waiting: set[object] = set()

    @contextmanager
    def take(self, *, shares: bool) -> Iterator[None]:
        """With `shares`, the turn may find a transaction open. It must then be brief, and wait for nothing else."""
        ticket, shared = object(), None
        try:
            if shares:
                self._waiting.add(ticket)
            with self.mutex:
                self._waiting.discard(ticket)
                if self.shared and not shares:
                    self.settle()
                outer, self.owner = self.owner, threading.get_ident()
                try:
                    yield
                finally:
                    shared = self.shared
                    self._end(outer)
            # Each wakes the next, so that they do not all fight for the interpreter at once.
            if shared and shared.pending.acquire(timeout=_PATIENCE_SECONDS):
                shared.pending.release()
        finally:
            self._waiting.discard(ticket)
            if shared and shared.turns:
                with self.mutex:
                    if self.shared is shared:
                        self.settle()
        if shared and shared.error:
            raise type(shared.error)(*shared.error.args) from shared.error

    def _end(self, outer: int | None) -> None:
        try:
            if shared := self.shared:
                shared.turns += 1
                if not self._waiting or shared.turns >= _MOST_TURNS or not self._is_open():
                    self.settle()
        finally:
            self.owner = outer

    def forget_waiting(self) -> None:
        """In a forked child, where those threads do not exist."""
        self._waiting.clear()

    def leave_open(self) -> None:
        """This turn's writes are complete, and are committed before `take` returns."""
        self.shared = self.shared or _Shared()

    def settle(self) -> None:
        """Commit what earlier turns left open. Call it with the mutex."""
        if (shared := self.shared) is None:
            return
        self.shared = None
        shared.error = StoreError("a commit that several threads shared was interrupted; call again")
        try:
            if self._is_open():  # SQLite rolls back by itself after some errors, a full disk among them
                self._commit()
                shared.error = None
        except StoreError as error:
            shared.error = error
        finally:
            shared.turns = 0
            shared.pending.release()
