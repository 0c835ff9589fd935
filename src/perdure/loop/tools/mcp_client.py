"""The tools of an MCP server that the task names. A call has the checks that the model states, or else derived ones."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from perdure.actions.results import as_seen
from perdure.actions.tool_definition import schema_of
from perdure.authority.policy import Need
from perdure.checks import tools as tool_checks
from perdure.checks.mcp_servers import McpServer, marked_read_only, value_of_a_read
from perdure.errors import BadInput, NotAttempted
from perdure.loop.base import Proposal, Run
from perdure.loop.tools.base import Call, Expect, Invocation, ToolSpec, checks_in
from perdure.mcp_client import replies
from perdure.mcp_client.link import Message
from perdure.mcp_client.session import Session, Silent, opened
from perdure.system import secrets, values
from perdure.system.text import one_line, suggest
from perdure.toolsets.pairing import ToolInfo
from perdure.toolsets.toolset import Toolset

_NAME_CHARS = 64


class Connection:
    def __init__(self, server: McpServer, run: Run, taken: Collection[str]) -> None:
        """`taken` are the names of the run's other tools."""
        self._server, self._run, self._known = server, run, list[str]()
        address = server.address(run.ctx.workspace, self._known)
        try:
            self._session = opened(address, server.timeout, self._require_its_reads)
        except Silent as error:
            raise BadInput(f"the MCP server {server.name} did not answer: {error.reason}") from None
        listed = self._session.tools()
        self._names = self._names_for([one["name"] for one in listed], taken)
        self._toolset = Toolset(server.name, "mcp", [*map(self._info, listed)])
        self.tools = [*map(self._spec, listed)]
        tool_checks.offer(run.ctx.store.folder, run.ctx.agent.name, run.ctx.scope, server.name, self._read)

    def _require_its_reads(self, session: Session) -> None:
        names = [one["name"] for one in session.tools()]
        if unknown := next((name for name in self._server.read_only if name not in names), None):
            raise BadInput(f"the MCP server {self._server.name} has no tool `{unknown}`; {suggest(unknown, names)}")

    def _plain(self, tool: str) -> str:
        return re.sub(r"[^\w-]", "_", f"{self._server.name}_{tool}")[:_NAME_CHARS]

    def _names_for(self, tools: list[str], taken: Collection[str]) -> dict[str, str]:
        """Of those that would share a name, one that needed no respelling keeps it."""
        uses, names = Counter(map(self._plain, tools)), {}
        for tool in tools:
            plain = self._plain(tool)
            keeps_it = plain not in taken and (uses[plain] == 1 or plain == f"{self._server.name}_{tool}")
            mark = values.digest([self._server.name, tool])[:8]
            names[tool] = plain if keeps_it else f"{plain[: _NAME_CHARS - len(mark) - 1]}_{mark}"
        return names

    def _needs(self, tool: str) -> list[Need]:
        """A rule that denies or asks still holds for a tool that has had to give up its plain name."""
        return [*map(Need, dict.fromkeys([self._names[tool], self._plain(tool)]))]

    def _info(self, tool: Message) -> ToolInfo:
        """No check calls a tool that the policy keeps from the model."""
        name = tool["name"]
        is_barred = self._run.policy.judge_all(self._needs(name), self._run.ctx.ground).verdict != "allow"
        read_only = False if is_barred else name in self._server.read_only or marked_read_only(tool)
        return ToolInfo(name, _schema(tool), read_only)

    def _read(self, name: str, arguments: dict[str, Any], seconds: float) -> Any:
        if name not in self._toolset.reads:
            raise BadInput(f"`{name:.80}` may write, so no check calls it")
        return secrets.without_known(value_of_a_read(self._session.call(name, arguments, seconds=seconds)), self._known)

    def _call(self, name: str, arguments: dict[str, Any], *, writes: bool = True) -> Any:
        try:
            answer = self._session.call(name, arguments, must_stop=writes)
            value = replies.value_of(answer)
        except Silent as error:
            raise error if error.sent else NotAttempted(str(error)) from None
        except replies.Failed as error:
            raise RuntimeError(secrets.mask(str(error), self._known)) from None
        structured = answer["result"].get("structuredContent")
        return secrets.mask_value(value if structured is None else structured, self._known)

    def _spec(self, tool: Message) -> ToolSpec:
        own, name, needs = tool["name"], self._names[tool["name"]], self._needs(tool["name"])
        read_only = own in self._server.read_only  # a server's own marks do not spare a call its approval
        shape: dict[str, Any] = {"type": "object", "properties": {}} | _schema(tool)
        expects = "perdure_expect" if "expect" in shape["properties"] else "expect"
        if not read_only:
            shape["properties"] = shape["properties"] | {expects: schema_of(Expect)}

        def plan(call: Call, given: dict[str, Any]) -> Proposal:
            arguments = {key: value for key, value in given.items() if key != expects}
            intent = f"{name} {values.as_text(arguments)}"

            def look() -> str:
                try:
                    return values.as_text(self._call(own, arguments, writes=False))
                except Exception as error:
                    raise BadInput(one_line(str(error), 200)) from None

            if read_only:
                return call.look(name, intent, look, needs=[*needs])
            attempt = Invocation(name, arguments, lambda: self._call(own, arguments))
            proposal = call.action(name, intent, attempt, checks_in(given.get(expects)), needs=[*needs], risky=True)
            if (request := proposal.request) and not request.checks and self._toolset.is_write(own):
                made = self._toolset.derive(call.run.ctx, own, arguments)
                request.checks, request.derived, request.recover = made.checks, made.derived | {"keyed": True}, as_seen
            return proposal

        return ToolSpec(name, str(tool.get("description") or own)[:2000], shape, plan)

    def close(self) -> None:
        tool_checks.withdraw(self._read)
        self._session.close()


def _schema(tool: Message) -> dict[str, Any]:
    return schema if isinstance(schema := tool.get("inputSchema"), dict) else {}
