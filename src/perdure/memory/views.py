"""Memories as callers and readers see them."""

from __future__ import annotations

from perdure.authority import origin
from perdure.authority.context import Context
from perdure.checks import runner
from perdure.memory import expiry, facts, outdated
from perdure.records import Memory, copied
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock

_PARTS = ("path", "symbol", "script")


def evidence_of(row: MemoryRow) -> list[runner.Stored]:
    """A recheck that reads the same again stores only its time."""
    if row.proof and row.checked_at and row.evidence and row.evidence[0]["outcome"] == "held":
        return [row.evidence[0] | {"at": row.checked_at}, *row.evidence[1:]]
    return row.evidence or []


def proof_of(stored: list[runner.Stored]) -> str | None:
    """What `verified` covers: each target, the value seen there, and when."""
    read = [evidence for evidence in stored if evidence["outcome"] != "unreadable"]
    if not read:
        return None
    seen = "; ".join(f"{evidence['check']} showed {evidence['seen']}" for evidence in read)
    return f"{seen} at {clock.stamp(read[-1]['at'])}"


def public(ctx: Context, row: MemoryRow, *, rechecked: bool = False) -> Memory:
    match, row = row.match, expiry.as_it_stands(ctx, row)
    owner, stored = ctx.owning(row.space), evidence_of(row)
    return copied(
        Memory,
        row,
        **origin.fields(row.origin),
        agent=owner.agent.name,
        scope=owner.scope,
        proof=proof_of(stored),
        evidence=[runner.public(evidence) for evidence in stored],
        check=row.proof and row.proof["check"],
        check_author=facts.author_of(row.proof) if row.proof else None,
        because=row.because or [],
        occurred=clock.maybe_moment(row.occurred),
        created_at=clock.moment(row.created_at),
        checked_at=clock.maybe_moment(row.checked_at),
        ended_at=clock.maybe_moment(row.ended_at),
        expires_at=clock.maybe_moment(row.expires_at),
        anchors=[":".join(filter(None, map(one.get, _PARTS))) for one in (row.anchors or {}).get("items", ())],
        quote=row.quote and row.quote["text"],
        said_at=clock.moment(row.quote["order"][0]) if row.quote else None,
        outdated=outdated.label(ctx.store, row) if row.drawn else None,
        rechecked=rechecked,
        score=match.score if match else None,
        passage=match.passage if match else None,
    )
