"""perdure for LangGraph: verified tools, the memory tools, and a store whose items are unverified memories."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar, Unpack

from perdure import Agent, BadInput
from perdure.actions import results
from perdure.actions.functions import require_no_generator
from perdure.actions.request import Expect
from perdure.actions.tool_definition import PerCall, ToolOptions, marked
from perdure.integrations import frameworks
from perdure.integrations.frameworks import Verified, failures_as
from perdure.system import limits
from perdure.system.clock import Duration
from perdure.system.extras import needing
from perdure.toolsets.calls import Call, Reply
from perdure.toolsets.functions import Functions, Member, PlanSource, by_name
from perdure.toolsets.open_calls import Run, run_of

with needing("langgraph"):
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langgraph.errors import GraphBubbleUp
    from langgraph.runtime import Runtime, get_runtime
    from langgraph.store.base import BaseStore, Op, Result
    from langgraph.types import Command

    from perdure.integrations import langgraph_interrupts, langgraph_items

__all__ = ["Store", "derived", "memory_tools", "verified"]

T = TypeVar("T", bound="BaseTool | Callable[..., Any]")
AgentSource = Agent | Callable[[Runtime[Any]], Agent]


def verified(
    agent: AgentSource,
    *,
    expect: PerCall[Expect] = (),
    key: PerCall[str | None] = None,
    intent: PerCall[str | None] = None,
    pause: bool = False,
    **options: Unpack[ToolOptions],
) -> Callable[[T], T]:
    """Decorate a `@tool`, or a function that a node calls, so that each call is an action that no replay repeats.

    A tool's failure is an error message for the model. A function's is `Refuted`, `Unknown` or `Blocked`.
    With `pause`, a call that needs approval is an `interrupt`, which `Command(resume=True)` approves.
    """
    frameworks.require_agent(agent)
    how = Verified(expect=expect, key=key, intent=intent, pause=pause, **options)

    return lambda target: _decorated(agent, how, target)


def _decorated(agent: AgentSource, how: Verified, target: Any, toolset: Functions | None = None) -> Any:
    if isinstance(target, StructuredTool):
        functions = {name: getattr(target, name) for name in ("func", "coroutine")}
        wrapped = {name: _wrap(agent, how, one, target, toolset) for name, one in functions.items() if one}
        return target.model_copy(update={**wrapped, "handle_tool_error": True})
    if not inspect.isroutine(target):
        raise BadInput(f"`verified` takes a function, or a tool that `@tool` made, not {type(target).__name__}")
    return _wrap(agent, how, target, None)


def derived(
    agent: AgentSource,
    tools: Iterable[BaseTool | Callable[..., Any]],
    *,
    name: str | None = None,
    plan: PlanSource = None,
    in_flight: Duration = limits.IN_FLIGHT_SECONDS,
    pause: bool = False,
) -> list[BaseTool]:
    """A whole toolset, with each write checked by the reads in it. A tool that is `verified` keeps its own checks."""
    frameworks.require_agent(agent)
    named = {label: _structured(one) for label, one in by_name(tools, lambda one: getattr(one, "name", None)).items()}
    toolset, how = (
        Functions({label: _member(one) for label, one in named.items()}, name, plan),
        Verified(in_flight=in_flight, pause=pause),
    )
    if isinstance(agent, Agent):
        toolset.offer(agent._ctx)
    return [
        _decorated(agent, how, one, toolset) if toolset.needs_wrapping(label) else one for label, one in named.items()
    ]


def _structured(tool: Any) -> StructuredTool:
    if isinstance(tool, StructuredTool):
        return tool
    if not isinstance(tool, BaseTool):
        return StructuredTool.from_function(**{"coroutine" if inspect.iscoroutinefunction(tool) else "func": tool})

    def call(**arguments: Any) -> Any:
        return tool.invoke(arguments)

    call.__module__ = type(tool).__module__
    schema = tool.tool_call_schema
    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=schema, func=call, metadata=tool.metadata
    )


def _member(tool: StructuredTool) -> Member:
    function: Any = tool.func or tool.coroutine
    shape: Any = tool.tool_call_schema
    schema = None if tool.args.keys() <= inspect.signature(function).parameters.keys() else shape
    schema = schema if schema is None or isinstance(schema, dict) else schema.model_json_schema()
    return Member(function, tool.args, schema, (tool.metadata or {}).get("readOnlyHint"))


def _runtime() -> Runtime[Any] | None:
    try:
        return get_runtime()
    except (RuntimeError, KeyError):  # outside a graph
        return None


def _current_agent(agent: AgentSource) -> Agent:
    runtime = _runtime()
    if callable(agent) and runtime is None:
        raise BadInput("the agent is chosen from a graph's runtime, and no graph is running")
    return frameworks.agent_for(agent, runtime)


def _arguments_by_name(
    function: Callable[..., Any], tool: BaseTool | None, args: Any, kwargs: dict[str, Any]
) -> dict[str, Any]:
    if tool:  # what the graph injects is not part of the model's call
        given = dict(zip(tool.args, args, strict=False)) | kwargs  # input that is plain text comes by position
        return {name: given[name] for name in tool.args if name in given}
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _make(call: Call, how: Verified, function: Callable[[], Any]) -> Reply:
    info = runtime.execution_info if how.pause and (runtime := _runtime()) else None
    return langgraph_interrupts.of(call, info).make(call, function) if info else call.make(function)


async def _amake(call: Call, how: Verified, function: Callable[[], Any]) -> Reply:
    info = runtime.execution_info if how.pause and (runtime := _runtime()) else None
    return await (langgraph_interrupts.of(call, info).amake(call, function) if info else call.amake(function))


def _wrap(
    agent: AgentSource,
    how: Verified,
    function: Callable[..., Any],
    tool: StructuredTool | None,
    toolset: Functions | None = None,
) -> Any:
    require_no_generator(function)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        info = runtime.execution_info if (runtime := _runtime()) else None
        run = run_of(info, info.checkpoint_id, info.task_id) if info else Run()
        thread = None if info is None or info.thread_id is None else str(info.thread_id)
        name, arguments = tool.name if tool else function.__name__, _arguments_by_name(function, tool, args, kwargs)
        ctx = _current_agent(agent)._ctx
        derives = (
            toolset.derives(ctx, {label: kwargs[label] for label in kwargs.keys() - arguments}) if toolset else None
        )
        return Call(ctx, how, name, arguments, run, thread, (GraphBubbleUp,), derives)

    def answer(reply: Reply) -> Any:
        if tool is None:
            return results.typed(reply.action, function, how.recover) if reply.is_stored else reply.value
        if tool.response_format == "content_and_artifact":
            content, artifact = (reply.note, None) if reply.note else reply.value
            return replace(reply, value=content).for_model, artifact
        if isinstance(reply.value, Command):  # as text, it would not be applied
            return reply.value
        return reply.for_model

    @functools.wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            with failures_as(ToolException, call) if tool else nullcontext():
                return answer(_make(call, how, lambda: function(*args, **kwargs)))
        finally:
            call.run.kept()  # from here on, a replay finds the action by its task

    @functools.wraps(function)
    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            with failures_as(ToolException, call) if tool else nullcontext():
                return answer(await _amake(call, how, lambda: function(*args, **kwargs)))
        finally:
            await call.run.akept()

    is_async = inspect.iscoroutinefunction(function) or (tool and function is tool.coroutine)
    return marked(awaitable if is_async else blocking)


def memory_tools(agent: AgentSource) -> list[BaseTool]:
    """`remember` and `recall`, for a model."""
    frameworks.require_agent(agent)

    def remember(text: str, key: str | None = None, quote: str | None = None) -> str:
        mine = _current_agent(agent)
        with failures_as(ToolException):
            # Recall shows an item's key, and a note under that key would take the item out of the store.
            if key and key.startswith(f"{langgraph_items.ROOT}/"):
                raise BadInput(f"keys that start with {langgraph_items.ROOT}/ are the application's; give another")
            return frameworks.remember(mine, text, key, quote)

    def recall(query: str) -> str:
        mine = _current_agent(agent)
        with failures_as(ToolException):
            return frameworks.recall(mine, query)

    return [
        StructuredTool.from_function(marked(remember), description=frameworks.REMEMBER, handle_tool_error=True),
        StructuredTool.from_function(marked(recall), description=frameworks.RECALL, handle_tool_error=True),
    ]


class Store(BaseStore):
    """`agent` may be a function from the graph's `Runtime` to an agent, which then works only inside a graph."""

    def __init__(self, agent: AgentSource) -> None:
        frameworks.require_agent(agent)
        self._agent = agent

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        agent = self._agent(get_runtime()) if callable(self._agent) else self._agent
        return langgraph_items.batch(agent._ctx, list(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))
