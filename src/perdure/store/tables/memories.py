"""Stored memories. A *live* one is in default recall; a space has at most one live memory for each key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from perdure.records import MemoryStatus
from perdure.store.base import Store
from perdure.store.tables import watches
from perdure.store.tables.table import Row, Table, marks, plain
from perdure.structs import Record
from perdure.system import values

KINDS = ("fact", "observation", "event", "decision", "lesson", "preference", "work")
_UNSURE = "status = 'unverified' OR coalesce(doubt, conflict) IS NOT NULL"
_TOLD = "status = 'stated' AND kind NOT IN ('observation', 'event') AND quote IS NULL"
_TROUBLED = "live = 1 AND coalesce(doubt, conflict) IS NOT NULL"
STATUSES = ("verified", "stated", "unverified", "pending", "refuted", "superseded", "forgotten")


class Match(NamedTuple):
    """How a search found a memory."""

    score: float
    passage: str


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
    strand: int | None = None  # a hash of its space and thread, which outlasts the thread's name
    position: int | None = None
    speaker: str | None = None
    meta: dict[str, Any] | None = None
    terms: str | None = None  # what it is found by
    fresh_for: float | None = None
    created_at: float
    checked_at: float | None = None  # when its check last held
    tried_at: float | None = None  # when a recheck last ran its check; None if none turns to it unasked
    drifted_at: float | None = None  # when a recheck found that the world had moved
    ended_at: float | None = None
    origin: dict[str, str] | None = None  # the `branch`, `commit` and `session` that it was made in
    anchors: dict[str, Any] | None = None  # a `workspace`, and in `items` the fingerprints of the code that it names
    quote: dict[str, Any] | None = None  # of a reading: the user's `text`, its `turn`, and the `order` of its saying
    drawn: dict[str, str | None] | None = None  # of a turn: the digest of what it said of each key
    consolidated: int | None = None  # of a turn: 1 once a model has read it, and 0 if one failed to

    match = cast("Match | None", None)  # not stored: a search sets it


KINDS_BUT_EVENTS = tuple(kind for kind in KINDS if kind != "event")
_AS_JSON = plain("value", "proof", "evidence", "because", "meta", "origin", "anchors", "quote", "drawn")
TABLE = Table("memories", "memory", MemoryRow, as_json=_AS_JSON, read_as={"checked_at": watches.CHECKED_AT})


class Filter(Record):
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

    def admits(self, row: MemoryRow) -> bool:
        """By its kind and status."""
        return row.kind in (self.kinds or KINDS) and row.status in (self.statuses or STATUSES)


def live_for_key(store: Store, space: int, key: str) -> MemoryRow | None:
    return TABLE.first(store, "space = ? AND key = ? AND live = 1", (space, key))


def with_key(store: Store, space: int, key: str) -> list[MemoryRow]:
    return TABLE.where(store, "space = ? AND key = ?", (space, key))


def live_under(store: Store, space: int, prefix: str) -> list[MemoryRow]:
    """Text is ordered by its code points. The last of them is not printable, so no key has it."""
    condition = "space = ? AND live = 1 AND key IS NOT NULL AND key >= ? AND key < ? ORDER BY key"
    return TABLE.where(store, condition, (space, prefix, prefix + "\U0010ffff"))


def for_key_as_of(store: Store, space: int, key: str, at: float) -> MemoryRow | None:
    condition, parameters = Filter(spaces=[space], as_of=at).sql()
    return TABLE.first(store, f"key = ? AND {condition} ORDER BY created_at DESC", (key, *parameters))


def same_value(store: Store, row: MemoryRow) -> list[MemoryRow]:
    condition = "space = ? AND key = ? AND (value_digest = ? OR value = ?)"
    return TABLE.where(store, condition, (row.space, row.key, row.value_digest, values.dumps(row.value)))


def events_of(store: Store, space: int, action_id: str) -> list[MemoryRow]:
    return TABLE.where(store, "space = ? AND live IN (0, 1) AND kind = 'event' AND action = ?", (space, action_id))


def with_content(store: Store, content: str | None) -> list[MemoryRow]:
    return TABLE.where(store, "content = ?", (content,))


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
    return TABLE.numbered(store, sorted(numbers, reverse=True)[:limit])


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


def checked_only_when_asked(store: Store, spaces: Sequence[int]) -> Iterator[MemoryRow]:
    condition = f"space IN ({marks(spaces)}) AND live = 1 AND proof IS NOT NULL AND tried_at IS NULL"
    return TABLE.stream(store, condition, spaces)


def troubled_numbers(store: Store, space: int) -> set[int]:
    return {n for (n,) in store.query(f"SELECT n FROM memories WHERE space = ? AND {_TROUBLED}", (space,))}


def _newest_where(store: Store, spaces: Sequence[int], condition: str, limit: int) -> list[MemoryRow]:
    """`condition` repeats that of a partial index, so the cost does not grow with the other memories."""
    sql = f"space = ? AND {condition} ORDER BY n DESC LIMIT ?"
    rows = [row for space in spaces for row in TABLE.where(store, sql, (space, limit))]
    return sorted(rows, key=lambda row: row.n, reverse=True)[:limit]


def troubled(store: Store, spaces: Sequence[int], limit: int) -> list[MemoryRow]:
    """Live memories that are in doubt or disputed."""
    return _newest_where(store, spaces, _TROUBLED, limit)


def told(store: Store, spaces: Sequence[int], limit: int) -> list[MemoryRow]:
    """What the operator has stated, but for the turns of chats and a model's readings of them."""
    return _newest_where(store, spaces, _TOLD, limit)


