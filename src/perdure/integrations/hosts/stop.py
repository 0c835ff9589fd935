"""A host's turn does not end while an active goal's checks fail, up to a limit."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.briefing import format as lines
from perdure.goals import order, rules
from perdure.integrations.hosts import session
from perdure.integrations.hosts.events import Reply
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow
from perdure.system import clock

MOST_HOLDS = 3  # in a turn
_GOALS_SHOWN = 5


def hold_back(ctx: Context, name: str, rows: list[GoalRow], reply: Reply) -> None:
    if not (unmet := _unmet(ctx, rows)):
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


def _judge(ctx: Context, row: GoalRow) -> GoalRow:
    return row if row.terms.unapproved or not row.is_in_force else rules.judge_for_operator(ctx.owning(row.space), row)


def _up_to_the_next(ctx: Context, items: list[GoalRow]) -> list[GoalRow]:
    """The items that had passed, and then each that is ready until one does not hold."""
    judged = {row.id: _judge(ctx, row) for row in items if row.status == "done"}
    while (ready := order.ready([judged.get(row.id, row) for row in items])) and ready[0].id not in judged:
        judged[ready[0].id] = _judge(ctx, ready[0])
    return [*judged.values()]


def _unmet(ctx: Context, rows: list[GoalRow]) -> list[GoalRow]:
    """The active goals with a check that failed just now. One that cannot be read holds nothing back."""
    started = clock.now()
    judged = [_judge(ctx, row) for row in rows if not row.terms.name]
    for items in goals.backlogs(ctx.store, goals.in_force(ctx.store, ctx.spaces)):
        if not (items[0].terms.part_of and order.is_at_work(ctx)):  # its run judges it
            judged += _up_to_the_next(ctx, items)
    return [
        row
        for row in judged
        if row.status == "active"
        and any(one["outcome"] == "failed" and one["at"] >= started for one in row.evidence or ())
    ]
