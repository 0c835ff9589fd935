"""The tools of an MCP server that the task names. The model states what it expects of each call."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from perdure.actions.tool_definition import schema_of
from perdure.authority.policy import Need
from perdure.checks import references
from perdure.errors import BadInput
from perdure.loop import variables
from perdure.loop.base import Proposal, Run
from perdure.loop.options import McpServer
from perdure.loop.tools.base import Call, Expect, Invocation, ToolSpec, checks_in
from perdure.system import extras, secrets, values
from perdure.system.text import one_line, suggest

with extras.needing("mcp"):
    import mcp
    from mcp.client.oauth import BearerAuth

    from perdure.loop.async_thread import AsyncThread

_MOST_TOOLS = 200


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return one_line(str(error) or type(error).__name__, 200)


class Connection:
    def __init__(self, server: McpServer, run: Run) -> None:
        self._server = server
        env = {
            name: variables.credential(name, one) if references.is_env(one) else one for name, one in server.env.items()
        }
        token = variables.credential("token", server.token) if server.token else None
        self._known = [
            *(env[name] for name, one in server.env.items() if references.is_env(one)),
            *filter(None, [token]),
        ]
        target: Any = server.url
        if server.command is not None:
            program, *arguments = (
                ["/bin/sh", "-c", server.command] if isinstance(server.command, str) else server.command
            )
            env |= {"PERDURE_ROLE": "agent"}
            target = mcp.StdioServerParameters(
                command=program, args=arguments, env=env, cwd=os.fspath(run.ctx.workspace)
            )
        self._portal = AsyncThread()
        try:
            # No cache: a look through it could show the world as it was.
            client = mcp.Client(
                target, read_timeout_seconds=server.timeout, cache=None, auth=BearerAuth(token) if token else None
            )
            self._client = self._portal.enter(client)
            listed = self._portal.call(self._list)
        except Exception as error:
            self.close()
            raise BadInput(f"the MCP server {server.name} did not answer: {_cause(error)}") from None
        names = [one.name for one in listed]
        if unknown := next((name for name in server.read_only if name not in names), None):
            self.close()
            raise BadInput(f"the MCP server {server.name} has no tool `{unknown}`; {suggest(unknown, names)}")
        self.tools = [self._spec(one) for one in listed]

    async def _list(self) -> list[Any]:
        page = await self._client.list_tools()
        listed = list(page.tools)
        while page.next_cursor and page.tools and len(listed) < _MOST_TOOLS:
            page = await self._client.list_tools(cursor=page.next_cursor)
            listed += page.tools
        return listed

    def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        result = self._portal.call(self._client.call_tool, name, arguments)
        text = secrets.mask("\n".join(getattr(part, "text", f"({part.type})") for part in result.content), self._known)
        if result.is_error:
            raise RuntimeError(text)
        return text if result.structured_content is None else secrets.mask_value(result.structured_content, self._known)

    def _spec(self, tool: Any) -> ToolSpec:
        name = re.sub(r"[^\w-]", "_", f"{self._server.name}_{tool.name}")[:64]
        read_only = tool.name in self._server.read_only
        shape = {"type": "object", "properties": {}} | tool.input_schema
        expects = "perdure_expect" if "expect" in shape["properties"] else "expect"
        if not read_only:
            shape["properties"] = shape["properties"] | {expects: schema_of(Expect)}

        def plan(call: Call, given: dict[str, Any]) -> Proposal:
            arguments = {key: value for key, value in given.items() if key != expects}
            intent = f"{name} {values.as_text(arguments)}"

            def look() -> str:
                try:
                    return values.as_text(self._call(tool.name, arguments))
                except Exception as error:
                    raise BadInput(_cause(error)) from None

            if read_only:
                return call.look(name, intent, look, needs=[Need(name)])
            attempt = Invocation(name, arguments, lambda: self._call(tool.name, arguments))
            return call.action(name, intent, attempt, checks_in(given.get(expects)), needs=[Need(name)], risky=True)

        return ToolSpec(name, (tool.description or tool.name)[:2000], shape, plan)

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._portal.close()
