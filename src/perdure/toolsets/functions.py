"""Python functions as a toolset, by their names and signatures."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import re
import threading
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from perdure.actions import results
from perdure.actions.functions import require_no_generator
from perdure.actions.tool_definition import ToolRules, is_marked, marked
from perdure.authority.context import Context, valid_name
from perdure.checks import tools as tool_checks
from perdure.checks.reading import Unreadable
from perdure.errors import BadInput
from perdure.system import clock, threads
from perdure.system.text import without_addresses
from perdure.toolsets import plan as plans
from perdure.toolsets.calls import Call, Derives, Reply
from perdure.toolsets.open_calls import Run
from perdure.toolsets.pairing import ToolInfo
from perdure.toolsets.toolset import Toolset

Function = Callable[..., Any]
PlanSource = str | os.PathLike[str] | Mapping[str, Any] | None

# What a framework injects is not part of the model's call, and differs from run to run.
_INJECTED = re.compile(r"RunContext|ToolContext|Runtime\b|RunnableConfig|Injected|\bBaseStore\b|Callback|StreamWriter")
_CALLS_IN_A_RUN = 1_000
_MOST_YIELDED = 10_000


class Member(NamedTuple):
    function: Function
    visible: Collection[str] | None = None  # the parameters that a model gives, if a framework says
    schema: Mapping[str, Any] | None = None  # if its signature does not tell
    read_only: bool | None = None


def plan_from(source: PlanSource) -> plans.Plan:
    return {} if source is None else plans.parse(source) if isinstance(source, Mapping) else plans.load(Path(source))


def _parameters(member: Member) -> tuple[list[inspect.Parameter], list[inspect.Parameter]]:
    """A model's, and those that are injected."""
    named = [one for one in inspect.signature(member.function).parameters.values() if one.kind.name[:3] != "VAR"]
    if (visible := member.visible) is None:
        visible = [one.name for one in named if not _INJECTED.search(str(one.annotation))]
    return [one for one in named if one.name in visible], [one for one in named if one.name not in visible]


def _schema(member: Member) -> dict[str, Any]:
    """As much of one as pairing needs, for parameters of any type."""
    hints = {}
    with suppress(Exception):  # a hint may name what cannot be imported
        hints = typing.get_type_hints(member.function)
    properties: dict[str, Any] = {}
    for one in (given := _parameters(member)[0]):
        hint = hints.get(one.name, one.annotation)
        properties[one.name] = own = {"python": without_addresses(str(hint))}
        inner = getattr(hint, "model_fields", None) or (
            (dataclasses.is_dataclass(hint) or typing.is_typeddict(hint)) and hint.__annotations__
        )
        if inner:
            own |= {"type": "object", "properties": {name: {} for name in inner}}  # type: ignore[dict-item]
        elif (typing.get_origin(hint) or hint) in (list, tuple, set):
            own["type"] = "array"
        if type(one.default) in (str, int, float, bool):
            own["default"] = one.default
    return {"properties": properties, "required": [one.name for one in given if one.default is one.empty]}


