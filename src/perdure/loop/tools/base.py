"""What the loop knows of a tool, and how a model's call of one becomes a proposal."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from perdure.actions.functions import Function
from perdure.actions.request import Request
from perdure.actions.tool_definition import Signature
from perdure.actions.tools import Tool
from perdure.checks import parser
from perdure.checks.base import Check
from perdure.errors import BadInput
from perdure.loop.base import Proposal, Run, Tick
from perdure.system import limits, values
from perdure.system.text import one_line

Expect = Annotated[
    list[dict[str, Any]],
    "Checks that must hold afterwards. Each is one of file, http, sql with query, command, link or port, and one of "
    'equals, contains, matches, exists, at_least or changes_by: [{"file": "out.txt", "contains": "ok"}]',
]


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

    def intent(self, text: str) -> str:
        return self.label(one_line(text, 300))

    def look(self, tool: str, intent: str, look: Callable[[], str], **details: Any) -> Proposal:
        return Proposal(tool=tool, intent=self.intent(intent), look=look, **details)

    def action(self, tool: str, intent: str, attempt: Tool, checks: Sequence[Check], **details: Any) -> Proposal:
        request = Request(intent=self.intent(intent), tool=attempt, checks=[*checks], key=self.key)
        return action_proposal(tool, request, **details)


def action_proposal(tool: str, request: Request, **details: Any) -> Proposal:
    details |= {"on_refuted": "undo"} if details.get("undo") else {}
    details |= {"on_unknown": "wait"} if details.get("risky") else {}
    details |= {"runs_commands": True} if any(check.kind == "command" for check in request.checks) else {}
    return Proposal(tool=tool, intent=request.intent, request=request, **details)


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
        self.name, self._arguments, self._shown = name, arguments, shown

    def describe(self, *, for_approval: bool = False) -> str:
        whole = self._shown or f"{self.name} {values.as_text(self._arguments)}"
        return whole if for_approval else whole[:500]

    def identity(self) -> Any:
        return [self.name, self._arguments]


def checks_in(expect: Any, name: str = "expect") -> list[Check]:
    checks = parser.parse_all(expect or None, name)
    for check in checks:
        check.spec.pop("confined", None)
    return checks


def builtin(function: Callable[..., Proposal]) -> ToolSpec:
    return from_signature(function.__name__, Signature.of(function), function)


def from_signature(name: str, signature: Signature, propose: Callable[..., Proposal]) -> ToolSpec:
    schema = signature.schema()
    types = {part: one["type"] for part, one in schema["properties"].items()}

    def plan(call: Call, arguments: dict[str, Any]) -> Proposal:
        signature.require_known(arguments, "it")
        given = {name: value for name, value in arguments.items() if value is not None}
        if absent := next((name for name in schema["required"] if name not in given), None):
            raise BadInput(f"it needs `{absent}`")
        return propose(call, **{name: _coerced(one, name, types[name]) for name, one in given.items()})

    return ToolSpec(name, signature.description, schema, plan)


def _coerced(value: Any, name: str, kind: str) -> Any:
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
