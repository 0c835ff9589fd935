"""The keyword index, which has for each space and term the memories that have it; and the rows that ranking reads."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from perdure.store.base import Store
from perdure.store.sqlite import keywords as sqlite_keywords
from perdure.store.sqlite.store import SqliteStore
from perdure.store.tables.memories import TABLE, Filter, MemoryRow
from perdure.store.tables.table import PAGE, marks


class _Index(Protocol):
    def added(self, store: Store, row: MemoryRow) -> None: ...
    def rebuild(self, store: Store) -> None: ...
    def remove(self, store: Store, row: MemoryRow) -> None: ...
    def add_again(self, store: Store, row: MemoryRow) -> None: ...
    def after_deleting(self, store: Store) -> None: ...
    def postings(self, store: Store, spaces: Sequence[int], terms: Sequence[str]) -> Postings: ...
    def has_term(self, store: Store, spaces: Sequence[int], term: str) -> bool: ...


Postings = tuple[int, dict[str, list[int]]]


def _index(store: Store) -> _Index:
    if type(store) is SqliteStore:
        return sqlite_keywords
    from perdure.store.postgres import keywords

    return keywords


def added(store: Store, row: MemoryRow) -> None:
    _index(store).added(store, row)


def rebuild(store: Store) -> None:
    _index(store).rebuild(store)


def remove(store: Store, row: MemoryRow) -> None:
    """Take a memory out of the index, before its terms are erased."""
    _index(store).remove(store, row)


def replace_terms(store: Store, row: MemoryRow, terms: str) -> None:
    remove(store, row)
    row.terms = terms
    TABLE.save(store, row, "terms")
    _index(store).add_again(store, row)


def with_old_terms(store: Store, spaces: Sequence[int]) -> list[tuple[int, int]]:
    """Each such space, with the number below which its memories have them."""
    return store.query(f"SELECT n, old_terms FROM spaces WHERE n IN ({marks(spaces)}) AND old_terms > 0", spaces)


def note_old_terms(store: Store, space: int, below: int) -> None:
    store.query("UPDATE spaces SET old_terms = ? WHERE n = ?", (below, space))


def newest_below(store: Store, space: int, below: int) -> list[MemoryRow]:
    """A page of those whose words may have capitals within them, or that an import may have given a title."""
    has_capitals = " OR ".join(
        f"substr({part}, 2) != lower(substr({part}, 2))" for part in ("text", "key", "value", "speaker")
    )
    condition = f"space + 0 = ? AND n < ? AND ({has_capitals} OR instr(meta, 'imported_from') > 0)"
    return TABLE.where(store, f"{condition} ORDER BY n DESC LIMIT {PAGE}", (space, below))


def after_deleting(store: Store) -> None:
    _index(store).after_deleting(store)


def postings(store: Store, spaces: Sequence[int], terms: Sequence[str]) -> Postings:
    """How many memories these spaces have, and the numbers of those with each term, whatever their status."""
    return _index(store).postings(store, spaces, terms)


def has_term(store: Store, spaces: Sequence[int], term: str) -> bool:
    return _index(store).has_term(store, spaces, term)


class Candidate(NamedTuple):
    """What ranking needs of a memory."""

    n: int
    terms: str
    status: str
    doubted: bool
    speaker: str | None
    strand: int | None
    position: int
    source: str
    created_at: float
    asks: bool  # it has a question mark


def _candidates(store: Store, source: str, picks: object, allowed: Filter) -> list[Candidate]:
    condition, parameters = allowed.sql(by_row=True)
    columns = (
        "m.n, terms, status, doubt IS NOT NULL, speaker, strand, position, source, created_at, instr(text, '?') > 0"
    )
    # CROSS JOIN fixes the order, so that the few picks lead.
    tables = f"json_each(?) pick CROSS JOIN memories m ON {source}"
    sql = f"SELECT {columns} FROM {tables} WHERE terms IS NOT NULL AND {condition}"
    return list(map(Candidate._make, store.query(sql, (json.dumps(picks), *parameters))))


def passing(store: Store, numbers: Sequence[int], allowed: Filter) -> list[Candidate]:
    """Those of these memories that the filter lets through."""
    return _candidates(store, "m.n = CAST(pick.value AS BIGINT)", numbers, allowed)


def at_places(store: Store, places: Sequence[tuple[int, int]], allowed: Filter) -> list[Candidate]:
    """The same, for the memories at these positions of these threads."""
    at = "strand = CAST(pick.value ->> 0 AS BIGINT) AND position = CAST(pick.value ->> 1 AS BIGINT)"
    return _candidates(store, at, places, allowed)


def containing(store: Store, text: str, allowed: Filter, limit: int) -> list[int]:
    """The newest memories with this exact text in theirs, for a query that has no words."""
    condition, parameters = allowed.sql()
    sql = f"SELECT n FROM memories WHERE {condition} AND instr(text, ?) > 0 ORDER BY n DESC LIMIT ?"
    return [n for (n,) in store.query(sql, (*parameters, text, limit))]


def stored_between(store: Store, spaces: Sequence[int], start: float, end: float) -> list[int]:
    """The newest of those that have no time of their own."""
    condition = f"space + 0 IN ({marks(spaces)}) AND occurred IS NULL AND created_at >= ? AND created_at < ?"
    return [
        n
        for (n,) in store.query(
            f"SELECT n FROM memories WHERE {condition} ORDER BY n DESC LIMIT 5000", (*spaces, start, end)
        )
    ]


def thread_lengths(store: Store, strands: Sequence[int]) -> dict[int, int]:
    last = "SELECT max(position) FROM memories WHERE strand = CAST(pick.value AS BIGINT)"
    sql = f"SELECT CAST(pick.value AS BIGINT), ({last}) + 1 FROM json_each(?) pick"
    return dict(store.query(sql, (json.dumps(strands),)))
