"""perdure for LangGraph: verified tools, the memory tools, and a store whose items are unverified memories."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar, Unpack
from urllib.parse import quote, unquote

from perdure import Agent, BadInput, Memory, WrongState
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
    from langgraph.store.base import (
        BaseStore,
        GetOp,
        Item,
        ListNamespacesOp,
        MatchCondition,
        Op,
        PutOp,
        Result,
        SearchItem,
        SearchOp,
        validate_op_namespace,
    )
    from langgraph.types import Command

__all__ = ["Store", "derived", "memory_tools", "verified"]

T = TypeVar("T", bound="BaseTool | Callable[..., Any]")
AgentSource = Agent | Callable[[Runtime[Any]], Agent]
_ROOT = "store"
_TEXT_CHARS = 4_000  # recall also searches the whole value
_RANKED = 1_000
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def verified(
    agent: AgentSource,
    *,
    expect: PerCall[Expect] = (),
    key: PerCall[str | None] = None,
    intent: PerCall[str | None] = None,
    **options: Unpack[ToolOptions],
) -> Callable[[T], T]:
    """Decorate a `@tool`, or a function that a node calls, so that each call is an action that no replay repeats.

    A tool's failure is an error message for the model. A function's is `Refuted`, `Unknown` or `Blocked`.
    """
    frameworks.require_agent(agent)
    how = Verified(expect=expect, key=key, intent=intent, **options)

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
) -> list[BaseTool]:
    """A whole toolset, with each write checked by the reads in it. A tool that is `verified` keeps its own checks."""
    frameworks.require_agent(agent)
    named = {label: _structured(one) for label, one in by_name(tools, lambda one: getattr(one, "name", None)).items()}
    toolset, how = (
        Functions({label: _member(one) for label, one in named.items()}, name, plan),
        Verified(in_flight=in_flight),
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
            with failures_as(ToolException) if tool else nullcontext():
                return answer(call.make(lambda: function(*args, **kwargs)))
        finally:
            call.run.kept()  # from here on, a replay finds the action by its task

    @functools.wraps(function)
    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            with failures_as(ToolException) if tool else nullcontext():
                return answer(await call.amake(lambda: function(*args, **kwargs)))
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
            if key and key.startswith(f"{_ROOT}/"):
                raise BadInput(f"keys that start with {_ROOT}/ are the application's; give another")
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
        agent, ops = self._agent(get_runtime()) if callable(self._agent) else self._agent, list(ops)
        for op in ops:
            validate_op_namespace(op)
        # As in LangGraph's own stores, reads do not see their batch's writes, and the last write to an item wins.
        results = [_read(agent, op) for op in ops]
        for op in {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}.values():
            _write(agent, op)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))


def _key(*parts: str) -> str:
    return "/".join(re.sub(r"[%/\x00-\x1f]", lambda found: quote(found[0], safe=""), part) for part in (_ROOT, *parts))


def _is_item(agent: Agent, memory: Memory) -> bool:
    """Only the scope's own: it could not delete what it merely reads."""
    return (memory.agent, memory.scope) == (agent.name, agent.scope) and isinstance(memory.value, dict)


def _stored(agent: Agent, op: GetOp | PutOp) -> Memory | None:
    memory = agent.get(_key(*op.namespace, op.key))
    return memory if memory and _is_item(agent, memory) else None


def _under(agent: Agent, namespace: tuple[str, ...]) -> list[Memory]:
    return [memory for memory in agent.keyed(_key(*namespace, "")) if _is_item(agent, memory)]


def _fields(memory: Memory) -> dict[str, Any]:
    _, *namespace, key = map(unquote, (memory.key or "").split("/"))
    times = {"created_at": memory.created_at, "updated_at": memory.created_at}
    return {"namespace": tuple(namespace), "key": key, "value": memory.value, **times}


def _read(agent: Agent, op: Op) -> Result:
    if isinstance(op, GetOp):
        return Item(**_fields(memory)) if (memory := _stored(agent, op)) else None
    if isinstance(op, SearchOp):
        return _search(agent, op)
    if isinstance(op, ListNamespacesOp):
        namespaces = {_fields(memory)["namespace"] for memory in _under(agent, ())}
        fitting = (one for one in namespaces if all(_fits(one, condition) for condition in op.match_conditions or ()))
        return sorted({one[: op.max_depth] for one in fitting})[op.offset : op.offset + op.limit]
    return None


def _search(agent: Agent, op: SearchOp) -> list[SearchItem]:
    found = [
        memory
        for memory in _under(agent, op.namespace_prefix)
        if all(_passes(memory.value.get(name), wanted) for name, wanted in (op.filter or {}).items())
    ]
    scores: dict[str, float] = {}
    if found and op.query and op.query.strip():
        scores = {memory.id: 1 / rank for rank, memory in enumerate(agent.recall(op.query, limit=_RANKED), 1)}
        found.sort(key=lambda memory: -scores.get(memory.id, 0))
    page = found[op.offset : op.offset + op.limit]
    return [SearchItem(**_fields(memory), score=scores.get(memory.id)) for memory in page]


def _fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    end = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(want in ("*", label) for want, label in zip(condition.path, end, strict=True))


def _passes(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, list | tuple):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_passes, value, wanted))
    if not isinstance(wanted, dict):
        return bool(value == wanted)
    if any(name.startswith("$") for name in wanted):
        return all(_compares(value, name, other) for name, other in wanted.items())
    return isinstance(value, dict) and all(_passes(value.get(name), inner) for name, inner in wanted.items())


def _compares(value: Any, name: str, other: Any) -> bool:
    if name in ("$eq", "$ne"):
        return bool(value == other) == (name == "$eq")
    if name not in _ORDERINGS:
        raise BadInput(f"a filter has no operator {name}; use one of $eq, $ne, {', '.join(_ORDERINGS)}")
    try:
        return bool(_ORDERINGS[name](float(value), float(other)))
    except (TypeError, ValueError):
        return False


def _write(agent: Agent, op: PutOp) -> None:
    if op.value is None:
        if memory := _stored(agent, op):
            agent.retract(memory)
        return
    key = _key(*op.namespace, op.key)
    spelled = _exact_json(op.value, key)
    value = dict(op.value)
    text = " ".join(f"{key} holds {', '.join(_phrases(value)) or 'nothing'}".replace("\0", " ").split())[:_TEXT_CHARS]
    memory = agent.remember(text, key=key, value=value)
    if memory.status == "unverified" and json.dumps(memory.value, ensure_ascii=False) != spelled:
        agent.retract(memory)  # to perdure 1 and "1" are the same claim, so the old one was kept
        memory = agent.remember(text, key=key, value=value)
    if memory.status != "unverified":
        raise WrongState(f"the key {key} has a stated or verified memory, which a claim cannot replace")


def _exact_json(value: object, key: str) -> str:
    try:
        if isinstance(value, Mapping):
            spelled = json.dumps(dict(value), ensure_ascii=False, allow_nan=False)
            if json.loads(spelled.encode()) == dict(value):
                return spelled
        why = "it must be a dict with text keys, and no tuples"
    except (TypeError, ValueError, RecursionError) as error:
        why = str(error)
    raise BadInput(f"the value for {key} would not come back from JSON as it is: {why}")


def _phrases(value: Any, name: str = "") -> Iterator[str]:
    """The value in words, since recall would read a line break in JSON as part of the next word."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _phrases(item, f"{name}.{inner}" if name else inner)
    elif isinstance(value, list):
        for item in value:
            yield from _phrases(item, name)
    else:
        yield f"{name} ({value if isinstance(value, str) else json.dumps(value)})"
