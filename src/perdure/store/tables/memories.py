"""Stored memories. A *live* one is in default recall; a space has at most one live memory for each key."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from perdure.records import MemoryStatus
from perdure.store.base import Store
from perdure.store.json_conditions import Sql, joined
from perdure.store.tables import watches
from perdure.store.tables.table import Row, Table, marks, plain
from perdure.structs import Record, replace
from perdure.system import clock, ids, values

KINDS = ("fact", "observation", "event", "decision", "lesson", "preference", "work")
_UNSURE = "status = 'unverified' OR coalesce(doubt, conflict) IS NOT NULL"
_TOLD = "status = 'stated' AND kind NOT IN ('observation', 'event') AND quote IS NULL"
_TROUBLED = "live = 1 AND coalesce(doubt, conflict) IS NOT NULL"
STATUSES = ("verified", "stated", "unverified", "pending", "refuted", "superseded", "forgotten", "expired")
# In each of these, the parameter is the time now.
UNEXPIRED = "(expires_at IS NULL OR expires_at > ?)"
OVERDUE = "ended_at IS NULL AND expires_at <= ?"
TIME = "coalesce(occurred, created_at)"
_FEW = 2_000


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
    expires_at: float | None = None
    quote: dict[str, Any] | None = None  # of a reading: the user's `text`, its `turn`, and the `order` of its saying
    drawn: dict[str, str | None] | None = None  # of a turn: the digest of what it said of each key
    consolidated: int | None = None  # of a turn: 1 once a model has read it, and 0 if one failed to

    match = cast("Match | None", None)  # not stored: a search sets it

    def is_overdue(self) -> bool:
        """It has expired, and no writer has ended it yet."""
        return self.expires_at is not None and self.ended_at is None and self.expires_at <= clock.now()

    def was_checked_after(self, at: float) -> bool:
        """A time in the future is from before the clock was set back, and says nothing."""
        return at < (self.checked_at or 0) <= clock.now()


KINDS_BUT_EVENTS = tuple(kind for kind in KINDS if kind != "event")
_AS_JSON = plain("value", "proof", "evidence", "because", "meta", "origin", "anchors", "quote", "drawn")
TABLE = Table("memories", "memory", MemoryRow, as_json=_AS_JSON, read_as={"checked_at": watches.CHECKED_AT})


class Filter(Record):
    """Which memories a listing or a search may return. With no status and no time, the live ones."""

    spaces: Sequence[int]
    kinds: Sequence[str] | None = None
    statuses: Sequence[str] | None = None
    as_of: float | None = None
    thread: str | None = None
    since: float | None = None  # with `until`, of when it occurred, or else of when it was stored
    until: float | None = None
    where: Sql | None = None  # on `meta` alone
    labels: Sequence[Sql] = ()  # ways to look up those that may meet `where`
    also: Sql | None = None  # on any column

    def sql(self, *, by_row: bool = False) -> tuple[str, list[Any]]:
        """The condition. With `by_row` it only tests rows found another way, so it offers the planner no index."""
        parts = [_among(f"space{' + 0' * by_row}", self.spaces), *self._standing(), *self._period()]
        parts += [] if self.kinds is None else [_among("kind", self.kinds)]
        parts += [] if self.thread is None else [Sql("thread = ?", (self.thread,))]
        parts += filter(None, [self.where, _apart(self.also) if self.also and by_row else self.also])
        condition = joined(parts)
        return condition.text, [*condition.parameters]

    def _standing(self) -> list[Sql]:
        now, parts = clock.now(), []
        if self.statuses is not None:
            stored, is_overdue = _among("status", self.statuses), Sql(f"({OVERDUE})", (now,))
            is_not = Sql(f"({OVERDUE}) IS NOT TRUE", (now,))
            parts.append(joined([stored, is_overdue], "OR") if "expired" in self.statuses else joined([stored, is_not]))
        if self.as_of is not None:
            held = f"created_at <= ? AND (ended_at IS NULL OR ended_at > ?) AND {UNEXPIRED}"
            parts.append(Sql(held, (self.as_of, self.as_of, min(self.as_of, now))))
            parts += [Sql("status NOT IN ('pending', 'forgotten')")] if self.statuses is None else []
        return parts or [Sql(f"live = 1 AND {UNEXPIRED}", (now,))]

    def _period(self) -> list[Sql]:
        ends = ((">=", self.since), ("<=", self.until))
        return [Sql(f"{TIME} {sign} ?", (at,)) for sign, at in ends if at is not None]

    def in_trouble(self) -> Filter:
        """Only those that are in doubt or disputed."""
        return replace(self, also=Sql(_TROUBLED))

    def is_narrow(self) -> bool:
        """Whether it asks for more than a kind, a status and a time of belief."""
        return any(one is not None for one in (self.thread, self.since, self.until, self.where, self.also))

    def few(self, store: Store, most: int) -> list[int] | None:
        """The numbers of all the memories that pass, in order, or None if there are more than `most`."""
        for lead in self._leads(store):
            found = store.query(f"{lead.text} LIMIT ?", (*lead.parameters, most + 1))
            if len(found) <= most:
                picked = "n IN (SELECT CAST(pick.value AS BIGINT) FROM json_each(?) pick)"
                condition, parameters = self.sql(by_row=True)
                sql = f"SELECT n FROM memories WHERE {picked} AND {condition} ORDER BY n"
                return [n for (n,) in store.query(sql, (json.dumps([n for (n,) in found]), *parameters))]
        condition, parameters = self.sql()
        found = store.query(f"SELECT n FROM memories WHERE {condition} LIMIT ?", (*parameters, most + 1))
        return sorted(n for (n,) in found) if len(found) <= most else None

    def _leads(self, store: Store) -> Iterator[Sql]:
        """Queries that one index answers, each for all that pass and perhaps more. The cheapest come first."""

        def select(*parts: Sql) -> Sql:
            condition = joined(parts)
            return Sql(f"SELECT n FROM memories WHERE {condition.text}", condition.parameters)

        spaces = _among("space", self.spaces)
        if self.thread is not None:
            yield select(_among("strand", [strand_of(space, self.thread) for space in self.spaces]))
        if period := self._period():
            # No index has the times of events, since every action would pay for it.
            kinds = ["kind != 'event'", *["live IN (0, 1) AND kind = 'event'"] * ("event" in (self.kinds or KINDS))]
            both = joined((select(spaces, Sql(kind), *period) for kind in kinds), "UNION ALL")
            yield Sql(f"SELECT n FROM {both.text} timed", both.parameters)
        for label in self.labels if store.has_labels else ():
            condition = joined([spaces, label])
            yield Sql(f"SELECT memory FROM memory_labels WHERE {condition.text}", condition.parameters)

    def page(self, store: Store, beyond: int, limit: int, *, backwards: bool = False) -> list[MemoryRow]:
        """The next rows after the one numbered `beyond`, or before it."""
        if (numbers := self.few(store, _FEW)) is not None:
            numbers = [n for n in numbers[::-1] if n < beyond] if backwards else [n for n in numbers if n > beyond]
        else:
            condition, parameters = self.sql(by_row=True)
            onward = "n < ? ORDER BY n DESC" if backwards else "n > ? ORDER BY n"
            sql = f"SELECT n FROM memories WHERE {condition} AND {onward} LIMIT ?"
            numbers = [n for (n,) in store.query(sql, (*parameters, beyond, limit))]
        return TABLE.numbered(store, numbers[:limit])

    def admits(self, row: MemoryRow) -> bool:
        """By its kind, its status and its time."""
        at = row.created_at if row.occurred is None else row.occurred
        is_in_period = (self.since is None or self.since <= at) and (self.until is None or at <= self.until)
        return is_in_period and row.kind in (self.kinds or KINDS) and row.status in (self.statuses or STATUSES)


def _apart(condition: Sql) -> Sql:
    """In a query of its own, since a search joins `json_each`, which has a `key` and a `value` too."""
    tables = "(SELECT n AS this) one, memories"
    return Sql(
        f"EXISTS (SELECT 1 FROM {tables} WHERE memories.n = one.this AND {condition.text})", condition.parameters
    )


def _among(column: str, allowed: Sequence[Any]) -> Sql:
    return Sql(f"{column} IN ({marks(allowed)})", (*allowed,))


def strand_of(space: int, thread: str) -> int:
    return int(ids.derived("", space, thread)[:15], 16)


def overdue(store: Store, spaces: Sequence[int], limit: int = -1) -> list[int]:
    sql = f"SELECT n FROM memories WHERE space IN ({marks(spaces)}) AND {OVERDUE} LIMIT ?"
    return [n for (n,) in store.query(sql, (*spaces, clock.now(), limit))]


def live_for_key(store: Store, space: int, key: str) -> MemoryRow | None:
    return TABLE.first(store, "space = ? AND key = ? AND live = 1", (space, key))


def live_for_keys(store: Store, space: int, keys: Sequence[str]) -> list[MemoryRow]:
    condition = f"space = ? AND live = 1 AND key IS NOT NULL AND key IN ({marks(keys)}) AND {UNEXPIRED}"
    return TABLE.where(store, condition, (space, *keys, clock.now()))


def with_key(store: Store, space: int, key: str) -> list[MemoryRow]:
    return TABLE.where(store, "space = ? AND key = ?", (space, key))


def under(prefix: str) -> Sql:
    """Text is ordered by its code points. The last of them is not printable, so no key has it."""
    return Sql("key IS NOT NULL AND key >= ? AND key < ?", (prefix, prefix + "\U0010ffff"))


def live_under(store: Store, space: int, prefix: str) -> list[MemoryRow]:
    return by_key(store, Filter(spaces=[space], also=under(prefix)))


def each_key(store: Store, spaces: Sequence[int], prefix: str = "") -> dict[str | None, MemoryRow]:
    """The live memory for each key that starts so. Where several spaces have a key, the first one's."""
    return {row.key: row for space in spaces[::-1] for row in live_under(store, space, prefix)}


