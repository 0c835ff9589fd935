"""Memories that are about to be shown. Each is rechecked first if that is cheap, or if it is past its freshness."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from perdure.authority.context import Context
from perdure.checks.base import KINDS, Check
from perdure.checks.pool import Pool
from perdure.memory import anchors, facts, rechecks
from perdure.records import Memory
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.store.tables.table import PAGE

_LOCAL_SECONDS, _STALE_SECONDS = 0.5, 3.0


def is_cheap(row: MemoryRow) -> bool:
    if not row.proof or row.tried_at is None:
        return False
    check = Check.stored(row.proof["check"])
    return check.kind in KINDS and not (check.is_remote or check.runs_code or (check.kind == "sql" and check.env_names))


def _is_of_a_tool(row: MemoryRow) -> bool:
    """Nobody chose a `fresh_for` for a fact that a derived check earned."""
    return bool(row.proof) and Check.stored((row.proof or {})["check"]).shows is not None


def look(ctx: Context, rows: Sequence[MemoryRow], *, writes: bool = True, remote: bool = True) -> rechecks.Round:
    """Without `writes` a change is only shown. A page that refreshes itself does without `remote`."""
    writes, wanted = writes and ctx.store.writable, rechecks.with_premises(ctx, rows)
    anchors.follow(ctx, wanted, writes=writes)
    watched = [row for row in wanted if remote and row.live and row.tried_at is not None]
    stale = [row for row in watched if facts.is_past_freshness(row) or _is_of_a_tool(row)]
    with rechecks.Round(ctx, Pool(_STALE_SECONDS if stale else _LOCAL_SECONDS), quiet=True, writes=writes) as this:
        this.take([*stale, *filter(is_cheap, wanted)], slow_too=False)
    if this.changed:
        rechecks.reconfirm(ctx, until=this.pool.deadline)
    return this


def successors(ctx: Context, rows: Sequence[MemoryRow], allowed: Filter | None = None) -> list[MemoryRow]:
    """The rows as they now are. In place of one that has just ended is what its key now holds, if anything."""
    found: dict[int, MemoryRow] = {}
    stored = {row.n: row for row in memories.TABLE.numbered(ctx.store, [row.n for row in rows])}
    for old in rows:
        row = stored.get(old.n)
        if row and old.live and not row.live:
            row = None if old.key is None else memories.live_for_key(ctx.store, old.space, old.key)
        if row and (allowed is None or allowed.admits(row)):
            row.match = old.match and old.match._replace(passage=old.match.passage if row.n == old.n else row.text)
            found[row.n] = row
    return [*found.values()]


def of(ctx: Context, rows: Sequence[MemoryRow], allowed: Filter | None = None, *, writes: bool = True) -> list[Memory]:
    this = look(ctx, rows, writes=writes)
    return [*map(this.public, successors(ctx, rows, allowed) if this.saw_a_change else rows)]


def each_of(ctx: Context, rows: Iterable[MemoryRow], allowed: Filter, *, writes: bool) -> Iterator[Memory]:
    """A page at a time."""
    pending = iter(rows)
    while page := [*islice(pending, PAGE)]:
        yield from of(ctx, page, allowed, writes=writes)
