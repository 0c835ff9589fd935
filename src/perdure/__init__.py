"""perdure keeps an agent's work alive, and lets it remember as fact only what was checked against the world.

PYTEST_DONT_REWRITE: or, since perdure has a plugin, pytest would warn a program that imports it first.
"""

# ruff: noqa: F403, F405  `__all__` is the one list of the errors and records that are public
from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from perdure.agent import Agent, agents, current_action, open
from perdure.errors import *

if TYPE_CHECKING:
    from perdure import checks
    from perdure.aio import AsyncAgent, AsyncConversation, AsyncHandoffs, AsyncState, AsyncTranscript
    from perdure.documents.state import State
    from perdure.documents.transcripts import Conversation, Transcript
    from perdure.records import *
    from perdure.sagas.aio import AsyncSaga
    from perdure.sagas.blocking import Saga
    from perdure.transfer.handoff.calls import Handoffs

__version__ = "0.2.0"

__all__ = [
    "Action",
    "ActionFailed",
    "Agent",
    "AgentInfo",
    "Arrival",
    "AsyncAgent",
    "AsyncConversation",
    "AsyncHandoffs",
    "AsyncSaga",
    "AsyncState",
    "AsyncTranscript",
    "BadInput",
    "Blocked",
    "Briefing",
    "Busy",
    "Change",
    "Checkpoint",
    "Compensated",
    "Conversation",
    "Deletion",
    "Document",
    "Entry",
    "EnvelopeRefused",
    "Error",
    "Event",
    "Evidence",
    "Fenced",
    "Forbidden",
    "Goal",
    "Handoff",
    "Handoffs",
    "Imported",
    "Incarnation",
    "Job",
    "KeyConflict",
    "LeaseLost",
    "LineageConflict",
    "Manifest",
    "Memory",
    "Message",
    "MissingExtra",
    "ModelError",
    "NotAttempted",
    "NotFound",
    "Opened",
    "Receipt",
    "Reclaim",
    "Refuted",
    "RehydrationOffer",
    "Restoration",
    "Saga",
    "SagaInfo",
    "Saved",
    "SecretRefused",
    "State",
    "StoreDamaged",
    "StoreError",
    "StoreFull",
    "StoreTooNew",
    "Stuck",
    "TooLarge",
    "Trail",
    "Transcript",
    "Unbound",
    "Unknown",
    "WrongState",
    "agents",
    "checks",
    "current_action",
    "open",
]

_HOMES = {
    "AsyncAgent": "perdure.aio",
    "AsyncConversation": "perdure.aio",
    "AsyncHandoffs": "perdure.aio",
    "AsyncSaga": "perdure.sagas.aio",
    "AsyncState": "perdure.aio",
    "AsyncTranscript": "perdure.aio",
    "Conversation": "perdure.documents.transcripts",
    "Handoffs": "perdure.transfer.handoff.calls",
    "Saga": "perdure.sagas.blocking",
    "State": "perdure.documents.state",
    "Transcript": "perdure.documents.transcripts",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Load the rest on first use, since a short-lived process may need none of it."""
        if name == "checks":
            return import_module("perdure.checks")
        if name in __all__:
            return getattr(import_module(_HOMES.get(name, "perdure.records")), name)
        raise AttributeError(f"module 'perdure' has no attribute {name!r}")
