"""A host's turn does not end while an active goal's checks fail, up to a limit."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.briefing import format as lines
from perdure.goals import rules
from perdure.integrations.hosts import session
from perdure.integrations.hosts.dialect import Reply
from perdure.store.tables.goals import GoalRow
from perdure.system import clock

MOST_HOLDS = 3  # in a turn
_GOALS_SHOWN = 5


def hold_back(ctx: Context, name: str, goals: list[GoalRow], reply: Reply) -> None:
    if not (unmet := _unmet(ctx, goals)):
        return
    evidence = "\n".join(f"- {lines.goal(row)}" for row in unmet[:_GOALS_SHOWN])
    with session.changing(ctx, name) as state:
        state["held"] = held = state.get("held", 0) + 1
        ctx.journal("stop.held" if held <= MOST_HOLDS else "stop.allowed", unmet[0].id, text=unmet[0].text)
    if held <= MOST_HOLDS:
        reply.refusal = (
            f"{session.HELD_BACK} ({held} of at most {MOST_HOLDS} times), because a goal's checks fail:\n{evidence}\n"
            "The goal is done when they hold. If they cannot be made to, the user needs to hear that and why."
        )
    else:
        reply.notices.append(f"perdure: the turn ended with a goal not met:\n{evidence}")


def _unmet(ctx: Context, rows: list[GoalRow]) -> list[GoalRow]:
    """The active goals with a check that failed just now. One that cannot be read holds nothing back."""
    started = clock.now()
    judged = [rules.judge_for_operator(ctx.owning(row.space), row) for row in rows if not row.terms.unapproved]
    return [
        row
        for row in judged
        if row.status == "active"
        and any(one["outcome"] == "failed" and one["at"] >= started for one in row.evidence or ())
    ]
