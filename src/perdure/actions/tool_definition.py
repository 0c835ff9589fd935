"""What defines a tool: the options that make each call an action, and the schema that its signature gives.

`agent.tool`, the loop, the framework adapters and the MCP server all build on this. It needs no optional extra.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, cast

from perdure.actions.request import Expect, Options, Recover
from perdure.actions.results import as_seen
from perdure.actions.tools import Runnable
from perdure.errors import BadInput
from perdure.memory.doubt import Premises
from perdure.system.children import CommandLine
from perdure.system.clock import Duration
from perdure.system.text import suggest

T = TypeVar("T")
PerCall: TypeAlias = T | Callable[..., T]  # a value, or a function of the call's arguments that gives one
Undo = Callable[..., Any] | CommandLine | None
_MARK = "__perdure_action__"
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class CommonOptions(TypedDict, total=False):
    """`ToolOptions` without the two that `loop.tool` names in its signature, where they may not come twice."""

    repeatable: PerCall[bool]
    ensure: PerCall[bool]
    must_change: PerCall[bool]
    approve: PerCall[bool]
    rebind: PerCall[bool]
    because: PerCall[Premises]
    wait: PerCall[Duration]
    in_flight: PerCall[Duration]
    recover: Recover | None


class ToolOptions(CommonOptions, total=False):
    """The options of `act`, but for `timeout`: Python cannot stop a function from outside."""

    at_most_once: PerCall[bool]
    undo: Undo


class RequestArguments(Options):
    intent: str
    expect: Expect
    key: str | None
    recover: Recover


class ActArguments(RequestArguments, total=False):
    undo: Runnable | None


class ToolRules:
    """How each call of a tool becomes an action."""

    def __init__(
        self,
        *,
        expect: PerCall[Expect] = (),
        key: PerCall[str | None] = None,
        intent: PerCall[str | None] = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        known = ["expect", "key", "intent", *ToolOptions.__annotations__]
        if unknown := [name for name in options if name not in known]:
            raise BadInput(f"a tool has no option `{unknown[0]}`; {suggest(unknown[0], known)}")
        self.has_key = key is not None
        self.recover = options.pop("recover", None) or as_seen
        self.given = {"expect": expect, "key": key, "intent": intent, **options}


def act_arguments(
    rules: ToolRules, args: Sequence[Any], kwargs: Mapping[str, Any], default_intent: Callable[[], str]
) -> ActArguments:
    """What `act` is given for one call. Each function among the options is called now, but `undo` is only bound."""
    found = dict(rules.given)
    for name, option in rules.given.items():
        if callable(option):
            bound = functools.partial(option, *args, **kwargs)
            found[name] = bound if name == "undo" else bound()
    return cast(ActArguments, found | {"intent": found["intent"] or default_intent(), "recover": rules.recover})


def marked(wrapper: T) -> T:
    """Say that each call of this is an action already, so that a toolset leaves it as it is."""
    setattr(wrapper, _MARK, True)
    return wrapper


def is_marked(function: object) -> bool:
    return getattr(function, _MARK, None) is True


def schema_of(hint: Any) -> dict[str, Any]:
    """In `Annotated`, text is the description, and a dict holds further keywords, such as `minimum`."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        schema = schema_of(parts[0])
        for note in parts[1:]:
            schema |= {"description": note} if isinstance(note, str) else note
        return schema
    if origin is Literal:
        return schema_of(type(parts[0])) | {"enum": [*parts]}
    if origin in (list, Sequence):
        return {"type": "array", "items": schema_of(parts[0])}
    return {"type": "object", "additionalProperties": True} if origin is dict else {"type": _SCALARS[hint]}


@dataclass(frozen=True)
class Signature:
    """Of one of perdure's own tools, whose parameters have only the types that `schema_of` knows."""

    description: str
    hints: dict[str, Any]
    defaults: dict[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Signature:
        """The docstring is the description, and the parameters after the first are the caller's."""
        hints = typing.get_type_hints(function, include_extras=True)
        given = [*inspect.signature(function).parameters.values()][1:]
        defaults = {one.name: one.default for one in given if one.default is not one.empty}
        return cls(" ".join((function.__doc__ or "").split()), {one.name: hints[one.name] for one in given}, defaults)

    def schema(self, *, with_defaults: bool = False) -> dict[str, Any]:
        properties = {name: schema_of(hint) for name, hint in self.hints.items()}
        for name, default in self.defaults.items() if with_defaults else ():
            properties[name]["default"] = [*default] if isinstance(default, tuple) else default
        required = [name for name in self.hints if name not in self.defaults]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def require_known(self, names: Collection[str], subject: str) -> None:
        """Ignoring a misspelt `check` would leave a model sure of something that nothing has checked."""
        if unknown := [name for name in names if name not in self.hints]:
            mend = suggest(unknown[0], self.hints) if self.hints else "give none"
            raise BadInput(f"{subject} has no argument `{unknown[0]:.80}`; {mend}")
