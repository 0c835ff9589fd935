"""The calls that read memories, as a caller spells them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.memory import current, recall, user_words, views
from perdure.records import Memory
from perdure.store import json_conditions
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.system import clock, limits, values
from perdure.system.text import choices, required

Names = str | Sequence[str] | None
_MOST = 10_000


def filter_of(
    ctx: Context,
    *,
    kind: Names = None,
    status: Names = None,
    as_of: clock.Moment | None = None,
    where: Mapping[str, Any] | None = None,
    thread: str | None = None,
    since: clock.Moment | clock.Duration | None = None,
    until: clock.Moment | clock.Duration | None = None,
) -> Filter:
    first = None if since is None else clock.from_now(since, "since", -1, clock.instant)
    last = None if until is None else clock.from_now(until, "until", -1, clock.through)
    if first is not None and last is not None and first > last:
        raise BadInput(f"`since` ({since}) is later than `until` ({until})")
    thread = str(thread) if isinstance(thread, int) else thread  # as `remember` takes it
    return Filter(
        spaces=ctx.readable(),
        kinds=choices(kind, "kind", memories.KINDS),
        statuses=choices(status, "status", memories.STATUSES),
        as_of=None if as_of is None else clock.through(as_of, "as_of"),
        where=None if where in (None, {}) else json_conditions.matching("meta", where, "`where`"),
        labels=[*json_conditions.labels(values.plain(where, "`where`"))] if where else (),
        thread=None if thread is None else required(thread, "`thread`", limits.NAME_CHARS),
        since=first,
        until=last,
    )


def get(ctx: Context, key: str, as_of: clock.Moment | None, *, recheck: bool = False) -> Memory | None:
    """A scope's own memory for a key comes before an unscoped one."""
    required(key, "the key", limits.NAME_CHARS)
    for space in ctx.readable():
        if as_of is None:
            row = memories.live_for_key(ctx.store, space, key)
            row = None if row and row.is_overdue() else row
        else:
            row = memories.for_key_as_of(ctx.store, space, key, clock.through(as_of, "as_of"))
        if row and not (recheck and as_of is None):
            return views.public(ctx, row)
        if row and (found := current.of(ctx, [row])):
            return found[0]
    return None


def keyed(ctx: Context, prefix: str) -> list[Memory]:
    if prefix != "":
        required(prefix, "the prefix", limits.NAME_CHARS)
    rows = memories.each_key(ctx.store, ctx.readable(), prefix)
    return [views.public(ctx, rows[key]) for key in sorted(rows, key=str)]


def by_id(ctx: Context, memory_id: str) -> Memory:
    return views.public(ctx, memories.TABLE.find(ctx.store, memory_id, ctx.readable()))


def search(
    ctx: Context,
    query: str,
    allowed: Filter,
    limit: int,
    *,
    min_score: float = 0,
    rerank: bool = False,
    recheck: bool = False,
) -> list[Memory]:
    limit = values.whole(limit, "limit", 0, _MOST)
    if isinstance(min_score, bool) or not isinstance(min_score, int | float) or not 0 <= min_score <= 1:
        raise BadInput(f"`min_score` must be a number from 0 to 1, not {min_score!r:.40}")
    rows = recall.find(ctx, query, allowed, limit, min_score=min_score, rerank=values.flag(rerank, "rerank"))
    shown = [*_shown(ctx, rows, allowed, recheck, writes=True)]
    for place, word in user_words.places(ctx, query, allowed, rows):
        if word.match and word.match.score >= min_score:
            shown.insert(place, views.public(ctx, word))
    return shown[:limit]


def every(
    ctx: Context,
    allowed: Filter,
    *,
    limit: int | None = None,
    after: str | Memory | None = None,
    recheck: bool = False,
) -> Iterator[Memory]:
    """`after` marks a place and not a count, so memories that come or go between pages shift nothing."""
    last = after.id if isinstance(after, Memory) else after
    beyond = 0 if last is None else memories.TABLE.find(ctx.store, last, allowed.spaces).n
    rows: Iterable[MemoryRow]
    if limit is None:
        condition, parameters = allowed.sql()
        rows = memories.TABLE.stream(ctx.store, f"{condition} AND n > ?", (*parameters, beyond))
    else:
        rows = allowed.page(ctx.store, beyond, values.whole(limit, "limit", 0, _MOST))
    return _shown(ctx, rows, allowed, recheck, writes=False)


def _shown(
    ctx: Context, rows: Iterable[MemoryRow], allowed: Filter, recheck: bool, *, writes: bool
) -> Iterator[Memory]:
    """What was believed at an earlier time is not for a recheck to change."""
    if recheck and allowed.as_of is None:
        return current.each_of(ctx, rows, allowed, writes=writes)
    return (views.public(ctx, row) for row in rows)
