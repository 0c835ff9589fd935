"""Stored checkpoints, and what the last scan of a workspace saw."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from perdure.store.base import Store
from perdure.store.tables.table import Row, Table, plain


class CheckpointRow(Row):
    label: str | None
    workspace: str
    manifest: str  # the digest of its list of folders
    files: int
    bytes: int
    state: dict[str, Any]
    restoring: dict[str, Any] | None = None  # on an undo checkpoint, until the restore that it guards has finished
    created_at: float


TABLE = Table("checkpoints", "checkpoint", CheckpointRow, as_json=plain("state", "restoring"))


def unfinished_restores(store: Store, space: int) -> list[CheckpointRow]:
    return TABLE.where(store, "space = ? AND restoring IS NOT NULL ORDER BY n", (space,))


def last_undo(store: Store, space: int) -> CheckpointRow | None:
    """The newest of those that a restore took first."""
    return TABLE.first(store, "space = ? AND state ->> 'before_restore' IS NOT NULL ORDER BY n DESC", (space,))


def last_save(store: Store, space: int) -> CheckpointRow | None:
    """An import never takes the place of a save that this store made."""
    return TABLE.first(
        store,
        "space = ? AND state ->> 'saved' IS NOT NULL ORDER BY state ->> 'imported' IS NOT NULL, created_at DESC",
        (space,),
    )


def manifests(store: Store) -> set[str]:
    return {digest for (digest,) in store.query("SELECT manifest FROM checkpoints")}


def scrub(store: Store, space: int, erased: Row) -> None:
    """Take an erased record's copy out of the state that checkpoints froze."""
    for row in TABLE.mentioning(store, space, "state", erased.id):
        row.state["documents"] = [one for one in row.state["documents"] if one["id"] != erased.id]
        if (row.state["last_output"] or {}).get("action") == erased.id:
            row.state["last_output"] = None
        TABLE.save(store, row, "state")


def last_scan(store: Store, workspace: str) -> dict[str, tuple[bytes, bytes]]:
    """Each folder's signature and summary."""
    rows = store.query("SELECT folder, signature, summary FROM scanned WHERE workspace = ?", (workspace,))
    return {os.fsdecode(folder): (signature, summary) for folder, signature, summary in rows}


def scanned_files(store: Store, workspace: str, folder: str) -> bytes | None:
    sql = "SELECT files FROM scanned WHERE workspace = ? AND folder = ?"
    files: bytes | None = store.scalar(sql, (workspace, os.fsencode(folder)))
    return files


def save_scan(
    store: Store, workspace: str, changed: dict[str, tuple[bytes, bytes, bytes]], gone: Iterable[str]
) -> None:
    for folder in (*gone, *changed):
        store.query("DELETE FROM scanned WHERE workspace = ? AND folder = ?", (workspace, os.fsencode(folder)))
    for folder, cells in changed.items():
        store.query("INSERT INTO scanned VALUES (?, ?, ?, ?, ?)", (workspace, os.fsencode(folder), *cells))


def drop_scans(store: Store) -> None:
    """They name contents that may be about to go."""
    store.query("DELETE FROM scanned")
