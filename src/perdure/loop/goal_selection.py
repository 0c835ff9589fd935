"""Which goal a tick works on, and whether there is anything left to do or to spend."""

from __future__ import annotations

from perdure.goals import rules as goal_rules
from perdure.loop import judging, signals
from perdure.loop.state import Stop, Tick
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow
from perdure.system import values


def score(priority: float, progress: float, frustration: float) -> float:
    """It is given neither a goal's age nor its origin, so it cannot favour the new or the remembered."""
    return priority * (1 + progress) / 2 * (1 - frustration)


def choose(tick: Tick) -> None:
    run, proposer = tick.run, tick.proposer
    if run.goal is None or not proposer.open_ended:
        tick.goal = run.goal
    elif proposer.is_midway():  # the goal that the round began for
        tick.goal = goals.TABLE.get(run.ctx.store, run.row.state.get("chosen", "")) or run.goal
    else:
        if not run.ever_judged or (_repeats_itself(tick) and not run.is_judged):
            tick.stop = judging.unprompted(tick)
        tick.goal = _best(tick, run.goal)
        run.row.state["chosen"] = tick.goal.id
    if tick.stop is None and not proposer.is_midway() and (reason := _why_give_up(tick)):
        finished = proposer.open_ended and run.goal and not run.is_judged and judging.judge(tick, run.goal) == "done"
        tick.stop = Stop("done") if finished else Stop("not_met", reason)


def _repeats_itself(tick: Tick) -> bool:
    """A small model often does not notice that it has finished."""
    return any(entry.get("setback") == signals.REPEATED for entry in tick.signals.recent[-1:])


def _best(tick: Tick, own: GoalRow) -> GoalRow:
    def rank(row: GoalRow) -> tuple[float, str]:
        worth = score(row.terms.priority, goal_rules.share_done(row), tick.signals.about(row).value)
        return worth, values.digest(row.text)  # a tie goes by the text, not by which came first

    ctx = tick.run.ctx
    others = [row for row in goals.listed(ctx.store, [ctx.space], goal_rules.OPEN) if _competes(row, own)]
    active = [row for row in (goal_rules.judge_unasked(ctx, row) for row in others) if row.status == "active"]
    return max([own, *active], key=rank)


def _competes(row: GoalRow, own: GoalRow) -> bool:
    """Not another task's, nor another workspace's; and an agent's own only if it came through the critic."""
    terms = row.terms
    accepted = not terms.unapproved and (terms.author == "operator" or terms.origin is not None)
    return accepted and not terms.run and terms.workspace == own.terms.workspace


def _why_give_up(tick: Tick) -> str | None:
    frustration = tick.signals.about(tick.goal)
    if any(one.source == "user" for one in tick.mail):
        signals.start_over(tick.run)
    elif frustration.value >= 1:
        signals.start_over(tick.run)  # whoever runs it again has seen this
        return f"no progress: {'; '.join(frustration.causes)}"
    return None if tick.signals.energy.value else f"used {tick.signals.energy.causes[0]}"
