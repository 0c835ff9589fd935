"""A backlog in a briefing: how far it has come, the item to work on now, and the rest."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from perdure.authority.context import Context
from perdure.briefing import format as lines
from perdure.briefing.memory_text import labelled
from perdure.checks import descriptions
from perdure.checks.base import Check
from perdure.goals import order
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow
from perdure.system import ids
from perdure.system.text import one_line, quoted


def told(ctx: Context, in_force: Sequence[GoalRow], unjudged: Collection[str]) -> list[str]:
    return [line for items in goals.backlogs(ctx.store, in_force) for line in _one(items, unjudged)]


def _one(items: list[GoalRow], unjudged: Collection[str]) -> list[str]:
    standings, ready = order.standings(items), order.ready(items)[:1]
    head = order.tally([one.status for one in standings.values()])
    done = [str(row.terms.name) for row in items if row.status == "done"]
    told = [lines.note(head + (f"; these held when last checked: {quoted(', '.join(done), 300)}." if done else "."))]
    for row in ready:
        checks = "; ".join(descriptions.described(Check.stored(spec)) for spec in row.terms.done)
        how = f"It is done when this holds: {quoted(checks, 600)}." if checks else _how_to_claim(row)
        told += [lines.note(f"The next item is {row.terms.name}. {how}"), lines.goal(row, is_stale=row.id in unjudged)]
    for row in order.unfinished(items):
        if row not in ready:
            status, reason = standings[row.id]
            body = f"{row.terms.name}: {quoted(row.text, 120)}" + (f"; {one_line(reason, 200)}" if reason else "")
            told.append(labelled("later" if status == "active" else status.replace("_", " "), body, row.id))
    return told


def _how_to_claim(row: GoalRow) -> str:
    return f"It has no check; `PERDURE_ROLE=agent perdure goal claim {ids.short(row.id)}` notes it as claimed."
