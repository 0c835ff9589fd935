"""What waits for a person. Another kind of decision is a line in `KINDS`, and a template of its name in `needs/`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from perdure.actions import views as action_views
from perdure.authority.context import Context
from perdure.browser import control, packets
from perdure.continuity import goals, papers
from perdure.memory import views as memory_views
from perdure.store import browsing
from perdure.store.base import Store


class Kind(NamedTuple):
    title: str
    queue: browsing.Queue
    public: Callable[[Context, Any], Any]  # from a row to its record


KINDS = {
    "approval": Kind("Approvals", browsing.APPROVALS, action_views.public),
    "unknown": Kind("Unknown outcomes", browsing.UNKNOWN, action_views.public),
    "question": Kind("Questions from the browser", browsing.QUESTIONS, control.public),
    "packet": Kind("Packets to approve", browsing.PACKETS, packets.public),
    "goal": Kind("Proposed goals", browsing.PROPOSED_GOALS, goals.public),
    "identity": Kind("Changes of identity", browsing.IDENTITIES, papers.public),
    "memory": Kind("Memories to review", browsing.PENDING, memory_views.public),
    "doubt": Kind("Doubts", browsing.TROUBLED, memory_views.public),
}


def counts(store: Store, whose: browsing.Whose, most: int = -1) -> dict[str, int]:
    """How many of each kind wait, up to `most`."""
    return {name: kind.queue.size(store, whose, most) for name, kind in KINDS.items()}
