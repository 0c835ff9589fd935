"""The briefing: what an agent needs to carry on, rendered from records with no model."""

from __future__ import annotations

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.continuity import budget as fitting
from perdure.continuity import goals as goal_rules
from perdure.continuity import lines
from perdure.continuity.budget import Section
from perdure.memory import recall, upkeep
from perdure.records import Briefing
from perdure.store import actions, goals, memories
from perdure.store.goals import RunRow
from perdure.store.memories import Filter
from perdure.system import clock, values

_SHORTEST_LINE_TOKENS = 12


def wake(ctx: Context, *, budget: int, about: str | None, recheck_for: clock.Duration) -> Briefing:
    budget = values.whole(budget, "budget", 1, 10_000_000)
    seconds = clock.seconds(recheck_for, "recheck_for")
    recovery.settle_orphans(ctx)
    changed = upkeep.recheck(ctx, upkeep.stalest_first(ctx), seconds=seconds)
    most = min(budget // _SHORTEST_LINE_TOKENS + 1, 2_000)
    with ctx.store.transaction(write=False):
        open_actions = actions.newest(ctx.store, ctx.spaces, ["unknown", "blocked", "running"], limit=most)
        attention = [
            *map(lines.action, open_actions),
            *map(lines.memory, memories.doubted(ctx.store, ctx.spaces, most)),
        ]
        settled = [row for row in actions.newest(ctx.store, ctx.spaces, None, limit=10) if row not in open_actions]
        kinds = [kind for kind in memories.KINDS if kind != "event"]
        if about:
            known = recall.find(ctx, about, Filter(spaces=ctx.spaces), most)
        else:
            known = memories.newest(ctx.store, ctx.spaces, kinds, most)
        sections = [
            Section("attention", "Needs attention", attention, share=0.25),
            Section("goals", "Goals", _goals(ctx), share=0.2),
            Section("handover", "Last actions", [lines.action(row) for row in reversed(settled)], share=0.25),
            Section("changes", "Changed in the world", [lines.memory(row) for row in changed]),
            Section("memories", "Memories", [lines.memory(row) for row in known if not row.doubt], share=0.2),
        ]
    heading = f"# Briefing for {lines.quoted(ctx.agent.name)}"
    return fitting.fit(heading, sections, budget, priority=[section.name for section in sections])


def _goals(ctx: Context) -> list[str]:
    runs = {run.goal: run for run in goals.unfinished_runs(ctx.store, ctx.spaces)}
    told = []
    for goal in goals.listed(ctx.store, ctx.spaces, goal_rules.OPEN):
        told.append(lines.goal(goal))
        if goal.id in runs:
            told += _plan(ctx, runs[goal.id])
    if not told and (last := goals.last_done(ctx.store, ctx.space)):
        told.append(lines.goal(last))
    return told


def _plan(ctx: Context, run: RunRow) -> list[str]:
    """Where an unfinished run stands: how many steps are done, and which is next."""
    rows = [actions.TABLE.get(ctx.store, action_id) for action_id, _ in run.steps]
    done = [row is not None and row.status in ("verified", "unchecked") and not row.undone for row in rows]
    upcoming = next((place for place in range(run.position, len(rows)) if not done[place]), None)
    line = f"[plan] {sum(done)} of {len(rows)} steps done"
    if upcoming is not None:
        line += f"; next: step {upcoming + 1}, {lines.quoted(run.steps[upcoming][1], 200)}"
    return [line] if rows else []
