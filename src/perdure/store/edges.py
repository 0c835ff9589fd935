"""What rests on what. An edge hangs on an *anchor*: its premise's key if it has one, so it outlasts a successor."""

from __future__ import annotations

from perdure.store.sqlite import Store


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
