"""What makes an attempt. A tool ends in an Outcome, never in an exception."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from contextlib import closing
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.store.tables.actions import ActionRow
from perdure.structs import Struct
from perdure.system import children

if TYPE_CHECKING:
    from concurrent.futures import Future

P = ParamSpec("P")
T = TypeVar("T")
# Work that gives a future wherever it must wait for one. It may go on in another thread.
Steps = Generator["Future[Any]", None, T]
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
    name = ""  # in a trace, if its function's own would not do
    key = ""  # for services that take an idempotency key

    def describe(self, *, for_approval: bool = False) -> str:
        """What the operator is shown of it."""
        raise NotImplementedError

    def identity(self) -> Any:
        """What an approval is bound to."""
        raise NotImplementedError

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        raise NotImplementedError

    def steps(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Steps[Outcome]:
        """The attempt. A tool that is awaited on an event loop waits here, and so needs no thread."""
        yield from ()
        return self.attempt(ctx, row, stop)

    def finish(self, *, keep_processes: bool) -> bool:
        """Release or end what the attempt left running. True if something was ended."""
        return False


def in_one_step(call: Callable[[], T]) -> Steps[T]:
    yield from ()
    return call()


def made_blocking(function: Callable[P, Steps[T]]) -> Callable[P, T]:
    """The same work, done in the caller's thread."""

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with closing(function(*args, **kwargs)) as steps:
            while True:
                try:
                    next(steps).exception()
                except StopIteration as end:
                    result: T = end.value
                    return result

    return call


def credentials(row: ActionRow) -> list[str]:
    """The values of the environment variables that the action's checks name, which its tool may well print."""
    names = [name for spec in row.checks for name in Check.stored(spec).env_names]
    return [os.environ[name] for name in names if os.environ.get(name)]
