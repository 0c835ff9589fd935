"""The calls that make actions, as a caller spells them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from perdure.actions import decisions, lifecycle, request, tools, views
from perdure.actions.commands import Command
from perdure.actions.functions import Function
from perdure.actions.tools import Runnable, Steps, Tool
from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.records import Action
from perdure.store.tables.actions import Derived
from perdure.structs import replace
from perdure.system import clock


def tool_for(run: Runnable | Tool | None, timeout: clock.Duration | None = None) -> Tool | None:
    if run is None or isinstance(run, Tool):
        return run
    if callable(run):
        if timeout is not None:
            raise BadInput("`timeout` bounds a command; Python cannot stop a function from outside")
        return Function(run)
    if not isinstance(run, str | list | tuple):
        raise BadInput(
            f"`run` must be a function or a command, not {type(run).__name__}; pass `publish`, not `publish()`"
        )
    return Command(run, timeout=timeout)


def steps(
    ctx: Context,
    intent: str,
    run: Runnable | Tool | None,
    *,
    expect: request.Expect,
    undo: Runnable | Tool | None = None,
    key: str | None = None,
    timeout: clock.Duration | None = None,
    stop: Callable[[], bool] = bool,
    recover: request.Recover | None = None,
    derived: Derived | None = None,
    **options: Unpack[request.Options],
) -> Steps[Action]:
    undoing = tool_for(undo)
    tool = tool_for(run, timeout)
    asked = request.build(ctx, intent, tool, expect, key=key, stop=stop, recover=recover, derived=derived, **options)
    action = yield from lifecycle.steps(ctx, asked)
    if undoing and action.status == "refuted":
        yield from decisions.steps_of_undo_refuted(ctx, action, undoing)
        return replace(action, undone=decisions.is_undone(ctx, action))
    return action


act = tools.made_blocking(steps)


def current() -> Action | None:
    if attempt := tools.attempting.get():
        ctx, row, key = attempt
        return views.public(ctx, row, key=key)
    return None


def undo(ctx: Context, action: str | Action, run: Runnable | Tool) -> Action:
    ctx.require_operator("undo")
    return decisions.undo(ctx, action, tool_for(run))
