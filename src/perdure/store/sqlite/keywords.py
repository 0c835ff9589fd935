"""SQLite's keyword index. FTS5 is used only as a list of postings.

Writing to FTS5 costs more than the rest of a commit, so memories join it in batches. A search reads the few that are
still waiting straight from their rows, and so finds a memory as soon as it is stored.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from perdure.store.base import Store
from perdure.store.search_tokens import token, tokens
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import marks

_BATCH = 64


def _match(spaces: Sequence[int], term: str) -> str:
    return " OR ".join(f'"{token(space, term)}"' for space in spaces)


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
                store.query("INSERT INTO memory_terms (rowid, tokens) VALUES (?, ?)", (last, tokens(space, terms)))
                sizes[space] += 1
    for space, count in sizes.items():
        store.query("UPDATE spaces SET indexed = indexed + ? WHERE n = ?", (count, space))
    store.query("UPDATE search_state SET indexed_to = ?", (last,))


def rebuild(store: Store) -> None:
    store.query("INSERT INTO memory_terms (memory_terms) VALUES ('delete-all')")
    store.query("UPDATE search_state SET indexed_to = 0")
    store.query("UPDATE spaces SET indexed = 0")
    catch_up(store)


def remove(store: Store, row: MemoryRow) -> None:
    if row.terms and row.n <= _indexed_to(store):
        sql = "INSERT INTO memory_terms (memory_terms, rowid, tokens) VALUES ('delete', ?, ?)"
        store.query(sql, (row.n, tokens(row.space, row.terms)))
        store.query("UPDATE spaces SET indexed = indexed - 1 WHERE n = ?", (row.space,))


def add_again(store: Store, row: MemoryRow) -> None:
    if row.terms and row.n <= _indexed_to(store):
        store.query("INSERT INTO memory_terms (rowid, tokens) VALUES (?, ?)", (row.n, tokens(row.space, row.terms)))
        store.query("UPDATE spaces SET indexed = indexed + 1 WHERE n = ?", (row.space,))


def after_deleting(store: Store) -> None:
    """SQLite gives the number of a deleted last row to the next one, which must not pass for indexed."""
    store.query("UPDATE search_state SET indexed_to = min(indexed_to, (SELECT coalesce(max(n), 0) FROM memories))")


def postings(store: Store, spaces: Sequence[int], terms: Sequence[str]) -> tuple[int, dict[str, list[int]]]:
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
