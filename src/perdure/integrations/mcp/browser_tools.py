"""The browser's tools over MCP."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import Field

from perdure import Agent
from perdure.browser.tools import TOOLS, Browser
from perdure.integrations.mcp.tool import Result, Tool, tool
from perdure.system import ids


class Browsed(Result):
    text: str
    action: str | None = Field(default=None, description="After a submit, the id of the form's action.")
    status: str | None = Field(default=None, description="That action's: verified, unknown, refuted or blocked.")

    def as_text(self) -> str:
        return self.text


def tools_of(browser: Browser) -> list[Tool]:
    return [
        tool(
            f"Browser: {verb}",
            read_only=verb in ("observe", "wait"),
            idempotent=verb != "click",
            destructive=verb == "submit",
            open_world=True,
        )(_function(browser, name))
        for name, verb in TOOLS.items()
    ]


def _function(browser: Browser, name: str) -> Callable[..., Browsed]:
    def function(agent: Agent, /, **arguments: Any) -> Browsed:
        text, action = browser.call(agent._ctx, name, arguments)
        if action is None:
            return Browsed(text=text)
        short = ids.short(action.id)
        return Browsed(text=f"{action.message} ({short})\n{text}", action=short, status=action.status)

    method = getattr(Browser, TOOLS[name])
    hints = get_type_hints(method, include_extras=True)
    function.__name__, function.__doc__ = name, method.__doc__
    function.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
    function.__annotations__ = {part: _described(hint) for part, hint in hints.items()} | {"return": Browsed}
    return function


def _described(hint: Any) -> Any:
    return Annotated[parts[0], Field(description=parts[1])] if (parts := get_args(hint)) else hint
