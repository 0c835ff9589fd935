"""The only writes that start or end a memory. Each keeps the index, the counts, the journal and doubt in step."""

from __future__ import annotations

from hashlib import blake2b
from unicodedata import normalize

from perdure.authority.context import Context
from perdure.checks import descriptions
from perdure.memory import doubt, terms
from perdure.records import MemoryStatus
from perdure.store import search
from perdure.store.tables import anchors, memories, turns, watches
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock


def wording_of(text: str) -> str:
    """Text without the differences that do not make it another text."""
    return " ".join(normalize("NFC", text).split())


def content_hash(ctx: Context, text: str) -> str:
    """Keyed by the agent and the scope, so that it says nothing of the same text anywhere else."""
    data = f"{ctx.space} {wording_of(text).casefold()}".encode()
    return blake2b(data, key=ctx.agent.id.encode(), digest_size=12).hexdigest()


def add(ctx: Context, row: MemoryRow, *, replacing: MemoryRow | None = None) -> MemoryRow:
    """Store a memory, or admit one that was pending; as the successor of `replacing` if that is given."""
    if replacing is not None:
        # A clock that was set back must not give a successor that is older than what it replaces.
        row.created_at = max(row.created_at, round(replacing.created_at + 1e-6, 6))
        _end(ctx, replacing, "superseded", row.created_at)
        row.previous = replacing.id
        if row.key is not None and not doubt.same_value(row, replacing):
            row.changed_from = descriptions.excerpt(replacing.text if replacing.value is None else replacing.value)
    is_new, is_verdict = not row.n, row.kind == "event" and row.action is not None
    row.origin = row.origin or (ctx.origin.now() if is_new else None)
    row.terms = row.terms or terms.of_memory(row)
    row.content = row.content or (None if is_verdict else content_hash(ctx, row.text))
    if row.strand is not None and row.position is None:
        row.position = turns.next_position(ctx.store, row.strand)
    memories.TABLE.save(ctx.store, row, numbered=not is_verdict)
    if not is_verdict:  # the action's own entry says the same
        text = f"“{row.quote['text'][:200]}”, read as: {row.text[:200]}" if row.quote else row.text[:200]
        ctx.journal("memory.added", row.id, text=text, status=row.status, replaces=row.previous)
    turns.note(ctx.store, row)
    if is_new:
        search.added(ctx.store, row)
    doubt.rest(ctx, row.id, row.because or ())
    if row.live:
        memories.note_live(ctx.store, row, 1)
        if row.anchors:
            anchors.put(ctx.store, row)
        if row.key is not None or not is_new:
            doubt.spread(ctx, row)
    if replacing is not None and row.key is None:
        doubt.spread(ctx, replacing)
    return row


def promote(ctx: Context, row: MemoryRow) -> list[MemoryRow]:
    """Store the higher standing that a live memory was just given. Returns the memories whose doubt that lifted."""
    memories.TABLE.save(ctx.store, row)
    ctx.journal(f"memory.{row.status}", row.id, text=row.text[:200])
    return doubt.spread(ctx, row)


def expire(ctx: Context, row: MemoryRow) -> None:
    row.ended_at = None if row.status == "pending" else row.expires_at
    retire(ctx, row, "expired", "its time was up")


def retire(ctx: Context, row: MemoryRow, status: MemoryStatus, why: str) -> list[MemoryRow]:
    """End a memory that has no successor. Returns the memories that are in doubt because of it."""
    _end(ctx, row, status, row.created_at if row.status == "pending" else clock.now())
    ctx.journal(f"memory.{status}", row.id, reason=why)
    turns.note(ctx.store, row)
    if (
        row.key is not None
        and (live := memories.live_for_key(ctx.store, row.space, row.key))
        and live.conflict == row.id
    ):
        live.conflict = None
        memories.TABLE.save(ctx.store, live, "conflict")
    return doubt.spread(ctx, row)


def _end(ctx: Context, row: MemoryRow, status: MemoryStatus, at: float) -> None:
    if row.live:
        memories.note_live(ctx.store, row, -1)
    row.status, row.live, row.ended_at = status, False, row.ended_at or at
    memories.TABLE.save(ctx.store, row, "status", "live", "ended_at", "checked_at")
    if row.proof:
        watches.remove(ctx.store, row.n)
    if row.anchors:
        anchors.remove(ctx.store, row.n)
