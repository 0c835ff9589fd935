"""Goals that an agent proposes. Each must come from an anomaly in the records, and pass the critic and the policy.

An anomaly is a fact that drifted or a failure that repeats. The critic reads records and the world, and nothing of the
agent's reasoning.
"""

from __future__ import annotations

from collections import defaultdict

from perdure.authority.context import Context
from perdure.authority.policy import Need
from perdure.checks import permissions, runner
from perdure.checks.base import Check
from perdure.goals import rules as goal_rules
from perdure.goals.rules import Checks
from perdure.records import Goal
from perdure.store.tables import actions, goals, memories
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.goals import GoalRow
from perdure.system import clock, ids, limits, values
from perdure.system.text import quoted, required

_RECENT_SECONDS = 7 * 86_400
_READ = 50
_MOST_OPEN = 3
_HIGHEST_PRIORITY = 5


def anomalies(ctx: Context) -> dict[str, str]:
    """Each anomaly's record id, and a line that tells of it."""
    since = clock.now() - _RECENT_SECONDS
    drifted = memories.drifted(ctx.store, ctx.spaces, since, _READ)
    found = {row.id: f"{ids.short(row.id)}: drifted, {quoted(row.text, 200)}" for row in drifted}
    failures: dict[str, list[ActionRow]] = defaultdict(list)
    for row in actions.newest(ctx.store, ctx.spaces, ["refuted"], limit=_READ, since=since):
        if check := next((one["check"] for one in row.evidence or () if one["outcome"] == "failed"), None):
            failures[check].append(row)
    for check, rows in failures.items():
        if (times := sum(max(1, row.attempts) for row in rows)) > 1:
            found[rows[-1].id] = f"{ids.short(rows[-1].id)}: failed {times} times, {quoted(check, 200)}"
    return found


def _objection(ctx: Context, row: GoalRow, anomalies: dict[str, str]) -> str | None:
    if row.terms.origin not in anomalies:
        return "it names no fact that drifted and no failure that repeats"
    others = goals.listed(ctx.store, [ctx.space], goal_rules.STATUSES)
    for other in others:
        is_open = other.status in goal_rules.OPEN
        if other.terms.origin == row.terms.origin and (is_open or not other.terms.rejected):
            return f"that anomaly has the goal {ids.short(other.id)} already, which is {other.status}"
        if is_open and _aims(other) >= _aims(row):
            return f"the goal {ids.short(other.id)} has those checks already"
    if sum(other.status in goal_rules.OPEN and other.terms.origin is not None for other in others) >= _MOST_OPEN:
        return f"{_MOST_OPEN} proposed goals are open already"
    place = permissions.place_of(ctx, row.terms.workspace, row.pins)
    # A check that the policy would ask about is unreadable here, so the operator is the one to judge it.
    unasked = [check.with_options(confined=check.spec["confined"] | {"approved": False}) for check in _checks(row)]
    if all(runner.run(check, place).held for check in unasked):
        return "its checks hold already, so they would show nothing"
    return None


def _checks(row: GoalRow) -> list[Check]:
    return [Check.stored(spec) for spec in row.terms.done]


def _aims(row: GoalRow) -> set[str]:
    return set(map(repr, _checks(row)))


def propose(ctx: Context, text: str, done: Checks, anomaly: str, priority: object = 1) -> Goal:
    """`ctx` is under a policy. The goal comes back active, suspended until it is approved, or abandoned."""
    assert ctx.policy is not None
    checks = goal_rules.parse_done(done)
    permissions.admit(ctx, checks, approved=True)
    needs = [Need("propose_goal"), *(need for check in checks for need in permissions.needs_of(check, ctx.policy))]
    verdict, why = ctx.policy.judge_all(needs, ctx.ground)
    for check in checks:
        permissions.confine(check, ctx.policy, approved=verdict == "ask")
    row = goal_rules.draft(ctx, text, checks, (), values.whole(priority, "priority", 1, _HIGHEST_PRIORITY))
    known, named = anomalies(ctx), required(anomaly, "the anomaly", limits.NAME_CHARS)
    row.terms.because = []
    row.terms.origin = next((one for one in known if one.startswith(named) and len(named) > 4), "")
    if objection := why if verdict == "deny" else _objection(ctx, row, known):
        row.status, row.reason, row.terms.rejected = "abandoned", f"rejected: {objection}", True
    elif verdict == "ask":
        row.status, row.reason, row.terms.unapproved = "suspended", "proposed; it waits for approval", True
    with ctx.store.transaction():
        goal_rules.add(ctx, row)
        ctx.journal("goal.proposed", row.id, text=row.reason or "accepted", origin=row.terms.origin)
    return goal_rules.public(ctx, row)
