"""What the caller of a wrapped function gets: its own value, or else the stored result as the type that it declares."""

from __future__ import annotations

import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from perdure.records import Action, ActionFailed, Blocked, Refuted, Unknown
from perdure.system import values


def as_seen(seen: Any) -> Any:
    """The `recover` of a tool that was given none."""
    return seen


def failure(action: Action) -> ActionFailed:
    return {"refuted": Refuted, "blocked": Blocked}.get(action.status, Unknown)(action)


def typed(action: Action, function: Callable[..., Any], recover: Callable[[Any], Any] = as_seen) -> Any:
    """The result stays JSON if it does not fit the type, as where a credential in it was masked."""
    if action.result is None or (action.result_from_check and recover is not as_seen):
        return action.result
    with suppress(Exception):  # a hint may name what cannot be imported, and a validator may raise anything
        declared = typing.get_type_hints(function)["return"]
        if action.result_from_check and declared in (type(None), str):
            return values.as_text(action.result) if declared is str else None
        from pydantic import TypeAdapter

        return TypeAdapter(declared).validate_json(values.dumps(action.result), by_name=True)
    return action.result
