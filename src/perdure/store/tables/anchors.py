"""Which files each live memory is anchored in, and how each file was when it was last compared."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perdure.store.base import Store
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import marks


class Anchored(NamedTuple):
    n: int
    memory: int
    workspace: str
    path: str
    status: str | None  # with `sha256`, the file's stamp
    sha256: str | None  # None until it is first compared


_SELECT = "SELECT n, memory, workspace, path, status, sha256 FROM anchors WHERE "


def put(store: Store, row: MemoryRow, stamps: dict[str, tuple[str | None, str]] | None = None) -> None:
    remove(store, row.n)
    for path in {one["path"] for one in row.anchors["items"]} if row.anchors else ():
        store.query(
            "INSERT INTO anchors (space, memory, workspace, path, status, sha256) VALUES (?, ?, ?, ?, ?, ?)",
            (row.space, row.n, (row.anchors or {})["workspace"], path, *(stamps or {}).get(path, (None, None))),
        )


def remove(store: Store, memory: int) -> None:
    store.query("DELETE FROM anchors WHERE memory = ?", (memory,))


def restamp(store: Store, n: int, status: str | None) -> None:
    store.query("UPDATE anchors SET status = ? WHERE n = ?", (status, n))


def of_spaces(store: Store, spaces: Sequence[int]) -> list[Anchored]:
    return [*map(Anchored._make, store.query(f"{_SELECT}space IN ({marks(spaces)})", spaces))]


def of_memories(store: Store, numbers: Sequence[int]) -> list[Anchored]:
    return [*map(Anchored._make, store.query(f"{_SELECT}memory IN ({marks(numbers)})", numbers))]


def in_files(store: Store, spaces: Sequence[int], paths: Iterable[str]) -> list[Anchored]:
    sql = f"{_SELECT}space = ? AND path = ?"
    return [Anchored._make(row) for path in paths for space in spaces for row in store.query(sql, (space, path))]
