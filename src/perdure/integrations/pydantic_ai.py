"""perdure for Pydantic AI: one capability with the briefing, the memory tools and verified tool calls."""

from __future__ import annotations

import asyncio
import copy
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from perdure import Agent, BadInput, Blocked
from perdure.actions.tool_definition import is_marked
from perdure.integrations import approvals, frameworks
from perdure.integrations.approvals import Asked
from perdure.integrations.frameworks import Verified, agent_for, failures_as
from perdure.system import limits, threads
from perdure.system.clock import Duration
from perdure.system.extras import needing
from perdure.toolsets.calls import Call, Derives
from perdure.toolsets.functions import PlanSource, plan_from
from perdure.toolsets.open_calls import Run
from perdure.toolsets.pairing import ToolInfo
from perdure.toolsets.toolset import Toolset

with needing("models"):
    from pydantic_ai import (
        AgentRunResult,
        FunctionToolset,
        RunContext,
        Tool,
        ToolCallPart,
        ToolDefinition,
        ToolReturnPart,
    )
    from pydantic_ai.capabilities import AbstractCapability, WrapToolExecuteHandler
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
    from pydantic_ai.models import ModelRequestContext

__all__ = ["Perdure", "Verified"]

# What Pydantic AI makes up for a conversation that was given no id. A run that starts over gets another.
_UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


