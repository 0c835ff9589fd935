"""A Python function as a tool: its attempt, its call as the operator is shown it, and what an approval is bound to."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

from perdure.actions.tools import Outcome, Tool, attempting
from perdure.authority.context import Context
from perdure.checks import tool_names
from perdure.errors import BadInput, NotAttempted
from perdure.store.tables.actions import ActionRow
from perdure.system import forks, secrets, values
from perdure.system.text import error_text, without_addresses


def require_no_generator(function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput("a tool cannot be a generator: calling one does none of its work")


def outcome_of(call: Callable[[], Any]) -> Outcome:
    try:
        return Outcome("returned", forks.call_alone(call))
    except Exception as error:
        return Outcome("declined" if isinstance(error, NotAttempted) else "failed", None, error_text(error), error)


class Function(Tool):
    def __init__(self, function: Callable[[], Any]) -> None:
        require_no_generator(function)
        self.function = function

    def describe(self, *, for_approval: bool = False) -> str:
        return (_with_captures if for_approval else call_text)(self.function)

    def identity(self) -> Any:
        return _identity(self.function)

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        token = attempting.set((ctx, row, self.key))
        try:
            return outcome_of(self.call)
        finally:
            attempting.reset(token)

    def call(self) -> Any:
        value = self.function()
        if not inspect.iscoroutine(value):
            return value
        import asyncio  # at the top, it would slow the start of every command that acts

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(forks.await_alone(value))
        value.close()
        raise NotAttempted("an async tool cannot run inside a blocking call; use `await agent.aio.act(...)`")


def _opened(value: Any, depth: int = 4) -> Any:
    """A value with the attributes of its objects laid open, since their own text may show none of them."""
    if isinstance(value, Mapping):
        return {key: _opened(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list | tuple):
        return [_opened(item, depth - 1) for item in value] if depth else "…"
    if (
        callable(value)
        or inspect.ismodule(value)
        or inspect.getattr_static(type(value), "__repr__") is not object.__repr__
    ):
        return value
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return {type(value).__name__: _opened({name: getattr(value, name, None) for name in names}, depth)}


def _stable(value: Any) -> str:
    """Text for a value that is the same in every process: without addresses."""
    try:
        text = values.dumps(values.plain(_opened(value), "it"))
    except Exception:
        text = type(value).__name__
    return without_addresses(text)


def _shown(name: str, value: Any) -> str:
    return secrets.MASK if isinstance(value, str) and secrets.is_named_credential(name, value) else _stable(value)


def call_text(function: Callable[..., Any]) -> str:
    """A call as a person would write it, with credentials masked."""
    args, kwargs = (function.args, function.keywords) if isinstance(function, functools.partial) else ((), {})
    inner = function.func if isinstance(function, functools.partial) else function
    names: Sequence[str] = ()
    if args:
        with contextlib.suppress(TypeError, ValueError):
            names = list(inspect.signature(inner).parameters)

    tool = getattr(inner, "__name__", type(inner).__name__)

    def shown(name: str, value: Any) -> str:
        return _shown(name, secrets.MASK if tool_names.holds_a_secret(tool, name) else value)

    parts = [shown(names[place] if place < len(names) else "", value) for place, value in enumerate(args)]
    parts += [f"{name}={shown(name, value)}" for name, value in kwargs.items()]
    return f"{tool}({', '.join(parts)})"


def _code_identity(code: CodeType) -> Any:
    constants = [_code_identity(item) if isinstance(item, CodeType) else _stable(item) for item in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _identity(function: Any) -> Any:
    if isinstance(function, functools.partial):
        return [
            _identity(function.func),
            _stable(function.args),
            _stable(dict(sorted(function.keywords.items()))),
        ]
    code = getattr(function, "__code__", None)
    if code is None:
        return getattr(function, "__qualname__", type(function).__qualname__)
    return [function.__name__, _code_identity(code), _stable(_captured(function))]


def _captured(function: Any) -> dict[str, Any]:
    """`lambda: pay(amount)` has its arguments in its closure or its globals. Only simple ones stay the same."""
    if (code := getattr(function, "__code__", None)) is None:
        return {}
    named = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=False):
        with contextlib.suppress(ValueError):
            named[name] = cell.cell_contents
    named.update(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
    named.update(function.__kwdefaults__ or {})
    return {
        name: value
        for name, value in named.items()
        if isinstance(value, str | bytes | tuple | os.PathLike) or hasattr(type(value), "as_integer_ratio")
    }


def _with_captures(function: Callable[..., Any]) -> str:
    using = ", ".join(f"{name}={_shown(name, value)}" for name, value in _captured(function).items())
    return call_text(function) + (f" with {using}" if using else "")
