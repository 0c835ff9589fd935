"""The keyword index: for each space and term, the memories that have it.

FTS5 is used only as a list of postings. A token is a hash of the space and the term, so a search reads nothing of other
scopes, and the index, whose inner pages can keep the start of a deleted token, holds no text.

Writing to FTS5 costs more than the rest of a commit, so memories join it in batches. A search reads the few that are
still waiting straight from their rows, and so finds a memory as soon as it is stored.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from perdure.store.base import Store
from perdure.store.memories import Filter, MemoryRow
from perdure.store.table import marks

_BATCH = 64


@lru_cache(maxsize=1 << 15)
def _token(space: int, term: str) -> str:
    return blake2b(f"{space} {term}".encode(), digest_size=6).hexdigest()


def _tokens(space: int, terms: str | None) -> str:
    return " ".join([_token(space, term) for term in {*(terms or "").split()}])


def _match(spaces: Sequence[int], term: str) -> str:
    return " OR ".join(f'"{_token(space, term)}"' for space in spaces)


def _indexed_to(store: Store) -> int:
    return int(store.scalar("SELECT indexed_to FROM search_state"))


def added(store: Store, row: MemoryRow) -> None:
    if row.n % _BATCH == 0:
        catch_up(store)


def catch_up(store: Store) -> None:
    """Index every memory that is waiting."""
    last = _indexed_to(store)
    sizes: Counter[int] = Counter()
    while rows := store.query("SELECT n, space, terms FROM memories WHERE n > ? ORDER BY n LIMIT 500", (last,)):
        for last, space, terms in rows:
            if terms:
                store.query("INSERT INTO memory_terms (rowid, tokens) VALUES (?, ?)", (last, _tokens(space, terms)))
                sizes[space] += 1
    for space, count in sizes.items():
        store.query("UPDATE spaces SET indexed = indexed + ? WHERE n = ?", (count, space))
    store.query("UPDATE search_state SET indexed_to = ?", (last,))


def remove(store: Store, row: MemoryRow) -> None:
    """Take a memory out of the index, before its terms are erased."""
    if row.terms and row.n <= _indexed_to(store):
        sql = "INSERT INTO memory_terms (memory_terms, rowid, tokens) VALUES ('delete', ?, ?)"
        store.query(sql, (row.n, _tokens(row.space, row.terms)))
        store.query("UPDATE spaces SET indexed = indexed - 1 WHERE n = ?", (row.space,))


def after_deleting(store: Store) -> None:
    """SQLite gives the number of a deleted last row to the next one, which must not pass for indexed."""
    store.query("UPDATE search_state SET indexed_to = min(indexed_to, (SELECT coalesce(max(n), 0) FROM memories))")


def postings(store: Store, spaces: Sequence[int], terms: Sequence[str]) -> tuple[int, dict[str, list[int]]]:
    """How many memories these spaces have, and the numbers of those with each term, whatever their status."""
    waiting = store.query(
        f"SELECT n, ' ' || terms || ' ' FROM memories WHERE n > ? AND space + 0 IN ({marks(spaces)}) AND terms != ''",
        (_indexed_to(store), *spaces),
    )
    found = {}
    for term in terms:
        match = _match(spaces, term)
        # One JSON array crosses into Python several times faster than a row for each.
        indexed = store.scalar("SELECT json_group_array(rowid) FROM memory_terms WHERE memory_terms MATCH ?", (match,))
        spaced = f" {term} "
        found[term] = json.loads(indexed) + [n for n, text in waiting if spaced in text]
    size = store.scalar(f"SELECT sum(indexed) FROM spaces WHERE n IN ({marks(spaces)})", spaces) or 0
    return size + len(waiting), found


def has_term(store: Store, spaces: Sequence[int], term: str) -> bool:
    waiting = f"SELECT 1 FROM memories WHERE n > ? AND space + 0 IN ({marks(spaces)}) AND instr(' ' || terms || ' ', ?)"
    return bool(
        store.scalar("SELECT 1 FROM memory_terms WHERE memory_terms MATCH ? LIMIT 1", (_match(spaces, term),))
        or store.scalar(f"{waiting} LIMIT 1", (_indexed_to(store), *spaces, f" {term} "))
    )


class Candidate(NamedTuple):
    """What ranking needs of a memory."""

    n: int
    terms: str
    status: str
    doubted: bool
    speaker: str | None
    strand: int | None
    position: int
    vector: bytes | None


def _candidates(store: Store, source: str, picks: object, allowed: Filter, model: int | None) -> list[Candidate]:
    condition, parameters = allowed.sql(by_row=True)
    vector = "NULL" if model is None else f"(SELECT data FROM vectors WHERE memory = m.n AND model = {model:d})"
    columns = f"m.n, terms, status, doubt IS NOT NULL, speaker, strand, position, {vector}"
    # CROSS JOIN fixes the order, so that the few picks lead.
    tables = f"json_each(?) pick CROSS JOIN memories m ON {source}"
    sql = f"SELECT {columns} FROM {tables} WHERE terms NOT NULL AND {condition}"
    return list(map(Candidate._make, store.query(sql, (json.dumps(picks), *parameters))))


def passing(store: Store, numbers: Sequence[int], allowed: Filter, model: int | None) -> list[Candidate]:
    """Those of these memories that the filter lets through, with their vectors from `model`."""
    return _candidates(store, "m.n = pick.value", numbers, allowed, model)


def at_places(store: Store, places: Sequence[tuple[int, int]], allowed: Filter, model: int | None) -> list[Candidate]:
    """The same, for the memories at these positions of these threads."""
    return _candidates(store, "strand = pick.value ->> 0 AND position = pick.value ->> 1", places, allowed, model)


def containing(store: Store, text: str, allowed: Filter, limit: int) -> list[int]:
    """The newest memories with this exact text in theirs, for a query that has no words."""
    condition, parameters = allowed.sql()
    sql = f"SELECT n FROM memories WHERE {condition} AND instr(text, ?) > 0 ORDER BY n DESC LIMIT ?"
    return [n for (n,) in store.query(sql, (*parameters, text, limit))]
