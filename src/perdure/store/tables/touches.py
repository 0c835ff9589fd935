"""Which attempts touched each thing that checks read, in the order that they ended. It covers all agents of a store.

A row is *open* from its attempt's intent until the attempt can have no more effect. It then gets a new, highest number.
So those that overlapped an attempt are the open ones, and those numbered above the last number before its baseline.
"""

from __future__ import annotations

from typing import NamedTuple

from perdure.store.base import Store


class Touch(NamedTuple):
    source: str  # the probe without `at` and `where`
    shape: str  # its `at` and the names in its `where`: two of one shape read the same rows, or none in common
    probe: str


UNKNOWN = "*"  # as a source and as an action
_RELATED = "source = ? AND (shape != ? OR probe = ?)"
_LAST_AND_OPEN = f"""SELECT (SELECT coalesce(max(n), 0) FROM touches), string_agg(action, ' ')
    FROM touches WHERE open = 1 AND {_RELATED}"""
END = """UPDATE touches SET open = 0, n = (SELECT max(n) + 1 FROM touches)
    WHERE n = (SELECT max(n) FROM touches WHERE source = ? AND open = 1 AND probe = ? AND action = ?)"""


def begin(store: Store, touch: Touch, action_id: str) -> None:
    store.query("INSERT INTO touches (source, shape, probe, open, action) VALUES (?, ?, ?, 1, ?)", (*touch, action_id))


def end(store: Store, touch: Touch, action_id: str) -> None:
    store.query(END, (touch.source, touch.probe, action_id))


def add_unknown(store: Store) -> None:
    """For attempts that the store has missed: from here back, anything may have been touched."""
    store.query("INSERT INTO touches (source, shape, probe, open, action) VALUES (?, '', '', 0, ?)", (UNKNOWN, UNKNOWN))


def last_and_open(store: Store, touch: Touch) -> tuple[int, list[str]]:
    """The highest number so far, and the actions with an open attempt that may bear on `touch`."""
    rows = store.look_up(_LAST_AND_OPEN, touch)
    return int(rows[0][0]), (rows[0][1] or "").split()


def since(store: Store, touch: Touch, last: int, limit: int) -> list[tuple[str, bool]]:
    """Each action with an attempt that ended after `last`, in order, or that is open; and whether it is open."""
    sql = f"""SELECT action, open, n FROM touches WHERE open = 0 AND n > ? AND {_RELATED}
        UNION ALL SELECT action, open, n FROM touches WHERE open = 0 AND n > ? AND source = '{UNKNOWN}'
        UNION ALL SELECT action, open, n FROM touches WHERE open = 1 AND {_RELATED} ORDER BY 2, 3 LIMIT ?"""
    return [(action, bool(is_open)) for action, is_open, _ in store.query(sql, (last, *touch, last, *touch, limit))]