def count_told(store: Store, spaces: Sequence[int]) -> int:
    """Up to 10,000 a space, so that the count costs a wake little."""
    sql = f"SELECT count(*) FROM (SELECT 1 FROM memories WHERE space = ? AND {_TOLD} LIMIT 10000) told"
    return sum(store.scalar(sql, (space,)) for space in spaces)


def count_pending(store: Store, spaces: Sequence[int]) -> int:
    return TABLE.count(store, f"space IN ({marks(spaces)}) AND status = 'pending'", spaces)


def count_troubled(store: Store, spaces: Sequence[int]) -> int:
    return sum(TABLE.count(store, f"space = ? AND {_TROUBLED}", (space,)) for space in spaces)


def drifted(store: Store, spaces: Sequence[int], since: float, limit: int) -> list[MemoryRow]:
    condition = "space = ? AND drifted_at >= ? AND status IN ('verified', 'refuted') ORDER BY drifted_at DESC LIMIT ?"
    return [row for space in spaces for row in TABLE.where(store, condition, (space, since, limit))]


def like(store: Store, row: MemoryRow, *, any_key: bool) -> list[MemoryRow]:
    """Other memories with this one's text, thread, speaker and time: the live ones first, then the newest."""
    columns = [
        "content",
        "strand",
        "speaker",
        "occurred",
        *["key"] * (not any_key),
        *["position"] * (row.position is not None),
    ]
    same = "content = ?" + "".join(f" AND {column} IS NOT DISTINCT FROM ?" for column in columns[1:])
    condition = f"{same} AND id != ? ORDER BY live DESC, n DESC LIMIT 50"
    return TABLE.where(store, condition, [*(getattr(row, column) for column in columns), row.id])


def withdrawn(store: Store, content: str) -> list[MemoryRow]:
    return TABLE.where(store, "content = ? AND status IN ('refuted', 'forgotten') ORDER BY n DESC", (content,))


def live_work(store: Store, space: int, path: object) -> MemoryRow | None:
    return TABLE.first(store, "space = ? AND live = 1 AND kind = 'work' AND meta ->> 'path' = ?", (space, str(path)))


class Turn(NamedTuple):
    n: int
    content: str
    text: str  # empty once it is forgotten
    speaker: str | None


def turns(store: Store, strand: int) -> dict[int, Turn]:
    """The newest memory at each position of a thread."""
    rows = store.query(
        "SELECT position, n, content, text, speaker FROM memories WHERE strand = ? ORDER BY n", (strand,)
    )
    return {position: Turn(*turn) for position, *turn in rows}


def next_position(store: Store, strand: int) -> int:
    return int(store.scalar("SELECT coalesce(max(position) + 1, 0) FROM memories WHERE strand = ?", (strand,)))


def count_live(store: Store, spaces: Sequence[int]) -> int:
    """How many memories are live, events aside. Kept as a running count, since every wake asks."""
    return int(store.scalar(f"SELECT sum(live) FROM spaces WHERE n IN ({marks(spaces)})", spaces) or 0)


def note_live(store: Store, row: MemoryRow, change: int) -> None:
    if row.kind != "event":
        store.query("UPDATE spaces SET live = live + ? WHERE n = ?", (change, row.space))


def recount_live(store: Store) -> None:
    live = "SELECT count(*) FROM memories WHERE space = spaces.n AND live = 1 AND kind != 'event'"
    store.query(f"UPDATE spaces SET live = ({live})")


def verified_without_evidence(store: Store) -> list[str]:
    rows = store.query("SELECT id FROM memories WHERE status = 'verified' AND coalesce(evidence, '[]') = '[]'")
    return [memory_id for (memory_id,) in rows]
