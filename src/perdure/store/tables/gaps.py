"""Why a store may lack what was done. While it has a gap, it is behind."""

from __future__ import annotations

from perdure.store.base import Gap, Store
from perdure.store.tables import touches
from perdure.system import clock

BACKUP, SALVAGE, DUMP, LOST_COMMITS, OPERATOR = "backup", "salvage", "dump", "lost_commits", "operator"


def add(store: Store, gap: Gap) -> None:
    store.query("INSERT INTO gaps (since, cause) VALUES (?, ?)", gap)
    touches.add_unknown(store)


def after_last_entry(store: Store, cause: str) -> Gap:
    """A gap that begins where the journals end."""
    last = store.scalar("SELECT max(j.at) FROM agents a JOIN journal j ON j.n = (a.n << 40) + a.head_seq")
    return Gap(last or clock.now(), cause)


def every(store: Store) -> list[Gap]:
    stored = [Gap(*row) for row in store.query("SELECT since, cause FROM gaps ORDER BY n")]
    return [*stored, store.unrecorded_gap] if store.unrecorded_gap else stored


def clear(store: Store) -> None:
    store.query("DELETE FROM gaps")
