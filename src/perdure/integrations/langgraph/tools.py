"""Tools, and functions that nodes call, as verified actions."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime, get_runtime

from perdure import Agent, BadInput
from perdure.actions.functions import require_no_generator
from perdure.integrations import model_text
from perdure.integrations.frameworks import choosing, notes, runs
from perdure.integrations.frameworks.calls import Call, Reply, Verified
from perdure.integrations.frameworks.runs import Run
from perdure.integrations.langgraph.store import ROOT

T = TypeVar("T", bound="BaseTool | Callable[..., Any]")
Chooser = Agent | Callable[[Runtime[Any]], Agent]


def verified(
    agent: Chooser, *, expect: Any = (), key: Any = None, intent: Any = None, **options: Any
) -> Callable[[T], T]:
    """Decorate a `@tool`, or a function that a node calls, so that each call is an action that no replay repeats.

    A tool's failure is an error message for the model. A function's is `Refuted`, `Unknown` or `Blocked`.
    """
    choosing.require_agent(agent)
    how = Verified(expect=expect, key=key, intent=intent, **options)

    def decorate(target: Any) -> Any:
        if isinstance(target, StructuredTool):
            functions = {name: getattr(target, name) for name in ("func", "coroutine")}
            wrapped = {name: _wrap(agent, how, one, target) for name, one in functions.items() if one}
            return target.model_copy(update={**wrapped, "handle_tool_error": True})
        if not inspect.isroutine(target):
            raise BadInput(f"`verified` takes a function, or a tool that `@tool` made, not {type(target).__name__}")
        return _wrap(agent, how, target, None)

    return decorate


def _runtime() -> Runtime[Any] | None:
    try:
        return get_runtime()
    except (RuntimeError, KeyError):  # outside a graph
        return None


def _chosen(agent: Chooser) -> Agent:
    runtime = _runtime()
    if callable(agent) and runtime is None:
        raise BadInput("the agent is chosen from a graph's runtime, and no graph is running")
    return cast(Agent, choosing.chosen(agent, runtime))


def _named(function: Callable[..., Any], tool: BaseTool | None, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    if tool:  # what the graph injects is not part of the model's call
        given = dict(zip(tool.args, args, strict=False)) | kwargs  # input that is plain text comes by position
        return {name: given[name] for name in tool.args if name in given}
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _wrap(agent: Chooser, how: Verified, function: Callable[..., Any], tool: StructuredTool | None) -> Any:
    require_no_generator(function)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        info = runtime.execution_info if (runtime := _runtime()) else None
        run = runs.run_of(info, info.checkpoint_id, info.task_id) if info else Run()
        thread = None if info is None or info.thread_id is None else str(info.thread_id)
        name, arguments = tool.name if tool else function.__name__, _named(function, tool, args, kwargs)
        return Call(_chosen(agent), how, name, arguments, run, thread, (GraphBubbleUp,))

    def answer(reply: Reply) -> Any:
        if tool is None:
            return reply.value
        if tool.response_format == "content_and_artifact":
            return (reply.note, None) if reply.note else tuple(reply.value)
        return reply.for_model

    told = model_text.FAILURES if tool else ()

    @functools.wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            reply = call.make(lambda: function(*args, **kwargs))
        except told as error:
            raise ToolException(model_text.failure(error)) from error
        call.run.kept()  # from here on, a replay finds the action by its task
        return answer(reply)

    @functools.wraps(function)
    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            reply = await call.amake(lambda: function(*args, **kwargs))
        except told as error:
            raise ToolException(model_text.failure(error)) from error
        await asyncio.to_thread(call.run.kept)
        return answer(reply)

    return awaitable if inspect.iscoroutinefunction(function) or (tool and function is tool.coroutine) else blocking


def _remember(agent: Agent, text: str, key: str | None) -> str:
    """Recall shows an item's key, and a note under that key would take the item out of the store."""
    if key and key.startswith(f"{ROOT}/"):
        raise BadInput(f"keys that start with {ROOT}/ are the application's; give another")
    return notes.remember(agent, text, key)


def memory_tools(agent: Chooser) -> list[BaseTool]:
    """`remember` and `recall`, for a model."""
    choosing.require_agent(agent)

    def told(function: Callable[..., str], *arguments: Any) -> str:
        mine = _chosen(agent)
        try:
            return function(mine, *arguments)
        except BadInput as error:
            raise ToolException(model_text.failure(error)) from error

    def remember(text: str, key: str | None = None) -> str:
        return told(_remember, text, key)

    def recall(query: str) -> str:
        return told(notes.recall, query)

    return [
        StructuredTool.from_function(remember, description=notes.REMEMBER, handle_tool_error=True),
        StructuredTool.from_function(recall, description=model_text.RECALL, handle_tool_error=True),
    ]
