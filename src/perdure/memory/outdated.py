"""Turns whose facts have been superseded since: their label, and their place in a search."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.store.base import Store
from perdure.store.tables import memories, turns
from perdure.store.tables.memories import Filter, Match, MemoryRow
from perdure.store.tables.table import marks
from perdure.system import ids

_Live = dict[tuple[int, str | None], MemoryRow]


def _live_values(store: Store, rows: Sequence[MemoryRow]) -> _Live:
    """What the keys that these turns spoke of now hold. Most turns spoke of none, and cost no query."""
    keys: dict[int, set[str]] = {}
    for row in rows:
        if row.drawn:
            keys.setdefault(row.space, set()).update(row.drawn)
    return {(space, one.key): one for space in keys for one in memories.live_for_keys(store, space, [*keys[space]])}


def _replaces(live: MemoryRow, turn: MemoryRow) -> bool:
    if live.value_digest == (turn.drawn or {}).get(live.key or ""):
        return False
    if live.quote:
        return turns.order_of(live)[:3] > [turns.said_at(turn), turn.created_at, turn.position]
    return live.status != "unverified"


def label(store: Store, turn: MemoryRow) -> str | None:
    """It names keys and ids, and quotes no value: that may be erased."""
    live, told = _live_values(store, [turn]), []
    for key in turn.drawn or ():
        if (now := live.get((turn.space, key))) and _replaces(now, turn):
            told.append(f"what it says of {key} was superseded by {ids.short(now.id)}")
        elif not now and turns.was_superseded(store, turn, key):
            told.append(f"what it says of {key} was superseded")
    return "; ".join(told) or None


def below_the_new(store: Store, ranked: list[MemoryRow], allowed: Filter, limit: int) -> list[MemoryRow]:
    """`ranked`, with each outdated turn below the memory that replaced it and the turn that this was drawn from.

    Those two move up to its place and take its score. One that the search missed is brought in, if `allowed` admits it.
    """
    live = _live_values(store, ranked) if allowed.as_of is None else {}
    if not live:
        return ranked
    found, placed = {row.id: row for row in ranked}, set[str]()
    ordered: list[MemoryRow] = []

    def place(row: MemoryRow, score: float) -> None:
        if row.id in placed:
            return
        placed.add(row.id)
        values = live if row.id in found else _live_values(store, [row])
        newer = [one for key in row.drawn or () if (one := values.get((row.space, key))) and _replaces(one, row)]
        wanted = [name for one in newer for name in (one.id, one.quote and one.quote["turn"]) if name]
        for one in _admitted(store, wanted, found, allowed):
            place(one, score)
        row.match = row.match._replace(score=score) if row.match else Match(score, row.text)
        ordered.append(row)

    for row in ranked:
        place(row, row.match.score if row.match else 0)
    return ordered[:limit]


def _admitted(store: Store, wanted: list[str], found: dict[str, MemoryRow], allowed: Filter) -> list[MemoryRow]:
    rows = {name: found[name] for name in wanted if name in found}
    if missing := [name for name in wanted if name not in rows]:
        condition, parameters = allowed.sql(by_row=True)
        more = memories.TABLE.where(store, f"id IN ({marks(missing)}) AND {condition}", [*missing, *parameters])
        rows |= {row.id: row for row in more}
    return [rows[name] for name in wanted if name in rows]
