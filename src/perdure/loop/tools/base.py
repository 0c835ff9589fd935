"""What a tool is, and how a plain function's signature becomes a built-in one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from perdure.actions.functions import Function
from perdure.actions.request import Flags, Request
from perdure.actions.tools import Tool
from perdure.checks import parser
from perdure.checks.base import Check
from perdure.errors import BadInput
from perdure.loop.state import Proposal, Run, Tick
from perdure.system import limits, values
from perdure.system.text import one_line, suggest

Expect = Annotated[
    list[Any],
    "Checks that must hold afterwards. Each is one of file, http, sql with query, command, link or port, and one of "
    'equals, contains, matches, exists, at_least or changes_by: [{"file": "out.txt", "contains": "ok"}]',
]
_TYPES: dict[Any, dict[str, Any]] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    list[str]: {"type": "array", "items": {"type": "string"}},
    list[Any]: {"type": "array", "items": {"type": "object", "additionalProperties": True}},
    dict[str, Any]: {"type": "object", "additionalProperties": True},
}


def labelled(text: str, simulated: bool) -> str:
    return f"(simulated) {text}" if simulated else text


@dataclass(frozen=True)
class Call:
    """One call by a model. `room` is how many characters of output it can be shown."""

    run: Run
    key: str
    simulated: bool
    room: int

    def label(self, text: str) -> str:
        return labelled(text, self.simulated)

    def look(self, tool: str, intent: str, look: Callable[[], str], **details: Any) -> Proposal:
        return Proposal(tool=tool, intent=self.label(one_line(intent, 300)), look=look, **details)

    def action(
        self, tool: str, intent: str, attempt: Tool, checks: Sequence[Check], flags: Flags | None = None, **details: Any
    ) -> Proposal:
        intent = self.label(one_line(intent, 300))
        request = Request(intent=intent, tool=attempt, checks=[*checks], key=self.key, **(flags or {}))
        details |= {"on_refuted": "undo"} if details.get("undo") else {}
        details |= {"on_unknown": "wait"} if details.get("risky") else {}
        details |= {"runs_commands": True} if any(check.kind == "command" for check in checks) else {}
        return Proposal(tool=tool, intent=intent, request=request, **details)


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]
    plan: Callable[[Call, dict[str, Any]], Proposal]  # raises BadInput, which the model is told

    @property
    def schema(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


@dataclass(kw_only=True)
class Performed(Proposal):
    """A call of a tool that applies the policy and makes its action itself, and puts the outcome on the tick."""

    perform: Callable[[Tick], None]


class Toolset:
    """Tools from a layer above the loop, which last as long as a run and are not all on offer at every turn."""

    tools: list[ToolSpec]

    def __init__(self, run: Run) -> None:
        raise NotImplementedError

    def offered(self) -> list[str]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Invocation(Function):
    """A function as an attempt. An approval is for its name and arguments, which the operator is shown."""

    def __init__(self, name: str, arguments: Any, function: Callable[[], Any], *, shown: str | None = None) -> None:
        super().__init__(function)
        self._name, self._arguments, self._shown = name, arguments, shown

    def describe(self, *, for_approval: bool = False) -> str:
        whole = self._shown or f"{self._name} {values.as_text(self._arguments)}"
        return whole if for_approval else whole[:500]

    def identity(self) -> Any:
        return [self._name, self._arguments]


def checks_in(expect: Any, name: str = "expect") -> list[Check]:
    checks = parser.parse_all(expect or None, name)
    for check in checks:
        check.spec.pop("confined", None)
    return checks


def parameter(annotation: Any) -> dict[str, Any]:
    kind, *about = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    return _TYPES[kind] | ({"description": about[0]} if about else {})


def builtin(function: Callable[..., Proposal]) -> ToolSpec:
    return specified(function.__name__.rstrip("_"), function, function)


def specified(name: str, function: Callable[..., Any], propose: Callable[..., Proposal]) -> ToolSpec:
    """The function's docstring is the description, and its parameters after the first are the model's."""
    hints = get_type_hints(function, include_extras=True)
    given = [*inspect.signature(function).parameters.values()][1:]
    properties = {one.name: parameter(hints[one.name]) for one in given}
    needed = [one.name for one in given if one.default is one.empty]

    def plan(call: Call, arguments: dict[str, Any]) -> Proposal:
        if unknown := next((name for name in arguments if name not in properties), None):
            raise BadInput(
                f"it has no argument `{unknown:.80}`; {suggest(unknown, properties) if properties else 'give none'}"
            )
        if absent := next((name for name in needed if arguments.get(name) is None), None):
            raise BadInput(f"it needs `{absent}`")
        known = {name: value for name, value in arguments.items() if value is not None}
        return propose(call, **{name: _fitted(value, name, properties[name]["type"]) for name, value in known.items()})

    shape = {"type": "object", "properties": properties, "required": needed, "additionalProperties": False}
    return ToolSpec(name, " ".join((function.__doc__ or "").split()), shape, plan)


def _fitted(value: Any, name: str, kind: str) -> Any:
    """Models often give a number for text, or one item for a list."""
    if kind == "integer":
        return values.whole(value, name, 0, 2**31)
    if kind == "array":
        return value if isinstance(value, list) else [value]
    if kind == "object" and not isinstance(value, dict):
        raise BadInput(f"`{name}` must be an object")
    if kind == "string" and len(value := values.as_text(value)) > limits.RESULT_CHARS:
        raise BadInput(f"`{name}` is over the limit of {limits.RESULT_CHARS:,} characters")
    return value
