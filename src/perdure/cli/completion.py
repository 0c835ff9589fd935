"""What a shell offers for an id or an agent's name. It reads the store, and any fault only means no offer.

Each function gets the --store that was named, and the start of the word.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import closing

from perdure.errors import Error
from perdure.store import health, location, pagination
from perdure.store.base import Store
from perdure.store.tables import agents
from perdure.system import ids

_NEWEST = 20  # of each kind of record


def _from_store(named: str | None, read: Callable[[Store], Iterable[str]]) -> list[str]:
    try:
        place = location.find(named)
        if os.environ.get("PERDURE_ROLE") == "agent" or not place.exists():
            return []
        with closing(place.open(read_only=True)) as store:
            return list(read(store))
    except Error:
        return []


def record_ids(named: str | None, incomplete: str) -> list[str]:
    def newest(store: Store) -> Iterable[str]:
        return (one for table in health.TABLES for one in pagination.newest_ids(store, table, incomplete, _NEWEST))

    return [one if len(incomplete) > ids.SHORT else ids.short(one) for one in _from_store(named, newest)]


def agent_names(named: str | None, _incomplete: str) -> list[str]:
    return _from_store(named, lambda store: (agent.name for agent in agents.every(store)))
