"""The operator's own functions as a model's tools."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

from perdure.actions import calls, request
from perdure.actions.functions import Function, require_no_generator
from perdure.actions.request import Expect
from perdure.actions.tool_definition import (
    CommonOptions,
    PerCall,
    RequestArguments,
    ToolOptions,
    ToolRules,
    Undo,
    act_arguments,
)
from perdure.authority.policy import Need
from perdure.checks import parser
from perdure.errors import BadInput
from perdure.loop.state import Proposal
from perdure.loop.tools.base import Call, Invocation, ToolSpec, action_proposal
from perdure.system import extras, ids, values
from perdure.system.text import one_line

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__perdure_tool__"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    expect: PerCall[Expect] = (),
    key: PerCall[str | None] = None,
    intent: PerCall[str | None] = None,
    read_only: bool = False,
    **options: Unpack[ToolOptions],
) -> Callable[[F], F]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    expect: PerCall[Expect] = (),
    undo: Undo = None,
    key: PerCall[str | None] = None,
    intent: PerCall[str | None] = None,
    at_most_once: PerCall[bool] = False,
    read_only: bool = False,
    **options: Unpack[CommonOptions],
) -> Any:
    """Mark a function as a tool for a model. It takes the options of `Agent.tool`, which get the arguments by name.

    Unless it is `read_only`, or has both `expect` and `undo`, each call needs approval or an `allow` rule.
    """
    rules = ToolRules(expect=expect, key=key, intent=intent, undo=undo, at_most_once=at_most_once, **options)

    def mark(function: F) -> F:
        require_no_generator(function)
        setattr(function, _MARK, (rules, read_only))
        return function

    return mark if function is None else mark(function)


def load(path: Path) -> list[Callable[..., Any]]:
    name = ids.derived("perdure_tools_", str(path))
    if not path.is_file() or (spec := importlib.util.spec_from_file_location(name, path)) is None:
        raise BadInput(f"`functions` names {path}, which is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # From the source each time: a model could leave bytecode in the cache folder beside it.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise BadInput(f"{path} failed to load: {type(error).__name__}: {error}") from None
    found = [one for one in vars(module).values() if callable(one) and isinstance(getattr(one, _MARK, None), tuple)]
    if not found:
        raise BadInput(f"{path} has no function marked with @perdure.loop.tool")
    return found


def spec_of(function: Callable[..., Any]) -> ToolSpec:
    """Its parameters may have any type, so Pydantic AI describes and validates them."""
    with extras.needing("models"):
        import pydantic
        import pydantic_ai

    rules, read_only = getattr(function, _MARK, (ToolRules(), False))
    name = getattr(function, "__name__", "")
    try:
        shape = pydantic_ai.Tool(function, takes_ctx=False).function_schema
    except Exception as error:
        raise BadInput(f"the function {name or function!r} cannot be a tool: {one_line(str(error), 200)}") from None

    def plan(call: Call, arguments: dict[str, Any]) -> Proposal:
        try:
            given = shape.validator.validate_python(arguments)
        except pydantic.ValidationError as error:
            raise BadInput(
                "; ".join(f"`{'.'.join(map(str, one['loc']))}`: {one['msg']}" for one in error.errors())
            ) from None
        bound, intent = functools.partial(function, **given), f"{name} {values.as_text(arguments)}"
        if read_only:
            return call.look(name, intent, lambda: _look(bound), needs=[Need(name)])
        try:
            act = act_arguments(rules, (), given, lambda: intent)
            act["expect"] = parser.parse_all(act["expect"] or None, "expect")
            act["intent"], act["key"] = call.intent(act["intent"]), act["key"] if rules.has_key else call.key
        except Exception as error:
            raise BadInput(f"its checks or its key could not be made: {type(error).__name__}: {error}") from None
        undo = act.pop("undo", None)
        back = Invocation(f"undo {name}", arguments, undo) if callable(undo) else calls.tool_for(undo or None)
        without_undo: RequestArguments = act
        asked = request.build(call.run.ctx, tool=Invocation(name, arguments, bound), **without_undo)
        return action_proposal(name, asked, needs=[Need(name)], trusted=True, risky=True, undo=back)

    return ToolSpec(name, shape.description or name, shape.json_schema, plan)


def _look(bound: Callable[[], Any]) -> str:
    try:
        return values.as_text(values.plain(Function(bound).call(), "the result"))
    except Exception as error:
        raise BadInput(f"{type(error).__name__}: {error}") from None
