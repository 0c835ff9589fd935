"""A host's turn does not end while an active goal's checks fail, up to a limit."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.integrations.hosts import calls, session
from perdure.integrations.hosts.dialect import Event, Reply
from perdure.integrations.hosts.turns import HELD_BACK
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow
from perdure.system import clock

MOST_HOLDS = 3  # in a turn
_GOALS_SHOWN = 5


def stop(ctx: Context, event: Event, reply: Reply) -> None:
    name = session.name_of(event)
    calls.close_unreported(ctx, name, subagents=False)
    if event.optional("permission_mode") == "plan" or not (unmet := _unmet(ctx)):
        return
    from perdure.briefing import format as lines

    evidence = "\n".join(f"- {lines.goal(row)}" for row in unmet[:_GOALS_SHOWN])
    with session.changing(ctx, name) as state:
        state["held"] = held = state.get("held", 0) + 1
        ctx.journal("stop.held" if held <= MOST_HOLDS else "stop.allowed", unmet[0].id, text=unmet[0].text)
    if held <= MOST_HOLDS:
        reply.refusal = (
            f"{HELD_BACK} ({held} of at most {MOST_HOLDS} times), because a goal's checks fail:\n{evidence}\n"
            "The goal is done when they hold. If they cannot be made to, the user needs to hear that and why."
        )
    else:
        reply.notices.append(f"perdure: the turn ended with a goal not met:\n{evidence}")


def _unmet(ctx: Context) -> list[GoalRow]:
    """The active goals with a check that failed just now. One that cannot be read holds nothing back."""
    rows = [row for row in goals.listed(ctx.store, ctx.spaces, ("active", "suspended")) if not row.terms.run]
    if not rows:
        return []
    from perdure.goals import rules

    started = clock.now()
    judged = [rules.judge_for_operator(ctx.owning(row.space), row) for row in rows if not row.terms.unapproved]
    return [
        row
        for row in judged
        if row.status == "active"
        and any(one["outcome"] == "failed" and one["at"] >= started for one in row.evidence or ())
    ]
