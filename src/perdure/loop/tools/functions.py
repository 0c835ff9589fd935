"""The operator's own functions as a model's tools."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

from perdure.actions.functions import Function, require_no_generator
from perdure.actions.request import Flags
from perdure.authority.policy import Need
from perdure.checks import parser, permissions
from perdure.errors import BadInput
from perdure.loop.state import Proposal
from perdure.loop.tools.base import Call, Invocation, ToolSpec
from perdure.system import extras, ids, values
from perdure.system.text import one_line

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__perdure_tool__"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    expect: Any = (),
    undo: Callable[..., Any] | None = None,
    key: Callable[..., str] | None = None,
    at_most_once: bool = False,
    read_only: bool = False,
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    expect: Any = (),
    undo: Callable[..., Any] | None = None,
    key: Callable[..., str] | None = None,
    at_most_once: bool = False,
    read_only: bool = False,
) -> Any:
    """Mark a function as a tool for a model. `expect`, `undo` and `key` get the call's arguments by name.

    Unless it is `read_only`, or has both `expect` and `undo`, each call needs approval or an `allow` rule.
    """

    def mark(function: Any) -> Any:
        require_no_generator(function)
        setattr(function, _MARK, {"expect": expect, "undo": undo, "key": key, "once": at_most_once, "looks": read_only})
        return function

    return mark if function is None else mark(function)


def in_file(path: Path) -> list[Callable[..., Any]]:
    name = ids.derived("perdure_tools_", str(path))
    if not path.is_file() or (spec := importlib.util.spec_from_file_location(name, path)) is None:
        raise BadInput(f"`functions` names {path}, which is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # From the source each time: a model could leave bytecode in the cache folder beside it.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise BadInput(f"{path} failed to load: {type(error).__name__}: {error}") from None
    if not (
        found := [one for one in vars(module).values() if callable(one) and isinstance(getattr(one, _MARK, None), dict)]
    ):
        raise BadInput(f"{path} has no function marked with @perdure.loop.tool")
    return found


def spec_of(function: Callable[..., Any]) -> ToolSpec:
    with extras.needing("models"):
        import pydantic
        import pydantic_ai

    options, name = getattr(function, _MARK, {}), getattr(function, "__name__", "")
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
        if options.get("looks"):
            return call.look(name, intent, lambda: _look(bound), needs=[Need(name)])
        expect, undo = options.get("expect"), options.get("undo")
        try:
            checks = parser.parse_all((expect(**given) if callable(expect) else expect) or None, "expect")
            keyed = replace(call, key=options["key"](**given)) if options.get("key") else call
        except Exception as error:
            raise BadInput(f"its checks or its key could not be made: {type(error).__name__}: {error}") from None
        permissions.admit(call.run.ctx, checks, for_action=True)
        back = undo and Invocation(f"undo {name}", arguments, functools.partial(undo, **given))
        attempt = Invocation(name, arguments, bound)
        flags: Flags = {"at_most_once": options.get("once", False)}
        return keyed.action(
            name, intent, attempt, checks, flags, needs=[Need(name)], trusted=True, risky=True, undo=back
        )

    return ToolSpec(name, shape.description or name, shape.json_schema, plan)


def _look(bound: Callable[[], Any]) -> str:
    try:
        return values.as_text(values.plain(Function(bound).call(), "the result"))
    except Exception as error:
        raise BadInput(f"{type(error).__name__}: {error}") from None
