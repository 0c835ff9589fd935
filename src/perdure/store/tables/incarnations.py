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


class JobRow(Row):
    checkpoint: str
    status: str
    attempts: int = 0
    due_at: float
    outcome: dict[str, Any] | None = None


TABLE = Table("incarnations", "incarnation", IncarnationRow, as_json=plain())
ENTRIES = Table(
    "entries",
    "transcript entry",
    EntryRow,
    as_json=plain(
        "message",
    ),
)
JOBS = Table(
    "jobs",
    "job",
    JobRow,
    as_json=plain(
        "outcome",
    ),
)


def current(store: Store, space: int) -> IncarnationRow | None:
    """An import never takes the place of a life that this store has seen."""
    return TABLE.first(store, "space = ? ORDER BY imported, n DESC", (space,))


def entries(store: Store, transcript: str) -> list[EntryRow]:
    return ENTRIES.where(store, "transcript = ? ORDER BY n", (transcript,))


def newest_entries(store: Store, transcript: str, limit: int) -> list[EntryRow]:
    """Those that are not erased, newest first. A `limit` of -1 is none."""
    return ENTRIES.where(store, "transcript = ? AND message IS NOT NULL ORDER BY n DESC LIMIT ?", (transcript, limit))


def delete_entries(store: Store, transcript: str) -> int:
    return len(store.query("DELETE FROM entries WHERE transcript = ? RETURNING n", (transcript,)))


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
