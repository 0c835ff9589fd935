"""The operator's word on whether a store is behind the world. It goes into every agent's journal."""

from __future__ import annotations

from perdure.store.base import Store
from perdure.store.tables import agents, gaps, journal


def declare(store: Store) -> None:
    """For a copy that cannot know that it is one."""
    with store.transaction(whole=True):
        gaps.add(store, gaps.after_last_entry(store, gaps.OPERATOR))
        _record(store, journal.BEHIND, "the operator said that the store may be behind")


def catch_up(store: Store) -> None:
    with store.transaction(whole=True):
        if store.is_behind():
            gaps.clear(store)
            _record(store, journal.CAUGHT_UP, "the operator said that the store has caught up")


def _record(store: Store, kind: str, text: str) -> None:
    for agent in agents.every(store):
        journal.append(store, agent, agents.space_of(agent, None), kind, None, {"text": text})
