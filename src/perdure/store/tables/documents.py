"""Versioned documents: an agent's identity, its state documents and its handovers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from perdure.store.base import Store
from perdure.store.tables.table import Row, Table, marks, plain


class DocumentRow(Row):
    kind: str
    name: str
    version: int | None = None
    status: Literal["current", "earlier", "pending", "denied"]
    author: str
    value: Any
    created_at: float


TABLE = Table("documents", "document", DocumentRow, as_json=plain("value"))
PACKET, QUESTION, SCREENSHOT, DOWNLOAD, CONTROL = "packet", "question", "screenshot", "download", "browser"
# These give authority or hold personal data, so no bundle carries one in or out. Each may list blobs as its `contents`.
OF_THE_BROWSER = (PACKET, QUESTION, SCREENSHOT, DOWNLOAD, CONTROL)
_NAMED = "space = ? AND kind = ? AND name = ?"


def versions(store: Store, space: int, kind: str, name: str, limit: int = -1) -> list[DocumentRow]:
    """Newest first. The newest is `earlier`, not `current`, if the document was deleted."""
    return TABLE.where(
        store, f"{_NAMED} AND version IS NOT NULL ORDER BY version DESC LIMIT ?", (space, kind, name, limit)
    )


def with_status(store: Store, spaces: Sequence[int], kind: str, status: str, limit: int = -1) -> list[DocumentRow]:
    condition = f"space IN ({marks(spaces)}) AND kind = ? AND status = ? ORDER BY n DESC LIMIT ?"
    return TABLE.where(store, condition, (*spaces, kind, status, limit))


def of_kind(store: Store, space: int, kind: str) -> list[DocumentRow]:
    return TABLE.where(store, "space = ? AND kind = ? ORDER BY n", (space, kind))


def contents(store: Store) -> set[str]:
    """The blobs that any agent's documents hold."""
    rows = TABLE.stream(store, f"kind IN ({marks(OF_THE_BROWSER)})", OF_THE_BROWSER)
    return {digest for row in rows for digest in (row.value or {}).get("contents", ())}


def count_current(store: Store, spaces: Sequence[int], kind: str) -> int:
    condition = f"space IN ({marks(spaces)}) AND kind = ? AND status = 'current'"
    return int(store.scalar(f"SELECT count(DISTINCT name) FROM documents WHERE {condition}", (*spaces, kind)))


def drop_up_to(store: Store, row: DocumentRow, version: int) -> None:
    store.query(f"DELETE FROM documents WHERE {_NAMED} AND version <= ?", (row.space, row.kind, row.name, version))