@dataclass
class Perdure(AbstractCapability[Any]):
    """`agent` may be a function from the `RunContext` to an agent. `verified` has an entry for each tool to check.

    With `derive`, every other write is checked by the run's own reads; `plan` and `in_flight` are as `Agent.tools`
    takes them. `budget` is the briefing's, in tokens; None leaves the briefing out. With `pause`, any call that needs
    approval is deferred, as one is whose `Verified` has it.
    """

    agent: Agent | Callable[[RunContext[Any]], Agent]
    _: KW_ONLY
    verified: Mapping[str, Verified] = field(default_factory=dict)
    budget: int | None = 2000
    memory_tools: bool = True
    derive: bool = False
    plan: PlanSource = None
    in_flight: Duration = limits.IN_FLIGHT_SECONDS
    pause: bool = False

    def __post_init__(self) -> None:
        frameworks.require_agent(self.agent)
        if not isinstance(self.verified, Mapping) or not all(isinstance(x, Verified) for x in self.verified.values()):
            raise BadInput('`verified` maps the names of tools to their checks, like {"send": Verified(expect=...)}')
        self._may_pause = frameworks.require_flag(self.pause) or any(one.pause for one in self.verified.values())
        self._derived = Verified(in_flight=self.in_flight)
        self._briefing: str | None = None
        self._run = Run()
        self._offered: set[str] = set()
        self._plan, self._toolsets = plan_from(self.plan), dict[tuple[str, ...], Toolset]()

    @classmethod
    def get_serialization_name(cls) -> None:
        """An open agent and functions cannot come from a spec."""

    async def for_run(self, ctx: RunContext[Any]) -> Perdure:
        """One briefing for the whole run, so that a provider's cache of the prompt stays good."""
        own, agent = copy.copy(self), agent_for(self.agent, ctx)
        own.agent, own._run = agent, Run()
        if self.budget is not None:
            about = ctx.prompt if isinstance(ctx.prompt, str) and ctx.prompt.strip() else None
            own._briefing = (await agent.aio.wake(budget=self.budget, about=about and about[:2000])).text
        return own

    def get_instructions(self) -> Callable[[], str | None]:
        # A function, since Pydantic AI puts plain text in the part of the prompt that it expects never to change.
        return lambda: self._briefing

    def get_toolset(self) -> FunctionToolset[Any] | None:
        def remember(ctx: RunContext[Any], text: str, key: str | None = None, quote: str | None = None) -> str:
            with failures_as(ToolFailed):
                return frameworks.remember(agent_for(self.agent, ctx), text, key, quote)

        def recall(ctx: RunContext[Any], query: str) -> str:
            with failures_as(ToolFailed):
                return frameworks.recall(agent_for(self.agent, ctx), query)

        tools = [Tool(remember, description=frameworks.REMEMBER), Tool(recall, description=frameworks.RECALL)]
        return FunctionToolset(tools) if self.memory_tools else None

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        """A misspelt name would leave its tool unchecked. It is only a warning, since tools may come and go."""
        self._offered.update(tool.name for tool in tool_defs)
        for name in self.verified.keys() - self._offered:
            warnings.warn(f"`verified` names the tool {name}, which this run does not have", stacklevel=1)
        return tool_defs

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        how = self.verified.get(call.tool_name)
        derives = self._derives(ctx, call.tool_name) if how is None and self.derive else None
        if how is None and derives is None:
            return await handler(args)
        mine, pauses = agent_for(self.agent, ctx)._ctx, (ApprovalRequired, CallDeferred)
        made = Call(mine, how or self._derived, call.tool_name, args, self._run, _thread(ctx), pauses, derives)
        with failures_as(ToolFailed, made):  # ModelRetry would ask for the call again
            try:
                return (await made.amake(lambda: handler(args))).for_model
            except Blocked:
                is_wanted = self.pause or (how is not None and how.pause)
                if not (is_wanted and await asyncio.to_thread(_approve_or_defer, made, call, ctx.tool_call_approved)):
                    raise
            return (await made.amake(lambda: handler(args))).for_model

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """A call that was denied never reaches `wrap_tool_execute`, and would go on waiting for the operator."""
        for part in request_context.messages[-1].parts if self._may_pause else ():
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                asked = Asked(agent_for(self.agent, ctx)._ctx, part.tool_name, part.tool_call_id)
                await asyncio.to_thread(asked.deny_last)
        return request_context

    def _derives(self, ctx: RunContext[Any], name: str) -> Derives | None:
        """None for a read, and for a tool that is perdure's own or an action already."""
        manager = ctx.tool_manager
        assert manager is not None
        tools = {label: one for label, one in (manager.tools or {}).items() if one.tool_def.kind != "output"}
        for label in ("remember", "recall") if self.memory_tools else ():
            tools.pop(label, None)
        infos = [_info(one.tool_def) for one in tools.values()]
        if (shape := tuple(one.digest for one in infos)) not in self._toolsets:
            made = Toolset((ctx.agent and ctx.agent.name) or "tools", "tools", infos, self._plan)
            if not self._toolsets:  # later, tools may come and go
                made.validate_plan()
            self._toolsets[shape] = made
        toolset = self._toolsets[shape]
        if name not in tools or not toolset.is_write(name) or is_marked(_function_of(tools[name], name)):
            return None

        def read(label: str, arguments: dict[str, Any], seconds: float) -> Any:
            if label not in toolset.reads:
                raise BadInput(f"this run has no read named `{label}`")
            valid, own = tools[label].args_validator.validate_python(arguments), replace(ctx, tool_name=label)
            return threads.awaited_within(seconds, lambda: manager.toolset.call_tool(label, valid, own, tools[label]))

        return Derives(toolset, read)

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        """Pydantic AI stores nothing, so until the caller has the result the run may yet start over."""
        await asyncio.to_thread(self._run.kept)
        return result


def _thread(ctx: RunContext[Any]) -> str | None:
    return None if _UUID7.fullmatch(ctx.conversation_id or "") else ctx.conversation_id


def _approve_or_defer(made: Call, call: ToolCallPart, is_approved: bool) -> bool:
    """False if it is not an approval that the call waits for."""
    if (request := approvals.open_request(made.ctx, made.action)) is None:
        return False
    asked = Asked(made.ctx, call.tool_name, call.tool_call_id)
    if is_approved and asked.approve(request):
        return True
    asked.add(request)
    raise ApprovalRequired(approvals.shown(made.ctx, request))


def _info(tool: ToolDefinition) -> ToolInfo:
    """No check calls a tool that needs approval. One from an MCP server has that server's marks."""
    marks = (tool.metadata or {}).get("annotations") or {}
    read_only = marks.get("readOnlyHint", marks.get("read_only_hint")) if isinstance(marks, dict) else None
    return ToolInfo(tool.name, tool.parameters_json_schema, read_only if tool.kind == "function" else False)


def _function_of(tool: Any, name: str) -> Any:
    source = getattr(tool, "source_toolset", tool.toolset)
    return getattr(source.tools.get(name), "function", None) if isinstance(source, FunctionToolset) else None