def by_key(store: Store, allowed: Filter, limit: int = -1, offset: int = 0) -> list[MemoryRow]:
    condition, parameters = allowed.sql()
    return TABLE.where(store, f"{condition} ORDER BY key LIMIT ? OFFSET ?", (*parameters, limit, offset))


def keys(store: Store, allowed: Filter) -> list[str]:
    condition, parameters = allowed.sql()
    return [key for (key,) in store.query(f"SELECT key FROM memories WHERE {condition}", parameters)]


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
    standing = UNEXPIRED + ("" if believed is None else f" AND {'NOT ' * believed}({_UNSURE})")
    numbers = [
        n
        for space in spaces
        for kind in kinds
        for (n,) in store.query(
            f"SELECT n FROM memories WHERE space = ? AND live = 1 AND kind = ? AND {standing} ORDER BY n DESC LIMIT ?",
            (space, kind, clock.now(), limit),
        )
    ]
    return TABLE.numbered(store, sorted(numbers, reverse=True)[:limit])


def live_counts(store: Store, spaces: Sequence[int], kinds: Sequence[str]) -> tuple[int, int]:
    """How many live memories of these kinds are believed, and how many are unverified or in doubt."""
    condition, parameters = Filter(spaces=spaces, kinds=kinds).sql()
    counts = dict(store.query(f"SELECT {_UNSURE}, count(*) FROM memories WHERE {condition} GROUP BY 1", parameters))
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


