"""`custom`: what a Python function returns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar, Unpack, overload

from perdure.authority.policy import Need
from perdure.checks import base, reading, references
from perdure.checks.base import Check, Options
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.errors import BadInput
from perdure.system import ids, plugins, threads, values

Probe = TypeVar("Probe", bound=Callable[..., Any])

_BY_NAME = "by name"  # as `function`: any process that has imported its module can find it
_MOST_HELD = 10_000

_probes: dict[str, Callable[..., Any]] = {}
_held: dict[str, Callable[..., Any]] = {}  # closures and the like, each by a token that only this process has


@overload
def register(name: str) -> Callable[[Probe], Probe]: ...
@overload
def register(name: str, function: Probe) -> Probe: ...
def register(name: str, function: Any = None) -> Any:
    """Give `function` a name that a `Custom` check can use. Works as a decorator.

    The function should only read. None and False mean "not there"; an exception means "could not read".
    """
    base.text(name, "name")
    if function is None:
        return lambda decorated: register(name, decorated)
    if not callable(function):
        raise BadInput(f"the custom check `{name}` must be a function")
    _probes[name] = function
    return function


def _function(name: str, loaded: object) -> Callable[..., Any]:
    if not callable(loaded):
        raise BadInput(f"it must be a function, not {loaded!r:.80}")
    return register(name, loaded)


_INSTALLED = plugins.Group("perdure.checks", _function)


def _imported(name: str) -> Any:
    """It imports nothing, since a stored name must not be able to run a module."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, step, None)
    return found


def _hold(function: Callable[..., Any]) -> tuple[str, str]:
    """Its name, and how it is found again. Two closures of one name may well read different things."""
    inner = function.func if isinstance(function, partial) else function
    named = inner if hasattr(inner, "__qualname__") else type(inner)
    name = f"{named.__module__}:{named.__qualname__}"
    if _imported(name) is function:
        return name, _BY_NAME
    _held[token := ids.random("f")] = function
    if len(_held) > _MOST_HELD:
        for oldest in [*_held][: _MOST_HELD // 10]:
            _held.pop(oldest, None)
    return name, token


def arguments(value: Any, name: str) -> Any:
    """A list or a table. One value stands for a list of it."""
    given = base.data(value, name)
    return given if isinstance(given, list | dict) else [given]


class Custom(Check):
    """What a function returns for `args`: a list of arguments, or a table of named ones.

    `name` is the function itself, or the name that it was registered under.
    """

    kind = "custom"
    own_options = {"args": arguments, "function": base.text}
    judging_options = ("function",)
    env_options = ("args",)
    result_options = ("args",)
    runs_code = True

    def __init__(
        self,
        name: str | Callable[..., Any],
        /,
        *,
        args: Sequence[Any] | Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        target, found_by = _hold(name) if callable(name) else (name, None)
        super().__init__(target, args=args, **{"function": found_by, **options})

    def describe_target(self) -> str:
        name = self.target.partition(":")[2].rpartition(".")[2] if "function" in self.spec else self.target
        return f"{name} {values.as_text(self.spec['args'])}" if "args" in self.spec else str(name)

    def _find(self) -> Callable[..., Any]:
        if (found_by := self.spec.get("function")) is None:
            found = _probes.get(self.target) or _INSTALLED.get(self.target)
            why = (
                f"no custom check is registered as `{self.target}` in this process; "
                f"use checks.register, or an entry point in the group {_INSTALLED.name}"
            )
        else:
            found = _imported(self.target) if found_by == _BY_NAME else _held.get(found_by)
            why = f"this process does not have the function {self.target}; the program that made the check does"
        if not callable(found):
            raise BadInput(why)
        return found

    def why_unavailable(self) -> str | None:
        try:
            self._find()
        except BadInput as error:
            return str(error)
        return None

    @property
    def needs_workspace(self) -> bool:
        return False

    def needs(self) -> list[Need]:
        return [Need("custom")]

    def locate(self, result: Any, place: Place) -> Self:
        return self.with_options(args=references.fill_each(self.spec["args"], result))

    def read(self, place: Place) -> Reading:
        if why := self.why_unavailable():
            raise Unreadable(why)
        function, args = self._find(), self.spec.get("args", [])
        call = partial(function, **args) if isinstance(args, dict) else partial(function, *args)
        return reading.of_value(reading.as_data(threads.awaited_within(self.timeout, call), "what it returned"))
