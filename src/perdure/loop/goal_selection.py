"""Which goal a tick works on: the run's own, or another of the agent's that scores higher."""

from __future__ import annotations

from perdure.goals import rules as goal_rules
from perdure.loop.base import Run, Signals
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow
from perdure.system import values


def score(priority: float, progress: float, frustration: float) -> float:
    """It is given neither a goal's age nor its origin, so it cannot favour the new or the remembered."""
    return priority * (1 + progress) / 2 * (1 - frustration)


def choose(run: Run, own: GoalRow, signals: Signals) -> GoalRow:
    def rank(row: GoalRow) -> tuple[float, str]:
        worth = score(row.terms.priority, goal_rules.share_done(row), signals.about(row).value)
        return worth, values.digest(row.text)  # a tie goes by the text, not by which came first

    ctx = run.ctx
    others = [row for row in goals.listed(ctx.store, [ctx.space], goal_rules.OPEN) if _competes(row, own)]
    active = [row for row in (goal_rules.judge_unasked(ctx, row) for row in others) if row.status == "active"]
    best = max([own, *active], key=rank)
    run.row.state["chosen"] = best.id
    return best


def _competes(row: GoalRow, own: GoalRow) -> bool:
    """Not another task's, nor another workspace's; and an agent's own only if it came through the critic."""
    terms = row.terms
    accepted = not terms.unapproved and (terms.author == "operator" or terms.origin is not None)
    return accepted and not (terms.run or terms.name) and terms.workspace == own.terms.workspace


def last_chosen(run: Run) -> GoalRow | None:
    """The goal that the round under way began for."""
    chosen = run.row.state.get("chosen", run.row.goal)  # the run's own is not loaded again: a copy would go stale
    if item := next((row for row in run.items if row.id == chosen), None):
        return item
    return (chosen != run.row.goal and goals.TABLE.get(run.ctx.store, chosen)) or run.goal
