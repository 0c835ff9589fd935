"""What makes an attempt. A tool ends in an Outcome, never in an exception."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from perdure.actions import signatures
from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.errors import BadInput, NotAttempted
from perdure.store.actions import ActionRow
from perdure.structs import Struct
from perdure.system import children
from perdure.system.lazy import LazyModule

if TYPE_CHECKING:
    import inspect
else:  # only a tool that is a function needs it
    inspect = LazyModule("inspect")

Runnable = Callable[[], Any] | children.CommandLine

attempting: ContextVar[tuple[Context, ActionRow, str] | None] = ContextVar("perdure_attempting", default=None)


class Outcome(Struct, kw_only=False):
    ending: str  # returned, failed, or declined if it is certain that nothing happened
    value: Any = None
    error: str | None = None
    exception: Exception | None = None


class Tool:
    outcome: Outcome | None = None  # of the attempt, unmasked, for the caller alone
    is_command = False
    key = ""  # for services that take an idempotency key

    def describe(self, *, for_approval: bool = False) -> str:
        """What the operator is shown of it."""
        raise NotImplementedError

    def identity(self) -> Any:
        """What an approval is bound to."""
        raise NotImplementedError

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        raise NotImplementedError

    def finish(self, *, keep_processes: bool) -> bool:
        """Release or end what the attempt left running. True if something was ended."""
        return False


def require_no_generator(function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput("a tool cannot be a generator: calling one does none of its work")


class Function(Tool):
    def __init__(self, function: Callable[[], Any]) -> None:
        require_no_generator(function)
        self.function = function

    def describe(self, *, for_approval: bool = False) -> str:
        return (signatures.with_captures if for_approval else signatures.call_text)(self.function)

    def identity(self) -> Any:
        return signatures.identity(self.function)

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        token = attempting.set((ctx, row, self.key))
        try:
            return Outcome("returned", self.call())
        except Exception as error:
            text = type(error).__name__
            with contextlib.suppress(Exception):  # its own `__str__` may raise
                text = f"{text}: {error}".removesuffix(": ")
            return Outcome("declined" if isinstance(error, NotAttempted) else "failed", None, text, error)
        finally:
            attempting.reset(token)

    def call(self) -> Any:
        value = self.function()
        if not inspect.iscoroutine(value):
            return value
        import asyncio

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(value)
        value.close()
        raise NotAttempted("an async tool cannot run inside a blocking call; use `await agent.aio.act(...)`")


def credentials(row: ActionRow) -> list[str]:
    """The values of the environment variables that the action's checks name, which its tool may well print."""
    names = [name for spec in row.checks for name in Check.stored(spec).env_names]
    return [os.environ[name] for name in names if os.environ.get(name)]
