"""Whose call a thread is making, and a time limit for calls that have none of their own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

# The event loop that awaits the call which this thread is making for it.
callers_loop: ContextVar[AbstractEventLoop | None] = ContextVar("perdure_callers_loop", default=None)
# Stands for one call that goes from thread to thread. It is compared by identity.
acting: ContextVar[object | None] = ContextVar("perdure_acting", default=None)


def caller() -> object:
    """Who owns a lease that is taken now, and whose leases a commit depends on."""
    return threading.current_thread() if (named := acting.get()) is None else named


def within(seconds: float, call: Callable[[], T]) -> T:
    """The result of `call`, or TimeoutError. Python cannot stop a thread, so one that overruns is abandoned."""
    results: list[T] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            results.append(call())
        except SystemExit as error:  # it was meant for that thread, and must not end the caller's
            errors.append(RuntimeError(f"it called sys.exit({error.code!r})"))
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=copy_context().run, args=(work,), daemon=True)
    thread.start()
    thread.join(seconds)
    if errors:
        raise errors[0]
    if not results:
        raise TimeoutError
    return results[0]


def awaited_within(seconds: float, call: Callable[[], Any]) -> Any:
    """The same for a function that may be async. That runs on the caller's loop, which its clients may be bound to."""

    def work() -> Any:
        if not hasattr(returned := call(), "__await__"):
            return returned
        import asyncio

        async def bounded() -> Any:
            callers_loop.set(None)  # a blocking call in here would wait for the loop that it holds up
            return await asyncio.wait_for(returned, seconds)

        if (loop := callers_loop.get()) is None or not loop.is_running():
            return asyncio.run(bounded())
        return asyncio.run_coroutine_threadsafe(bounded(), loop).result(seconds)

    return within(seconds, work)
