"""The calls that make actions, as a caller spells them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from perdure.actions import decisions, lifecycle, request, tools, views
from perdure.actions.tools import Runnable, Tool
from perdure.authority.context import Context
from perdure.records import Action, Blocked, Refuted, Unknown
from perdure.system import clock


def act(
    ctx: Context,
    intent: str,
    run: Runnable | Tool | None,
    *,
    expect: request.Expect,
    undo: Runnable | Tool | None = None,
    timeout: clock.Duration | None = None,
    **options: Any,
) -> Action:
    undoing = tools.tool_for(undo)
    action = lifecycle.act(ctx, request.build(ctx, intent, tools.tool_for(run, timeout), expect, **options))
    if undoing and action.status == "refuted":
        decisions.undo(ctx, action, undoing)
        return replace(action, undone=decisions.is_undone(ctx, action))
    return action


def current() -> Action | None:
    if attempt := tools.attempting.get():
        ctx, row, key = attempt
        return views.public(ctx, row, key=key)
    return None


def value_or_raise(action: Action, tool: Tool) -> Any:
    """What a wrapped function's caller gets: its own return value, unless the verdict went against it."""
    if action.status in ("verified", "unchecked"):
        return tool.outcome.value if tool.outcome else action.result
    failure = {"refuted": Refuted, "blocked": Blocked}.get(action.status, Unknown)
    raise failure(action) from (tool.outcome.exception if tool.outcome else None)


def intend(ctx: Context, intent: str, *, expect: request.Expect, deadline: clock.Duration, **options: Any) -> Action:
    return act(ctx, intent, None, expect=expect, deadline=clock.seconds(deadline, "deadline"), **options)
