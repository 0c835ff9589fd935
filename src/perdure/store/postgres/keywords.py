"""The keyword index as a `tsvector` of tokens for each memory, under a GIN index."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.store.base import Store
from perdure.store.search_tokens import token, tokens
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import PAGE, marks

_ADD = "INSERT INTO memory_terms VALUES (?, CAST(? AS tsvector))"
ADD_AND_COUNT = """
    WITH added AS (INSERT INTO memory_terms SELECT n, CAST(? AS tsvector) FROM memories WHERE id = ?)
    UPDATE spaces SET indexed = indexed + 1 WHERE n = ?"""
_POSTINGS = """
    SELECT ARRAY(SELECT n FROM memory_terms WHERE tokens @@ CAST(wanted AS tsquery) ORDER BY n)
    FROM unnest(string_to_array(?, ',')) WITH ORDINALITY AS terms (wanted, place) ORDER BY place"""


def _match(spaces: Sequence[int], term: str) -> str:
    return "|".join(token(space, term) for space in spaces)


def added(store: Store, row: MemoryRow) -> None:
    if row.terms:
        store.query(ADD_AND_COUNT, (tokens(row.space, row.terms), row.id, row.space))


add_again = added


def rebuild(store: Store) -> None:
    last, sql = 0, "SELECT n, space, terms FROM memories WHERE n > ? AND terms != '' ORDER BY n LIMIT ?"
    store.query("DELETE FROM memory_terms")
    while rows := store.query(sql, (last, PAGE)):
        for last, space, terms in rows:
            store.query(_ADD, (last, tokens(space, terms)))
    store.query("UPDATE spaces SET indexed = (SELECT count(*) FROM memories WHERE space = spaces.n AND terms != '')")


def remove(store: Store, row: MemoryRow) -> None:
    store.query(
        "WITH gone AS (DELETE FROM memory_terms WHERE n = ? RETURNING n)"
        " UPDATE spaces SET indexed = indexed - (SELECT count(*) FROM gone) WHERE n = ?",
        (row.n, row.space),
    )


def after_deleting(store: Store) -> None:
    """No number is given out twice."""


def postings(store: Store, spaces: Sequence[int], terms: Sequence[str]) -> tuple[int, dict[str, list[int]]]:
    rows = store.query(_POSTINGS, (",".join(_match(spaces, term) for term in terms),))
    size = store.scalar(f"SELECT sum(indexed) FROM spaces WHERE n IN ({marks(spaces)})", spaces) or 0
    return size, {term: numbers for term, (numbers,) in zip(terms, rows, strict=True)}


def has_term(store: Store, spaces: Sequence[int], term: str) -> bool:
    sql = "SELECT 1 FROM memory_terms WHERE tokens @@ CAST(? AS tsquery) LIMIT 1"
    return bool(store.scalar(sql, (_match(spaces, term),)))
