"""What a shell offers for an id or an agent's name. It reads the store, and any fault only means no offer."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing

import typer

from perdure.errors import Error
from perdure.store import health, location, pagination
from perdure.store.base import Store
from perdure.store.tables import agents
from perdure.system import ids

_NEWEST = 20  # of each kind of record


def _from_store(context: typer.Context, read: Callable[[Store], Iterable[str]]) -> list[str]:
    try:
        place = location.find(context.params.get("store"))
        if os.environ.get("PERDURE_ROLE") == "agent" or not place.exists():
            return []
        with closing(place.open(read_only=True)) as store:
            return list(read(store))
    except Error:
        return []


def record_ids(context: typer.Context, incomplete: str) -> list[str]:
    def newest(store: Store) -> Iterable[str]:
        return (one for table in health.TABLES for one in pagination.newest_ids(store, table, incomplete, _NEWEST))

    return [one if len(incomplete) > ids.SHORT else ids.short(one) for one in _from_store(context, newest)]


def agent_names(context: typer.Context) -> list[str]:
    return _from_store(context, lambda store: (agent.name for agent in agents.every(store)))
