"""What rests on what. An edge hangs on an *anchor*: its premise's key if it has one, so it outlasts a successor.

Once its premise has fallen, an edge is put on a numbered *shelf*. A key's new value then costs nothing for what rested
on its old ones, except those on that value's shelf.
"""

from __future__ import annotations

from collections.abc import Sequence

from perdure.store.base import Store
from perdure.store.tables.table import marks

STANDING, FALLEN_FOR_GOOD = 0, -1


def add(store: Store, space: int, dependent: str, premise: str, anchor: str) -> None:
    store.query(
        "INSERT INTO edges (dependent, premise, anchor, space) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (dependent, premise, anchor, space),
    )


def remove(store: Store, dependent: str) -> None:
    store.query("DELETE FROM edges WHERE dependent = ?", (dependent,))


def hanging_on(store: Store, anchor: str) -> list[tuple[str, str, int]]:
    """The dependent, the premise and the dependent's space of each edge on this anchor."""
    return store.query("SELECT dependent, premise, space FROM edges WHERE anchor = ? ORDER BY n", (anchor,))


def has_any(store: Store, anchor: str) -> bool:
    return bool(store.query("SELECT 1 FROM edges WHERE anchor = ? LIMIT 1", (anchor,)))


def on_shelves(store: Store, anchor: str, shelves: Sequence[int]) -> list[tuple[int, str, str, int]]:
    """The number, the dependent, the premise and the shelf of each."""
    sql = f"SELECT n, dependent, premise, shelf FROM edges WHERE anchor = ? AND shelf IN ({marks(shelves)})"
    return sorted(store.query(sql, (anchor, *shelves)))


def shelve(store: Store, n: int, shelf: int) -> None:
    store.query("UPDATE edges SET shelf = ? WHERE n = ?", (shelf, n))


def newest_actions(store: Store, spaces: Sequence[int], limit: int) -> list[str]:
    """The latest actions that rest on something."""
    sql = "SELECT n, dependent FROM edges WHERE space = ? AND dependent LIKE 'a%' ORDER BY n DESC LIMIT ?"
    rows = sorted((row for space in spaces for row in store.query(sql, (space, limit))), reverse=True)
    return list(dict.fromkeys(dependent for _, dependent in rows))
