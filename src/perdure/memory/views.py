"""Memories as callers and readers see them."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.checks import runner
from perdure.memory import facts
from perdure.records import Memory
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock


def proof_of(row: MemoryRow) -> str | None:
    """What `verified` covers: each target, the value seen there, and when."""
    read = [evidence for evidence in row.evidence or () if evidence["outcome"] != "unreadable"]
    if not read:
        return None
    seen = "; ".join(f"{evidence['check']} showed {evidence['seen']}" for evidence in read)
    return f"{seen} at {clock.stamp(read[-1]['at'])}"


def public(ctx: Context, row: MemoryRow) -> Memory:
    owner = ctx.owning(row.space)
    return Memory(
        id=row.id,
        text=row.text,
        kind=row.kind,
        status=row.status,
        source=row.source,
        agent=owner.agent.name,
        scope=owner.scope,
        key=row.key,
        value=row.value,
        changed_from=row.changed_from,
        proof=proof_of(row),
        doubt=row.doubt,
        conflict=row.conflict,
        evidence=[runner.public(evidence) for evidence in row.evidence or ()],
        check=row.proof and row.proof["check"],
        check_author=facts.author_of(row.proof) if row.proof else None,
        because=row.because or [],
        action=row.action,
        confidence=row.confidence,
        occurred=clock.maybe_moment(row.occurred),
        thread=row.thread,
        position=row.position,
        speaker=row.speaker,
        meta=row.meta,
        fresh_for=row.fresh_for,
        created_at=clock.moment(row.created_at),
        checked_at=clock.maybe_moment(row.checked_at),
        ended_at=clock.maybe_moment(row.ended_at),
    )
