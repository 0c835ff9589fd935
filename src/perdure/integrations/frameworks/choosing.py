"""An adapter takes an agent, or a function from the framework's context to the agent in a user's scope."""

from __future__ import annotations

from typing import Any

from perdure import Agent, BadInput


def chosen(given: Any, context: Any) -> Any:
    return given(context) if callable(given) else given


def require_agent(given: object) -> None:
    if not (isinstance(given, Agent) or callable(given)):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise BadInput(f"this takes an agent from `perdure.open`, or a function that returns one, not {kind}")
