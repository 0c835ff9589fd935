"""The calls that read memories, as a caller spells them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from perdure.authority.context import Context
from perdure.memory import current, recall, user_words, views
from perdure.records import Memory
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.system import clock, limits, values
from perdure.system.text import choices, required

Names = str | Sequence[str] | None


def _filter(ctx: Context, kind: Names, status: Names, as_of: clock.Moment | None) -> Filter:
    return Filter(
        spaces=ctx.readable(),
        kinds=choices(kind, "kind", memories.KINDS),
        statuses=choices(status, "status", memories.STATUSES),
        as_of=None if as_of is None else clock.instant(as_of, "as_of"),
    )


def get(ctx: Context, key: str, as_of: clock.Moment | None, *, recheck: bool = False) -> Memory | None:
    """A scope's own memory for a key comes before an unscoped one."""
    required(key, "the key", limits.NAME_CHARS)
    for space in ctx.readable():
        if as_of is None:
            row = memories.live_for_key(ctx.store, space, key)
        else:
            row = memories.for_key_as_of(ctx.store, space, key, clock.instant(as_of, "as_of"))
        if row and not (recheck and as_of is None):
            return views.public(ctx, row)
        if row and (found := current.of(ctx, [row])):
            return found[0]
    return None


def keyed(ctx: Context, prefix: str) -> list[Memory]:
    if prefix != "":
        required(prefix, "the prefix", limits.NAME_CHARS)
    # The spaces that `get` tries first come last, and so win.
    rows = {row.key: row for space in ctx.readable()[::-1] for row in memories.live_under(ctx.store, space, prefix)}
    return [views.public(ctx, rows[key]) for key in sorted(rows, key=str)]


def by_id(ctx: Context, memory_id: str) -> Memory:
    return views.public(ctx, memories.TABLE.find(ctx.store, memory_id, ctx.readable()))


def search(
    ctx: Context,
    query: str,
    limit: int,
    kind: Names,
    status: Names,
    as_of: clock.Moment | None,
    *,
    recheck: bool = False,
) -> list[Memory]:
    allowed = _filter(ctx, kind, status, as_of)
    rows = recall.find(ctx, query, allowed, values.whole(limit, "limit", 0, 10_000))
    shown = [*_shown(ctx, rows, allowed, recheck, writes=True)]
    for place, word in user_words.places(ctx, query, allowed, rows):
        shown.insert(place, views.public(ctx, word))
    return shown[:limit]


def every(
    ctx: Context, kind: Names, status: Names, as_of: clock.Moment | None, *, recheck: bool = False
) -> Iterator[Memory]:
    allowed = _filter(ctx, kind, status, as_of)
    return _shown(ctx, memories.TABLE.stream(ctx.store, *allowed.sql()), allowed, recheck, writes=False)


def _shown(
    ctx: Context, rows: Iterable[MemoryRow], allowed: Filter, recheck: bool, *, writes: bool
) -> Iterator[Memory]:
    """What was believed at an earlier time is not for a recheck to change."""
    if recheck and allowed.as_of is None:
        return current.each_of(ctx, rows, allowed, writes=writes)
    return (views.public(ctx, row) for row in rows)
