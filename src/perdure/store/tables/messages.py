"""Inboxes."""

from __future__ import annotations

from perdure.store.base import Store
from perdure.store.tables.table import Row, Table, plain


class MessageRow(Row):
    sender: str | None
    source: str
    text: str
    created_at: float
    delivered_at: float | None = None


TABLE = Table("messages", "message", MessageRow, as_json=plain())
_WAITING = "space = ? AND delivered_at IS NULL"


def waiting(store: Store, space: int, limit: int = -1) -> list[MessageRow]:
    """The operator's first, so that other agents cannot crowd them out; then the oldest first."""
    return TABLE.where(store, f"{_WAITING} ORDER BY source = 'user' DESC, n LIMIT ?", (space, limit))


def newest_waiting(store: Store, space: int, *, not_from: str) -> str | None:
    row = TABLE.first(store, f"{_WAITING} AND coalesce(sender, '') != ? ORDER BY n DESC", (space, not_from))
    return row.id if row else None


def count_waiting(store: Store, space: int) -> int:
    return TABLE.count(store, _WAITING, (space,))


def every(store: Store, space: int) -> list[MessageRow]:
    return TABLE.where(store, "space = ? ORDER BY n", (space,))