class Functions:
    def __init__(self, members: Mapping[str, Member], name: str | None, plan: PlanSource) -> None:
        self.members = members
        tools = [ToolInfo(label, one.schema or _schema(one), one.read_only) for label, one in members.items()]
        module = next((getattr(one.function, "__module__", None) for one in members.values()), None) or "__main__"
        name = module.rpartition(".")[2].replace("__main__", "tools") if name is None else valid_name(name, "`name`")
        self.toolset = Toolset(name, "tools", tools, plan_from(plan))
        self.toolset.validate_plan()
        self._parameters = {label: _parameters(one) for label, one in members.items()}

    def needs_wrapping(self, name: str) -> bool:
        """A tool's own `expect` wins."""
        return self.toolset.is_write(name) and not is_marked(self.members[name].function)

    def split(self, name: str, args: Any, kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A call's own arguments by name, and the injected ones. A wrong call is the caller's TypeError."""
        bound = inspect.signature(self.members[name].function).bind(*args, **kwargs)
        given: dict[str, Any] = {}
        for label, value in bound.arguments.items():
            given |= value if bound.signature.parameters[label].kind.name == "VAR_KEYWORD" else {label: value}
        defaults = {one.name: one.default for one in self._parameters[name][0] if one.default is not one.empty}
        injected = {one.name: given.pop(one.name) for one in self._parameters[name][1] if one.name in given}
        # A default that is passed on was not asked for, and may be an object that no schema spells.
        is_default = {label for label, value in given.items() if label in defaults and value is defaults[label]}
        return {label: value for label, value in given.items() if label not in is_default}, injected

    def derives(self, ctx: Context, injected: Mapping[str, Any]) -> Derives:
        self.offer(ctx)
        return Derives(self.toolset, functools.partial(self._read, injected))

    def offer(self, ctx: Context) -> None:
        tool_checks.offer(ctx.store.folder, ctx.agent.name, ctx.scope, self.toolset.name, self._read_apart)

    def _bound(self, injected: Mapping[str, Any], name: str, arguments: dict[str, Any]) -> Function:
        if name not in self.toolset.reads:
            raise Unreadable(f"the tools `{self.toolset.name}` have no read named `{name}`")
        given, (own, hidden) = dict(arguments), self._parameters[name]
        for one in hidden:
            if one.name in injected or (len(injected) == 1 and one.default is one.empty):
                given[one.name] = injected[one.name] if one.name in injected else next(iter(injected.values()))
            elif one.default is one.empty:
                raise Unreadable(f"`{name}` takes `{one.name}`, which only a call from its framework has")
        by_place = [given.pop(one.name) for one in own if one.kind is one.POSITIONAL_ONLY and one.name in given]
        return functools.partial(self.members[name].function, *by_place, **given)

    def _read(self, injected: Mapping[str, Any], name: str, arguments: dict[str, Any], seconds: float) -> Any:
        """In the thread of the write, since a connection that the two share may be bound to it."""
        value = _called(self._bound(injected, name, arguments))
        return threads.awaited_within(seconds, lambda: value) if inspect.isawaitable(value) else value

    def _read_apart(self, name: str, arguments: dict[str, Any], seconds: float) -> Any:
        return threads.awaited_within(seconds, functools.partial(_called, self._bound({}, name, arguments)))


def _called(read: Function) -> Any:
    """A listing may yield its rows."""
    if not inspect.isgenerator(value := read()):
        return value
    if len(rows := [*islice(value, _MOST_YIELDED + 1)]) > _MOST_YIELDED:
        raise Unreadable(f"it yields more than {_MOST_YIELDED:,} rows")
    return rows


class _Runs:
    """Calls that overlap share a run, so that identical ones are each made. One that follows can take one over."""

    def __init__(self) -> None:
        self._lock, self._run, self._active, self._made = threading.Lock(), Run(), 0, 0

    def __enter__(self) -> Run:
        with self._lock:
            if not self._active or self._made > _CALLS_IN_A_RUN:
                self._run, self._made = Run(), 0
            self._active, self._made = self._active + 1, self._made + 1
            return self._run

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active -= 1


def by_name(functions: Iterable[Any], name_of: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    if callable(functions) or not isinstance(functions, Iterable):
        raise BadInput("this takes a list of tools, reads and writes together, like [get_order, cancel_order]")
    found: dict[str, Any] = {}
    for one in functions:
        name = name_of(one) if name_of else None
        name = name or getattr(one.func if isinstance(one, functools.partial) else one, "__name__", None)
        if not isinstance(name, str) or name == "<lambda>" or not (callable(one) or name_of):
            raise BadInput(f"a tool must be a function with a name, which says what it does; {one!r:.80} is not")
        if found.setdefault(name, one) is not one:
            raise BadInput(f"two tools are named `{name}`")
    return found


def wrap_all(
    ctx: Context, functions: Iterable[Function], name: str | None, plan: PlanSource, in_flight: clock.Duration
) -> list[Function]:
    named = by_name(functions)
    given = Functions({label: Member(one) for label, one in named.items()}, name, plan)
    rules, runs = ToolRules(in_flight=clock.seconds(in_flight, "in_flight")), _Runs()
    given.offer(ctx)
    return [
        _wrap(ctx, given, label, rules, runs) if given.needs_wrapping(label) else one for label, one in named.items()
    ]


def _wrap(ctx: Context, given: Functions, name: str, rules: ToolRules, runs: _Runs) -> Function:
    require_no_generator(function := given.members[name].function)

    def begin(run: Run, args: Any, kwargs: dict[str, Any]) -> Call:
        arguments, injected = given.split(name, args, kwargs)
        return Call(ctx, rules, name, arguments, run, given.toolset.name, derives=given.derives(ctx, injected))

    def value_of(reply: Reply) -> Any:
        return results.typed(reply.action, function) if reply.is_stored else reply.value

    @functools.wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        with runs as run:
            try:
                return value_of(begin(run, args, kwargs).make(lambda: function(*args, **kwargs)))
            finally:
                run.kept()

    @functools.wraps(function)
    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        with runs as run:
            try:
                return value_of(await begin(run, args, kwargs).amake(lambda: function(*args, **kwargs)))
            finally:
                await run.akept()

    wrapper = awaitable if inspect.iscoroutinefunction(function) else blocking
    wrapper.__name__ = name
    return marked(wrapper)
