"""The operator's calls that take the id of more than one kind of record."""

from __future__ import annotations

from perdure.actions import decisions
from perdure.authority.context import Context
from perdure.documents import versions
from perdure.goals import rules as goal_rules
from perdure.memory import writes
from perdure.records import Action, Document, Goal, Memory
from perdure.system import clock

Waiting = Action | Memory | Document | Goal


def decide(
    ctx: Context, record: str | Waiting, *, approve_for: clock.Duration | None, seen: clock.Moment | None = None
) -> Waiting:
    """Approve, or with None deny. An id's first letter is its kind."""
    record_id = record.id if isinstance(record, Waiting) else record
    letter = record_id[:1] if isinstance(record_id, str) else ""
    if letter == "m":
        return writes.deny(ctx, record_id) if approve_for is None else writes.approve(ctx, record_id)
    if letter == "g":
        return (
            goal_rules.abandon(ctx, record_id, "the operator denied it")
            if approve_for is None
            else goal_rules.approve(ctx, record_id)
        )
    if letter == "d":
        return versions.decide(ctx, record_id, approved=approve_for is not None)
    return decisions.decide(ctx, record_id, approve_for=approve_for, seen=seen)


def repin(ctx: Context, record: str | Action | Goal) -> Action | Goal:
    record_id = record.id if isinstance(record, Action | Goal) else record
    return (goal_rules.repin if str(record_id).startswith("g") else decisions.repin)(ctx, record_id)
