"""perdure keeps an agent's work alive, and lets it remember as fact only what was checked against the world."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from perdure.agent import Agent, current_action, open
from perdure.errors import (
    BadInput,
    Busy,
    Error,
    Forbidden,
    KeyConflict,
    NotAttempted,
    NotFound,
    SecretRefused,
    StoreDamaged,
    StoreError,
    StoreFull,
    StoreTooNew,
    TooLarge,
    WrongState,
)

if TYPE_CHECKING:
    from perdure import checks
    from perdure.records import (
        Action,
        ActionFailed,
        Blocked,
        Briefing,
        Document,
        Event,
        Evidence,
        Goal,
        Memory,
        Message,
        Receipt,
        Refuted,
        Trail,
        Unknown,
    )

__version__ = "0.1.0"

__all__ = [
    "Action",
    "ActionFailed",
    "Agent",
    "BadInput",
    "Blocked",
    "Briefing",
    "Busy",
    "Document",
    "Error",
    "Event",
    "Evidence",
    "Forbidden",
    "Goal",
    "KeyConflict",
    "Memory",
    "Message",
    "NotAttempted",
    "NotFound",
    "Receipt",
    "Refuted",
    "SecretRefused",
    "StoreDamaged",
    "StoreError",
    "StoreFull",
    "StoreTooNew",
    "TooLarge",
    "Trail",
    "Unknown",
    "WrongState",
    "checks",
    "current_action",
    "open",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Load the checks and the records on first use, since a short-lived process may need neither."""
        if name == "checks":
            return import_module("perdure.checks")
        if name in __all__:
            return getattr(import_module("perdure.records"), name)
        raise AttributeError(f"module 'perdure' has no attribute {name!r}")
