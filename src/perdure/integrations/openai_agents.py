"""perdure for the OpenAI Agents SDK: a session, verified tools and the memory tools."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
import json
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from itertools import product
from typing import Any, Unpack

from perdure import Action, Agent, BadInput, Blocked, Entry
from perdure.actions import aio
from perdure.actions.functions import require_no_generator
from perdure.actions.request import Expect
from perdure.actions.tool_definition import PerCall, ToolOptions, is_marked, marked
from perdure.integrations import approvals, frameworks, model_text
from perdure.integrations.approvals import Asked, Request
from perdure.integrations.frameworks import Verified
from perdure.system import limits, values
from perdure.system.clock import Duration
from perdure.system.extras import needing
from perdure.system.text import one_line
from perdure.toolsets.calls import Call
from perdure.toolsets.functions import Functions, Member, PlanSource, by_name
from perdure.toolsets.open_calls import run_of

with needing("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, SessionSettings, TResponseInputItem, function_tool
    from agents.memory.session_settings import coerce_session_settings
    from agents.tool_context import ToolContext

__all__ = ["Session", "derived", "memory_tools", "verified"]

Wrapper = RunContextWrapper[Any] | None
_calling: ContextVar[ToolContext[Any]] = ContextVar("perdure_calling")
_asking: ContextVar[list[Request] | None] = ContextVar(
    "perdure_asking", default=None
)  # set while no call is to be made
_pausing: set[str] = set()  # the names of the tools that have `pause`


class Session:
    """A conversation's items, kept in the agent's scope and erased with it.

    The store gets them with credentials masked. This object hands back those that it was given as they were.
    """

    def __init__(
        self, agent: Agent, session_id: str, *, session_settings: SessionSettings | dict[str, Any] | None = None
    ) -> None:
        if not isinstance(agent, Agent):
            raise BadInput(f"a session takes an agent from `perdure.open` and then its id, not {agent!r:.80}")
        try:
            self.session_settings = None if session_settings is None else coerce_session_settings(session_settings)
        except (TypeError, ValueError) as error:
            raise BadInput(f"`session_settings`: {one_line(str(error), 300)}") from None
        self.agent, self.session_id = agent, session_id
        self._items = agent.conversation(session_id)
        self._unmasked: dict[str, TResponseInputItem] = {}  # by entry

    def _add(self, items: list[TResponseInputItem]) -> None:
        for entry, item in zip(self._items.extend(items), items, strict=True):
            if entry.message != (given := values.plain(item, "the item")):
                self._unmasked[entry.id] = copy.deepcopy(given)

    def _as_given(self, entry: Entry) -> Any:
        return copy.deepcopy(self._unmasked[entry.id]) if entry.id in self._unmasked else entry.message

    # The SDK passes the run's context only if all four methods take it.

    async def get_items(self, limit: int | None = None, *, wrapper: Wrapper = None) -> list[TResponseInputItem]:
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        entries = await asyncio.to_thread(self._items.entries, last=None if limit is None or limit < 0 else limit)
        return [*map(self._as_given, entries)]

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        await asyncio.to_thread(self._add, items)
        if wrapper is not None and any(item.get("type") == "function_call_output" for item in items):
            await asyncio.to_thread(run_of(wrapper.usage).kept)
            await self._note_rejections(items, wrapper)

    async def _note_rejections(self, items: list[TResponseInputItem], wrapper: RunContextWrapper[Any]) -> None:
        """A call that was rejected never reaches its tool, and would go on waiting for the operator."""
        call_ids = [str(item.get("call_id")) for item in items if item.get("type") == "function_call_output"]
        for name, call_id in product([*_pausing], call_ids):
            if wrapper.is_tool_approved(name, call_id) is False:
                await asyncio.to_thread(Asked(self.agent._ctx, name, call_id).deny_last)

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        entry = await asyncio.to_thread(self._items.pop)
        return self._unmasked.pop(entry.id, entry.message) if entry else None

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        await asyncio.to_thread(self._items.clear)
        self._unmasked.clear()


AgentSource = Session | Agent | Callable[[ToolContext[Any]], Session | Agent]


def _agent_and_thread(given: AgentSource, ctx: ToolContext[Any]) -> tuple[Agent, str | None]:
    one = given(ctx) if callable(given) else given
    return (one.agent, one.session_id) if isinstance(one, Session) else (one, None)


def _require_session(how: Verified, has_session: bool) -> None:
    if not (has_session or how.has_key):
        raise BadInput(
            "only a session tells a resumed call from a new one: give `verified` the run's perdure `Session`, or `key=`"
        )


def verified(
    session: AgentSource,
    *,
    expect: PerCall[Expect] = (),
    key: PerCall[str | None] = None,
    intent: PerCall[str | None] = None,
    pause: bool = False,
    **options: Unpack[ToolOptions],
) -> Callable[[FunctionTool | Callable[..., Any]], FunctionTool]:
    """Decorate a `@function_tool`, or a function, so that each call is an action that a resumed run does not repeat.

    `session` is the one that the runner is given, or a function from the tool's context to it. With `key`, an agent
    will do. With `pause`, a call that needs approval is among the run's `interruptions`.
    """
    how = Verified(expect=expect, key=key, intent=intent, pause=pause, **options)
    _require_source(session, how)
    return lambda target: _decorated(session, how, _as_tool(target))


def derived(
    session: AgentSource,
    tools: Iterable[Any],
    *,
    name: str | None = None,
    plan: PlanSource = None,
    in_flight: Duration = limits.IN_FLIGHT_SECONDS,
    pause: bool = False,
) -> list[Any]:
    """A whole toolset, with each write checked by the reads in it. A tool that is `verified` keeps its own checks.

    One that is not made from a function, such as a hosted tool, is left as it is.
    """
    _require_source(session, how := Verified(in_flight=in_flight, pause=pause))
    named = by_name(tools, lambda one: getattr(one, "name", None))
    named = {label: _as_tool(one) if inspect.isroutine(one) else one for label, one in named.items()}
    own = {label: one for label, one in named.items() if _function_of(one) and not is_marked(one)}
    toolset = Functions({label: Member(_function_of(one)) for label, one in own.items()}, name, plan)
    if isinstance(session, Session):
        toolset.offer(session.agent._ctx)
    return [
        _decorated(session, how, one, toolset) if label in own and toolset.needs_wrapping(label) else one
        for label, one in named.items()
    ]


def _require_source(session: AgentSource, how: Verified) -> None:
    if not isinstance(session, Session):
        frameworks.require_agent(session)
        _require_session(how, callable(session))


def _as_tool(target: FunctionTool | Callable[..., Any]) -> FunctionTool:
    return target if isinstance(target, FunctionTool) else function_tool(target)


def _function_of(tool: Any) -> Any:
    return function if inspect.isroutine(function := getattr(tool, "__wrapped__", None)) else None


def _decorated(
    session: AgentSource, how: Verified, target: FunctionTool, toolset: Functions | None = None
) -> FunctionTool:
    tool = copy.copy(target)
    # The function itself is wrapped, since the SDK turns its exceptions into what looks like a result.
    if (function := _function_of(tool)) is None:
        raise BadInput(f"`verified` needs a tool made from a function, and {tool.name} is not one")
    require_no_generator(function)
    if tool.output_json_schema is not None:
        raise BadInput(f"{tool.name} has an output schema, which leaves no way to tell the model of a failure")
    checked = _wrap(session, how, function, tool.name, toolset)
    inner = function_tool(checked, name_override=tool.name, strict_mode=tool.strict_json_schema)

    async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
        _require_session(how, _agent_and_thread(session, ctx)[1] is not None)  # here, it stops the run
        token = _calling.set(ctx)
        try:
            return await inner.on_invoke_tool(ctx, arguments)
        finally:
            _calling.reset(token)

    async def needs_approval(wrapper: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        text, requests = json.dumps(arguments), list[Request]()
        token = _asking.set(requests)
        try:  # by way of the SDK, so that the arguments are those that the call itself will have
            await invoke(
                ToolContext.from_agent_context(wrapper, call_id, tool_name=tool.name, tool_arguments=text), text
            )
        finally:
            _asking.reset(token)
        own = (
            target.needs_approval(wrapper, arguments, call_id)
            if callable(target.needs_approval)
            else target.needs_approval
        )
        return bool(await own if inspect.isawaitable(own) else own) or bool(requests)

    tool.on_invoke_tool = invoke
    if how.pause:
        tool.needs_approval = needs_approval
        _pausing.add(tool.name)
    return marked(tool)


def _wrap(
    session: AgentSource, how: Verified, function: Callable[..., Any], name: str, toolset: Functions | None
) -> Callable[..., Any]:
    @functools.wraps(function)
    async def checked(*args: Any, **kwargs: Any) -> Any:
        ctx = _calling.get()
        agent, thread = _agent_and_thread(session, ctx)
        bound = inspect.signature(function).bind(*args, **kwargs).arguments
        arguments = {label: value for label, value in bound.items() if value is not ctx}
        derives = toolset.derives(agent._ctx, {"": ctx}) if toolset else None
        # Of all that a tool and a session are both shown, only the usage is one object for the whole run.
        call = Call(agent._ctx, how, name, arguments, run_of(ctx.usage), thread, derives=derives)
        asked = Asked(agent._ctx, name, ctx.tool_call_id)

        def ask(requests: list[Request]) -> None:
            if request := approvals.open_request(call.ctx, call.ask()):
                asked.add(request)
                requests.append(request)

        def is_approved() -> bool:
            request = (
                how.pause
                and ctx.is_tool_approved(name, ctx.tool_call_id)
                and approvals.open_request(call.ctx, call.action)
            )
            return bool(request and asked.approve(request))

        try:
            if (requests := _asking.get()) is not None:
                return await aio.in_thread(lambda: ask(requests))
            try:
                return (await call.amake(lambda: function(*args, **kwargs))).for_model
            except Blocked:
                if not await asyncio.to_thread(is_approved):
                    raise
            return (await call.amake(lambda: function(*args, **kwargs))).for_model
        except model_text.FAILURES as error:
            return _failed(error, call.action)

    return checked


def _failed(error: Any, made: Action | None = None) -> str:
    """A function's output has no field that marks a failure."""
    return f"Error. {model_text.failure(error, made)}"


def memory_tools(agent: AgentSource) -> list[FunctionTool]:
    """`remember` and `recall`, for a model."""
    if not isinstance(agent, Session):
        frameworks.require_agent(agent)

    def told(function: Callable[..., str], ctx: ToolContext[Any], *arguments: Any) -> str:
        try:
            return function(_agent_and_thread(agent, ctx)[0], *arguments)
        except BadInput as error:
            return _failed(error)

    @function_tool(description_override=frameworks.REMEMBER)
    def remember(ctx: ToolContext[Any], text: str, key: str | None = None, quote: str | None = None) -> str:
        return told(frameworks.remember, ctx, text, key, quote)

    @function_tool(description_override=frameworks.RECALL)
    def recall(ctx: ToolContext[Any], query: str) -> str:
        return told(frameworks.recall, ctx, query)

    return [marked(remember), marked(recall)]
