"""An agent's lives: its incarnations, their transcripts, and the jobs that its saves leave behind."""

from __future__ import annotations

from typing import Any

from perdure.store.base import Store
from perdure.store.tables.table import Row, Table, plain


class IncarnationRow(Row):
    mode: str  # fresh, exact or rehydrated
    parent: str | None
    checkpoint: str | None
    transcript: str  # an exact resume carries on its parent's
    imported: bool = False
    created_at: float


class EntryRow(Row):
    transcript: str
    message: Any  # None once it is erased
    created_at: float
    content: str | None = None  # the blob that holds a large message


class JobRow(Row):
    checkpoint: str
    status: str
    attempts: int = 0
    due_at: float
    outcome: dict[str, Any] | None = None


TABLE = Table("incarnations", "incarnation", IncarnationRow, as_json=plain())
ENTRIES = Table("entries", "transcript entry", EntryRow, as_json=plain("message"))
JOBS = Table("jobs", "job", JobRow, as_json=plain("outcome"))


def current(store: Store, space: int) -> IncarnationRow | None:
    """An import never takes the place of a life that this store has seen."""
    return TABLE.first(store, "space = ? ORDER BY imported, n DESC", (space,))


def contents(store: Store) -> set[str]:
    """The blobs that any agent's entries hold."""
    return {digest for (digest,) in store.query("SELECT content FROM entries WHERE content IS NOT NULL")}


def last_kept(store: Store, transcript: str) -> EntryRow | None:
    return ENTRIES.first(store, "transcript = ? AND message IS NOT NULL ORDER BY n DESC", (transcript,))


def standing(store: Store, transcript: str) -> tuple[int, int]:
    """How many entries there are, and how many of them are not erased."""
    total, kept = store.query("SELECT count(*), count(message) FROM entries WHERE transcript = ?", (transcript,))[0]
    return total, kept


def position(store: Store, transcript: str) -> tuple[int, str | None]:
    """How many entries there are, and the id of the last."""
    last = ENTRIES.first(store, "transcript = ? ORDER BY n DESC", (transcript,))
    return ENTRIES.count(store, "transcript = ?", (transcript,)), last.id if last else None


def due_jobs(store: Store, space: int, now: float) -> list[JobRow]:
    condition = "space = ? AND status IN ('queued', 'leased', 'retry_wait') AND due_at <= ? ORDER BY n"
    return JOBS.where(store, condition, (space, now))
