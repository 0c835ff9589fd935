"""`custom`: what a registered Python function returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, overload

from perdure.authority.policy import Need
from perdure.checks import base, reading
from perdure.checks.base import Check, Options
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.errors import BadInput
from perdure.system import plugins, threads, values

Probe = TypeVar("Probe", bound=Callable[..., Any])

_probes: dict[str, Callable[..., Any]] = {}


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


def arguments(value: Any, name: str) -> Any:
    """A list or a table. One value stands for a list of it."""
    given = base.data(value, name)
    return given if isinstance(given, list | dict) else [given]


class Custom(Check):
    """What the function registered as `name` returns for `args`: a list of arguments, or a table of named ones."""

    kind = "custom"
    own_options = {"args": arguments}
    env_options = ("args",)
    runs_code = True

    def __init__(
        self, name: str, /, *, args: Sequence[Any] | Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(name, args=args, **options)

    def describe_target(self) -> str:
        return f"{self.target} {values.as_text(self.spec['args'])}" if "args" in self.spec else str(self.target)

    def why_unavailable(self) -> str | None:
        try:
            if self.target in _probes or _INSTALLED.get(self.target):
                return None
        except BadInput as error:
            return str(error)
        return (
            f"no custom check is registered as `{self.target}` in this process; "
            f"use checks.register, or an entry point in the group {_INSTALLED.name}"
        )

    @property
    def needs_workspace(self) -> bool:
        return False

    def needs(self) -> list[Need]:
        return [Need("custom")]

    def read(self, place: Place) -> Reading:
        if why := self.why_unavailable():
            raise Unreadable(why)
        args = self.spec.get("args", [])

        def call() -> Any:
            function = _probes[self.target]
            returned = function(**args) if isinstance(args, dict) else function(*args)
            if hasattr(returned, "__await__"):
                import asyncio

                returned = asyncio.run(asyncio.wait_for(returned, self.timeout))
            return reading.as_data(returned, "what it returned")

        return reading.of_value(threads.within(self.timeout, call))
