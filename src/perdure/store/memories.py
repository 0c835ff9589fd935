"""Stored memories. A *live* one is in default recall; a space has at most one live memory for each key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perdure.records import MemoryStatus
from perdure.store.sqlite import Store
from perdure.store.table import Row, Table, marks

KINDS = ("fact", "observation", "event", "decision", "lesson", "preference", "work")
_UNSURE = "status = 'unverified' OR doubt IS NOT NULL"
STATUSES = ("verified", "stated", "unverified", "pending", "refuted", "superseded", "forgotten")


@dataclass(kw_only=True, slots=True)
class MemoryRow(Row):
    kind: str
    status: MemoryStatus
    source: str
    live: bool = True
    key: str | None = None
    doubt: str | None = None
    text: str
    value: Any = None
    value_digest: str | None = None
    content: str | None = None  # a keyed hash of what it says, to know it when it comes again
    proof: dict[str, Any] | None = None  # its check, with that check's probe, workspace and author
    evidence: list[dict[str, Any]] | None = None
    action: str | None = None  # the action that earned it
    previous: str | None = None
    changed_from: str | None = None
    conflict: str | None = None  # a claim against it that no probe has settled
    because: list[str] | None = None
    confidence: float | None = None
    occurred: float | None = None
    thread: str | None = None
    position: int | None = None
    speaker: str | None = None
    meta: dict[str, Any] | None = None
    terms: str | None = None  # what it is found by
    fresh_for: float | None = None
    created_at: float
    checked_at: float | None = None  # when its check last held
    tried_at: float | None = None  # when a wake last turned to it; None if wakes leave it alone
    ended_at: float | None = None


TABLE = Table("memories", "memory", MemoryRow, as_json=("value", "proof", "evidence", "because", "meta"))


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Which memories a listing or a search may return. With no status and no time, the live ones."""

    spaces: Sequence[int]
    kinds: Sequence[str] | None = None
    statuses: Sequence[str] | None = None
    as_of: float | None = None

    def sql(self, *, by_row: bool = False) -> tuple[str, list[Any]]:
        """The condition. With `by_row` it only tests rows found another way, so it offers the planner no index."""
        conditions: list[str] = [f"space{' + 0' * by_row} IN ({marks(self.spaces)})"]
        parameters: list[Any] = [*self.spaces]
        for column, allowed in (("kind", self.kinds), ("status", self.statuses)):
            if allowed is not None:
                conditions.append(f"{column} IN ({marks(allowed)})")
                parameters += allowed
        if self.as_of is not None:
            conditions.append("created_at <= ? AND (ended_at IS NULL OR ended_at > ?)")
            parameters += [self.as_of, self.as_of]
            if self.statuses is None:
                conditions.append("status NOT IN ('pending', 'forgotten')")
        elif self.statuses is None:
            conditions.append("live = 1")
        return " AND ".join(conditions), parameters


def live_for_key(store: Store, space: int, key: str) -> MemoryRow | None:
    return TABLE.first(store, "space = ? AND key = ? AND live = 1", (space, key))


def for_key_as_of(store: Store, space: int, key: str, at: float) -> MemoryRow | None:
    condition, parameters = Filter(spaces=[space], as_of=at).sql()
    return TABLE.first(store, f"key = ? AND {condition} ORDER BY created_at DESC", (key, *parameters))


def successor(store: Store, row: MemoryRow) -> MemoryRow | None:
    condition = "space = ? AND key = ? AND created_at >= ? AND previous = ?"
    return TABLE.first(store, condition, (row.space, row.key, row.created_at, row.id))


def newest(
    store: Store, spaces: Sequence[int], kinds: Sequence[str], limit: int, *, believed: bool | None = None
) -> list[MemoryRow]:
    """The newest live memories: all, or only those that are `believed`, or only the others."""
    standing = "" if believed is None else f"AND {'NOT ' * believed}({_UNSURE})"
    numbers = [
        n
        for space in spaces
        for kind in kinds
        for (n,) in store.query(
            f"SELECT n FROM memories WHERE space = ? AND live = 1 AND kind = ? {standing} ORDER BY n DESC LIMIT ?",
            (space, kind, limit),
        )
    ]
    return numbered(store, sorted(numbers, reverse=True)[:limit])


def numbered(store: Store, numbers: Sequence[int]) -> list[MemoryRow]:
    """The rows with these numbers, in the order given."""
    rows = {row.n: row for row in TABLE.where(store, f"n IN ({marks(numbers)})", numbers)} if numbers else {}
    return [rows[n] for n in numbers if n in rows]


def live_counts(store: Store, spaces: Sequence[int], kinds: Sequence[str]) -> tuple[int, int]:
    """How many live memories of these kinds are believed, and how many are unverified or in doubt."""
    condition = f"space IN ({marks(spaces)}) AND live = 1 AND kind IN ({marks(kinds)})"
    counts = dict(
        store.query(f"SELECT {_UNSURE}, count(*) FROM memories WHERE {condition} GROUP BY 1", (*spaces, *kinds))
    )
    return counts.get(False, 0), counts.get(True, 0)


def stalest(store: Store, spaces: Sequence[int], before: float, limit: int) -> list[MemoryRow]:
    condition = "space = ? AND live = 1 AND tried_at IS NOT NULL AND tried_at < ? ORDER BY tried_at LIMIT ?"
    rows = [row for space in spaces for row in TABLE.where(store, condition, (space, before, limit))]
    return sorted(rows, key=lambda row: row.tried_at or 0)[:limit]


def with_checks(store: Store, spaces: Sequence[int]) -> list[MemoryRow]:
    return TABLE.where(store, f"space IN ({marks(spaces)}) AND live = 1 AND proof IS NOT NULL ORDER BY n", spaces)


def doubted(store: Store, spaces: Sequence[int], limit: int) -> list[MemoryRow]:
    condition = "space = ? AND live = 1 AND doubt IS NOT NULL ORDER BY n DESC LIMIT ?"
    return [row for space in spaces for row in TABLE.where(store, condition, (space, limit))][:limit]


def verified_without_evidence(store: Store) -> list[str]:
    rows = store.query("SELECT id FROM memories WHERE status = 'verified' AND coalesce(evidence, '[]') = '[]'")
    return [memory_id for (memory_id,) in rows]
