"""What makes an attempt. A tool ends in an Outcome, never in an exception."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.store.tables.actions import ActionRow
from perdure.structs import Struct
from perdure.system import children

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

    def finish(self, *, keep_processes: bool) -> bool:
        """Release or end what the attempt left running. True if something was ended."""
        return False


def credentials(row: ActionRow) -> list[str]:
    """The values of the environment variables that the action's checks name, which its tool may well print."""
    names = [name for spec in row.checks for name in Check.stored(spec).env_names]
    return [os.environ[name] for name in names if os.environ.get(name)]
