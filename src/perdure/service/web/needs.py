"""What waits for a person. Another kind of decision is a line in `KINDS`, and a template of its name in `needs/`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from perdure.actions import views as action_views
from perdure.authority.context import Context
from perdure.browser import control, packets
from perdure.documents import versions
from perdure.goals import rules as goal_rules
from perdure.memory import views as memory_views
from perdure.store import pagination
from perdure.store.base import Store


class Kind(NamedTuple):
    title: str
    queue: pagination.Queue
    public: Callable[[Context, Any], Any]  # from a row to its record


KINDS = {
    "approval": Kind("Approvals", pagination.APPROVALS, action_views.public),
    "unknown": Kind("Unknown outcomes", pagination.UNKNOWN, action_views.public),
    "question": Kind("Questions from the browser", pagination.QUESTIONS, control.public),
    "packet": Kind("Packets to approve", pagination.PACKETS, packets.public),
    "goal": Kind("Proposed goals", pagination.PROPOSED_GOALS, goal_rules.public),
    "identity": Kind("Changes of identity", pagination.IDENTITIES, versions.public),
    "memory": Kind("Memories to review", pagination.PENDING, memory_views.public),
    "doubt": Kind("Doubts", pagination.TROUBLED, memory_views.public),
}


def counts(store: Store, whose: pagination.Whose, most: int = -1) -> dict[str, int]:
    """How many of each kind wait, up to `most`."""
    return {name: kind.queue.size(store, whose, most) for name, kind in KINDS.items()}
