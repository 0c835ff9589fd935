"""The browser's tools over MCP."""

from typing import Any

from mcp import types

from perdure import Agent
from perdure.actions.tool_definition import Signature
from perdure.browser.tools import TOOLS, Browser
from perdure.integrations.mcp.agent_tools import Tool, build_tool
from perdure.integrations.mcp.results import Browsed
from perdure.system import ids


def tools_of(browser: Browser) -> list[Tool]:
    return [_tool(browser, name, verb) for name, verb in TOOLS.items()]


def _tool(browser: Browser, name: str, verb: str) -> Tool:
    def call(agent: Agent, /, **arguments: Any) -> Browsed:
        text, action, original = browser.call(agent._ctx, name, arguments)
        original = original and ids.short(original)
        if action is None:
            return Browsed(text=text, duplicate_of=original)
        short = ids.short(action.id)
        return Browsed(
            text=f"{action.message} ({short})\n{text}", action=short, status=action.status, duplicate_of=original
        )

    hints = types.ToolAnnotations(
        read_only_hint=verb in ("observe", "wait"),
        destructive_hint=verb == "submit",
        idempotent_hint=verb != "click",
        open_world_hint=True,
    )
    return build_tool(name, f"Browser: {verb}", Signature.of(getattr(Browser, verb)), call, hints)