def newest_where(store: Store, spaces: Sequence[int], condition: str, limit: int) -> list[MemoryRow]:
    """`condition` repeats that of a partial index, so the cost does not grow with the other memories."""
    sql = f"space = ? AND {condition} AND {UNEXPIRED} ORDER BY n DESC LIMIT ?"
    rows = [row for space in spaces for row in TABLE.where(store, sql, (space, clock.now(), limit))]
    return sorted(rows, key=lambda row: row.n, reverse=True)[:limit]


def troubled(store: Store, spaces: Sequence[int], limit: int) -> list[MemoryRow]:
    """Live memories that are in doubt or disputed."""
    return newest_where(store, spaces, _TROUBLED, limit)


def told(store: Store, spaces: Sequence[int], limit: int) -> list[MemoryRow]:
    """What the operator has stated, but for the turns of chats and a model's readings of them."""
    return newest_where(store, spaces, _TOLD, limit)


def count_told(store: Store, spaces: Sequence[int]) -> int:
    """Up to 10,000 a space, so that the count costs a wake little."""
    sql = f"SELECT count(*) FROM (SELECT 1 FROM memories WHERE space = ? AND {_TOLD} AND {UNEXPIRED} LIMIT 10000) told"
    return sum(store.scalar(sql, (space, clock.now())) for space in spaces)


def count_pending(store: Store, spaces: Sequence[int]) -> int:
    condition = f"space IN ({marks(spaces)}) AND status = 'pending' AND {UNEXPIRED}"
    return TABLE.count(store, condition, (*spaces, clock.now()))


def count_troubled(store: Store, spaces: Sequence[int]) -> int:
    return sum(TABLE.count(store, f"space = ? AND {_TROUBLED} AND {UNEXPIRED}", (one, clock.now())) for one in spaces)


def drifted(store: Store, spaces: Sequence[int], since: float, limit: int) -> list[MemoryRow]:
    condition = f"space = ? AND drifted_at >= ? AND status IN ('verified', 'refuted') AND {UNEXPIRED}"
    condition += " ORDER BY drifted_at DESC LIMIT ?"
    return [row for space in spaces for row in TABLE.where(store, condition, (space, since, clock.now(), limit))]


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


def count_live(store: Store, spaces: Sequence[int]) -> int:
    """How many memories are live, events aside. Kept as a running count, since every wake asks."""
    return count_live_in(store, marks(spaces), spaces)


def count_live_in(store: Store, spaces: str, parameters: Sequence[int]) -> int:
    """`spaces` is a list or a query. `+ 0` keeps the planner on the index of those that expire."""
    gone = f"space IN ({spaces}) AND {OVERDUE} AND live + 0 = 1 AND kind || '' != 'event'"
    sql = f"SELECT sum(live) - (SELECT count(*) FROM memories WHERE {gone}) FROM spaces WHERE n IN ({spaces})"
    return int(store.scalar(sql, (*parameters, clock.now(), *parameters)) or 0)


def note_live(store: Store, row: MemoryRow, change: int) -> None:
    if row.kind != "event":
        store.query("UPDATE spaces SET live = live + ? WHERE n = ?", (change, row.space))


def recount_live(store: Store) -> None:
    live = "SELECT count(*) FROM memories WHERE space = spaces.n AND live = 1 AND kind != 'event'"
    store.query(f"UPDATE spaces SET live = ({live})")


def verified_without_evidence(store: Store) -> list[str]:
    rows = store.query("SELECT id FROM memories WHERE status = 'verified' AND coalesce(evidence, '[]') = '[]'")
    return [memory_id for (memory_id,) in rows]
