"""Goals: aims that only their checks can call done."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.authority.context import Context
from perdure.checks import authors, pins, running
from perdure.checks.base import Check
from perdure.checks.running import Finding
from perdure.memory import doubt, facts
from perdure.records import Goal, GoalStatus
from perdure.store import goals
from perdure.store.goals import GoalRow
from perdure.system import clock, ids, limits, secrets
from perdure.system.text import required

OPEN = ("active", "suspended")
STATUSES = (*OPEN, "done", "abandoned")


def draft(ctx: Context, text: str, done: Sequence[Check]) -> GoalRow:
    """A goal with its pins hashed, ready for `add`."""
    secrets.refuse(required(text, "the goal", limits.TEXT_CHARS), "the goal")
    authors.admit(ctx, done)
    now = clock.now()
    return GoalRow(
        id=ids.random("g"),
        space=ctx.space,
        text=text,
        status="active",
        terms={"done": [check.spec for check in done], "workspace": ctx.stored_workspace, "author": ctx.role},
        pins=pins.take(done, authors.place_of(ctx, ctx.stored_workspace)),
        created_at=now,
        updated_at=now,
    )


def add(ctx: Context, row: GoalRow) -> None:
    goals.TABLE.save(ctx.store, row)
    doubt.rest(ctx, row.id, row.terms.get("because", ()))
    ctx.journal("goal.added", row.id, text=row.text)


def observe(ctx: Context, row: GoalRow) -> list[Finding]:
    checks = [Check.stored(spec) for spec in row.terms["done"]]
    return running.run_all(checks, authors.place_of(ctx, row.terms["workspace"], row.pins))


def conclude(
    ctx: Context, row: GoalRow, status: GoalStatus, findings: Sequence[Finding] = (), reason: str | None = None
) -> None:
    """Store a goal's standing. A goal that is done keeps the facts that its checks name."""
    if status != row.status:
        ctx.journal(f"goal.{status}", row.id, text=row.text, reason=reason)
    row.status, row.reason, row.updated_at = status, reason, clock.now()
    row.evidence = [found.evidence for found in findings] or row.evidence
    goals.TABLE.save(ctx.store, row, "status", "reason", "evidence", "updated_at")
    for found in findings if status == "done" else ():
        if found.check.fact:
            kept = facts.proof(found.check, found.check, row.terms["workspace"], row.terms["author"], row.pins)
            facts.keep(ctx, found.check.fact, found, kept)


def public(ctx: Context, row: GoalRow) -> Goal:
    return Goal(
        id=row.id,
        text=row.text,
        status=row.status,
        reason=row.reason,
        scope=ctx.scope if row.space == ctx.space else None,
        evidence=[running.public(one) for one in row.evidence or ()],
        because=row.terms.get("because", []),
        created_at=clock.moment(row.created_at),
        updated_at=clock.moment(row.updated_at),
    )


def listed(ctx: Context, statuses: Sequence[str] = STATUSES) -> list[Goal]:
    return [public(ctx, row) for row in goals.listed(ctx.store, ctx.spaces, statuses)]
