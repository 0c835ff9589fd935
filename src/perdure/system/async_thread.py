"""An event loop in a thread of its own, so that blocking code can use async clients from any caller."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from anyio.from_thread import start_blocking_portal

T = TypeVar("T")


class AsyncThread:
    def __init__(self) -> None:
        self._open = contextlib.ExitStack()
        self._portal = self._open.enter_context(start_blocking_portal())

    def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        pending = self._portal.start_task_soon(function, *arguments)
        try:
            return pending.result()
        finally:
            pending.cancel()  # after an interruption here, nothing goes on there

    def start(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> None:
        self._portal.start_task_soon(function, *arguments)

    def enter(self, manager: contextlib.AbstractAsyncContextManager[T]) -> T:
        return self._open.enter_context(self._portal.wrap_async_context_manager(manager))

    def close(self) -> None:
        self._open.close()
