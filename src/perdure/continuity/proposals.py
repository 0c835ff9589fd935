"""A goal that an agent proposes: the critic and the policy accept or reject it, and its origin stays on record."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.authority.policy import Need
from perdure.checks import authors, confinement, spelling
from perdure.continuity import anomalies, critic, goals
from perdure.continuity.goals import Checks
from perdure.errors import BadInput
from perdure.records import Goal
from perdure.system import limits, values
from perdure.system.text import required

_HIGHEST_PRIORITY = 5


def propose(ctx: Context, text: str, done: Checks, anomaly: str, priority: object = 1) -> Goal:
    """`ctx` is under a policy. The goal comes back active, suspended until it is approved, or abandoned."""
    assert ctx.policy is not None
    if not (checks := spelling.parse_all(done, "done")):
        raise BadInput("a goal needs at least one check in `done`, since only checks can call it done")
    authors.admit(ctx, checks, approved=True)
    needs = [Need("propose_goal"), *(need for check in checks for need in confinement.needs_of(check, ctx.policy))]
    verdict, why = ctx.policy.judge_all(needs, ctx.ground)
    for check in checks:
        confinement.confine(check, ctx.policy, approved=verdict == "ask")
    row = goals.draft(ctx, text, checks, (), values.whole(priority, "priority", 1, _HIGHEST_PRIORITY))
    known, named = anomalies.find(ctx), required(anomaly, "the anomaly", limits.NAME_CHARS)
    row.terms |= {"because": [], "origin": next((one for one in known if one.startswith(named) and len(named) > 4), "")}
    if objection := why if verdict == "deny" else critic.objection(ctx, row, known):
        row.status, row.reason, row.terms["rejected"] = "abandoned", f"rejected: {objection}", True
    elif verdict == "ask":
        row.status, row.reason, row.terms["unapproved"] = "suspended", "proposed; it waits for approval", True
    with ctx.store.transaction():
        goals.add(ctx, row)
        ctx.journal("goal.proposed", row.id, text=row.reason or "accepted", origin=row.terms["origin"])
    return goals.public(ctx, row)
