"""The calls that read memories, as a caller spells them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from perdure.authority.context import Context
from perdure.memory import recall, views
from perdure.records import Memory
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter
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


def get(ctx: Context, key: str, as_of: clock.Moment | None) -> Memory | None:
    """A scope's own memory for a key comes before an unscoped one."""
    required(key, "the key", limits.NAME_CHARS)
    for space in ctx.readable():
        if as_of is None:
            row = memories.live_for_key(ctx.store, space, key)
        else:
            row = memories.for_key_as_of(ctx.store, space, key, clock.instant(as_of, "as_of"))
        if row:
            return views.public(ctx, row)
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
    ctx: Context, query: str, limit: int, kind: Names, status: Names, as_of: clock.Moment | None
) -> list[Memory]:
    rows = recall.find(ctx, query, _filter(ctx, kind, status, as_of), values.whole(limit, "limit", 0, 10_000))
    return [views.public(ctx, row) for row in rows]


def every(ctx: Context, kind: Names, status: Names, as_of: clock.Moment | None) -> Iterator[Memory]:
    rows = memories.TABLE.stream(ctx.store, *_filter(ctx, kind, status, as_of).sql())
    return (views.public(ctx, row) for row in rows)
