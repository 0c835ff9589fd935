"""The critic of a goal that an agent proposes. It reads records and the world, and nothing of the agent's reasoning."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.checks import authors, running
from perdure.checks.base import Check
from perdure.continuity import goals as goal_rules
from perdure.store import goals
from perdure.store.goals import GoalRow
from perdure.system import ids

_MOST_OPEN = 3


def objection(ctx: Context, row: GoalRow, anomalies: dict[str, str]) -> str | None:
    if row.terms["origin"] not in anomalies:
        return "it names no fact that drifted and no failure that repeats"
    others = goals.listed(ctx.store, [ctx.space], goal_rules.STATUSES)
    for other in others:
        is_open = other.status in goal_rules.OPEN
        if other.terms.get("origin") == row.terms["origin"] and (is_open or "rejected" not in other.terms):
            return f"that anomaly has the goal {ids.short(other.id)} already, which is {other.status}"
        if is_open and _aims(other) >= _aims(row):
            return f"the goal {ids.short(other.id)} has those checks already"
    if sum(other.status in goal_rules.OPEN and "origin" in other.terms for other in others) >= _MOST_OPEN:
        return f"{_MOST_OPEN} proposed goals are open already"
    place = authors.place_of(ctx, row.terms["workspace"], row.pins)
    # A check that the policy would ask about is unreadable here, so the operator is the one to judge it.
    unasked = [check.with_options(confined=check.spec["confined"] | {"approved": False}) for check in _checks(row)]
    if all(running.run(check, place).held for check in unasked):
        return "its checks hold already, so they would show nothing"
    return None


def _checks(row: GoalRow) -> list[Check]:
    return [Check.stored(spec) for spec in row.terms["done"]]


def _aims(row: GoalRow) -> set[str]:
    return set(map(repr, _checks(row)))
