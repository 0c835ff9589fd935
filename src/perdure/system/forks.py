"""What a forked child does not inherit: its parent's locks, its lines to others, and its work under way.

A lock or a socket stays open while any process has a copy of its descriptor. So a child's copies of the *private* ones
are replaced at the fork, before it runs any code. A program that is started with one on purpose still gets it.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NoReturn, TypeVar

from perdure import system

T = TypeVar("T")

# Held from opening a descriptor until it is private, so that no other thread forks in between.
postponed = threading.RLock()
_private: set[int] = set()


def make_private(*descriptors: int) -> None:
    _private.update(descriptors)


def open_private(path: str, flags: int) -> int:
    with postponed:
        _private.add(descriptor := os.open(path, flags | system.BINARY, 0o600))
    return descriptor


def close(descriptor: int) -> None:
    _private.discard(descriptor)
    os.close(descriptor)


def disconnect(descriptors: Iterable[int]) -> None:
    """They lead nowhere from now on. Closing them would free numbers that their objects may yet use or close."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nowhere, descriptor, inheritable=False)
    os.close(nowhere)


def call_alone(function: Callable[[], T]) -> T:
    """Call someone else's code. Only this process comes back: a child that it forks ends on leaving it."""
    with _Alone():
        return function()


async def await_alone(awaitable: Awaitable[T]) -> T:
    """The same for a coroutine, whose child would otherwise run or close the event loop that it shares."""
    with _Alone():
        return await awaitable


class _Alone:
    def __enter__(self) -> None:
        self._caller = os.getpid()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if os.getpid() != self._caller:
            _end(error)


def _end(error: BaseException | None) -> NoReturn:
    """With the status and the words that Python would give, but running none of the parent's clean-up."""
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    finally:
        os._exit(status)


def _in_child() -> None:
    try:
        if _private:
            disconnect(_private)
            _private.clear()
    finally:
        postponed.release()


def on_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`. Windows has no fork."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


on_fork(before=postponed.acquire, after_in_parent=postponed.release, after_in_child=_in_child)
