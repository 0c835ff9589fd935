"""What lets a recheck pass over a fact: the stamp of the file that it was read from, or that its probe is slow.

A row has its memory's number, and counts only while that memory's `tried_at` is the one in the row. So any other write
of a check's result outdates it. A *sweep* compares all the stamps of a space and removes those that differ. That makes
one time, `spaces.swept_at`, stand for every fact that still has a stamp.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from perdure.store.base import Store
from perdure.store.tables.table import NUMBERS, marks

_WATCHES = """SELECT m.n, m.tried_at, path, w.status, sha256, cut_at FROM memories m
    LEFT JOIN watches w ON w.n = m.n AND w.tried_at = m.tried_at WHERE """
_WATCHED = "m.space = ? AND m.live = 1 AND m.tried_at IS NOT NULL"
_AMONG = f"n IN ({NUMBERS})"
# In place of the column of that name, for every read of `memories`.
CHECKED_AT = """CASE WHEN tried_at IS NULL THEN checked_at ELSE coalesce((
    SELECT swept_at FROM watches w JOIN spaces s ON s.n = w.space
    WHERE w.n = memories.n AND w.tried_at = memories.tried_at AND path IS NOT NULL AND swept_at > memories.checked_at
), checked_at) END"""


class Watch(NamedTuple):
    """A fact that is rechecked unasked."""

    n: int
    tried_at: float
    path: str | None = None  # as a stored path, so that a copy of a project looks at its own files
    status: str | None = None
    sha256: str | None = None
    cut_at: float | None = None  # when its probe last outlasted a recheck that had a time limit


def of_space(store: Store, space: int) -> list[Watch]:
    return [*map(Watch._make, store.query(_WATCHES + _WATCHED, (space,)))]


def of_memories(store: Store, numbers: Sequence[int]) -> dict[int, Watch]:
    rows = store.query(f"{_WATCHES}m.n IN ({marks(numbers)})", numbers) if numbers else ()
    return {row[0]: Watch._make(row) for row in rows}


def numbers(store: Store, space: int) -> list[int]:
    return [n for (n,) in store.query(f"SELECT n FROM memories m WHERE {_WATCHED}", (space,))]


def count(store: Store, space: int) -> int:
    return int(store.scalar(f"SELECT count(*) FROM memories m WHERE {_WATCHED}", (space,)))


def latest(store: Store, space: int, before: float) -> float | None:
    sql = f"SELECT tried_at FROM memories m WHERE {_WATCHED} AND tried_at < ? ORDER BY tried_at DESC LIMIT 1"
    at: float | None = store.scalar(sql, (space, before))
    return at


def waiting_since(store: Store, space: int) -> list[float]:
    """When the stalest fact with no stamp had its turn, and when those with one did."""
    first = f"{_WATCHES}{_WATCHED} AND path IS NULL ORDER BY m.tried_at LIMIT 1"
    stamped = """SELECT coalesce(swept_at, w.tried_at) FROM watches w JOIN spaces s ON s.n = w.space
        CROSS JOIN memories m ON m.n = w.n AND m.tried_at = w.tried_at AND m.live = 1
        WHERE w.space = ? AND path IS NOT NULL LIMIT 1"""
    return [row[1] for row in store.query(first, (space,))] + [at for (at,) in store.query(stamped, (space,))]


def put(store: Store, watch: Watch) -> None:
    """Does nothing if the memory has ended meanwhile, or has had another turn."""
    store.query(
        """INSERT INTO watches (n, space, tried_at, path, status, sha256, cut_at)
        SELECT n, space, tried_at, ?, ?, ?, CAST(? AS DOUBLE PRECISION) FROM memories
        WHERE n = ? AND live = 1 AND tried_at = ?
        ON CONFLICT (n) DO UPDATE SET tried_at = excluded.tried_at, path = excluded.path, status = excluded.status,
        sha256 = excluded.sha256, cut_at = excluded.cut_at""",
        (*watch[2:], watch.n, watch.tried_at),
    )


def remove(store: Store, n: int) -> None:
    store.query("DELETE FROM watches WHERE n = ?", (n,))


def end_sweep(store: Store, space: int, began: float, differing: Sequence[int]) -> None:
    if differing:
        numbers = (json.dumps(differing),)
        store.query(f"UPDATE memories SET checked_at = {CHECKED_AT} WHERE {_AMONG}", numbers)
        store.query(f"DELETE FROM watches WHERE {_AMONG}", numbers)
    store.query("UPDATE spaces SET swept_at = ? WHERE n = ?", (began, space))


def note_turns(store: Store, numbers: Sequence[int], at: float) -> None:
    """These have had their turn, whatever came of it."""
    sql = f"UPDATE memories SET tried_at = ? WHERE {_AMONG} AND live = 1 AND tried_at IS NOT NULL"
    store.query(sql, (at, json.dumps(numbers)))


def note_unchanged(store: Store, numbers: Sequence[int], checked_at: float, at: float) -> None:
    """One that has been put in doubt meanwhile keeps its place in the queue."""
    sql = f"""UPDATE memories
        SET checked_at = ?, tried_at = CASE WHEN tried_at IS NOT NULL THEN CAST(? AS DOUBLE PRECISION) END
        WHERE {_AMONG} AND live = 1 AND doubt IS NULL"""
    store.query(sql, (checked_at, at, json.dumps(numbers)))
