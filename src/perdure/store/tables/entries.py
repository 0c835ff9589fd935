"""Writing, reading and erasing a transcript's entries. A large message, such as one with an image, is kept as a blob.

That blob also holds its entry's id, so nothing else shares it. It comes and goes in its entry's own transaction.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from perdure.store.base import Store
from perdure.store.tables import blobs
from perdure.store.tables.incarnations import ENTRIES, EntryRow
from perdure.store.tables.table import NUMBERS
from perdure.system import limits, values

_INLINE_CHARS = 64 * limits.KIB
_IN_A_BLOB = ""  # in the row, where null would say that it was erased


def add(store: Store, row: EntryRow) -> None:
    """Inside a transaction."""
    message = row.message
    if len(text := values.dumps([row.id, message])) > _INLINE_CHARS:
        writer = blobs.Writer(store)
        row.content, row.message = writer.add(text.encode()), _IN_A_BLOB
        writer.flush()
    ENTRIES.save(store, row)
    row.message = message


def _whole(store: Store, row: EntryRow) -> EntryRow:
    if row.content:
        row.message = json.loads(blobs.whole(store, row.content))[1]
    return row


def _where(store: Store, condition: str, parameters: Sequence[Any]) -> list[EntryRow]:
    rows = ENTRIES.where(store, condition, parameters)
    if not any(row.content for row in rows):
        return rows
    with store.transaction(write=False):  # again, since another process may erase one between a row and its blob
        return [_whole(store, row) for row in ENTRIES.where(store, condition, parameters)]


def get(store: Store, entry_id: str) -> EntryRow | None:
    return next(iter(_where(store, "id = ?", (entry_id,))), None)


def of(store: Store, transcript: str) -> list[EntryRow]:
    return _where(store, "transcript = ? ORDER BY n", (transcript,))


def newest(store: Store, transcript: str, limit: int) -> list[EntryRow]:
    """Those that are not erased, newest first. A `limit` of -1 is none."""
    return _where(store, "transcript = ? AND message IS NOT NULL ORDER BY n DESC LIMIT ?", (transcript, limit))


def _each(store: Store, condition: str, parameters: Sequence[Any]) -> Iterator[EntryRow]:
    """Copies, so that only one large message is held at a time."""
    return (_whole(store, replace(row)) for row in ENTRIES.stream(store, condition, parameters))


def large(store: Store, spaces: Sequence[int]) -> Iterator[EntryRow]:
    """Those whose words no search of the table finds."""
    return _each(store, f"space IN ({NUMBERS}) AND content IS NOT NULL", (json.dumps([*spaces]),))


def of_conversations(store: Store, space: int) -> Iterator[EntryRow]:
    no_life = "transcript NOT IN (SELECT transcript FROM incarnations WHERE space = ?)"
    return _each(store, f"space = ? AND message IS NOT NULL AND {no_life}", (space, space))


def mentioning(store: Store, space: int, text: str) -> list[EntryRow]:
    spelled = values.dumps(text)[1:-1]
    in_blobs = (row for row in large(store, [space]) if spelled in values.dumps(row.message))
    return [*ENTRIES.mentioning(store, space, "message", spelled), *in_blobs]


def blank(store: Store, row: EntryRow) -> None:
    """Erase the message, and keep its place."""
    blobs.delete(store, {row.content} if row.content else set())
    row.message = row.content = None
    ENTRIES.save(store, row, "message", "content")


def delete(store: Store, condition: str, parameters: Sequence[Any]) -> int:
    gone = store.query(f"DELETE FROM entries WHERE {condition} RETURNING content", parameters)
    blobs.delete(store, {digest for (digest,) in gone if digest})
    return len(gone)
