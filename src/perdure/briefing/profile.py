"""`profile`: what is known now in a scope, by key, rendered from records with no model."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.briefing import budget as fitting
from perdure.briefing import memory_text
from perdure.memory import current, echo, user_words, views
from perdure.records import Briefing
from perdure.store.tables import memories, turns
from perdure.store.tables.memories import MemoryRow
from perdure.system.text import quoted

BUDGET = 2000


def known(ctx: Context) -> list[MemoryRow]:
    """What `get` gives for each key, and readings that have none. The user's word comes first, and the newest."""
    spaces = ctx.readable()
    keyed = memories.each_key(ctx.store, spaces)
    keyed |= {word.key: word for word in user_words.rows(ctx) if word.key and word.key not in keyed}
    rows = [*keyed.values(), *(row for row in turns.readings(ctx.store, spaces, 10_000) if row.key is None)]
    standing = ("stated", "verified", "unverified")
    return sorted(rows, key=lambda row: (bool(row.doubt), standing.index(row.status), -row.created_at))


def profile(ctx: Context, budget: int = BUDGET) -> Briefing:
    budget = fitting.valid(budget)
    rows = known(ctx)
    wanted = rows[: fitting.most_lines(budget)]
    shown = [views.public(ctx, row) for row in wanted if not row.n]
    shown += current.each_of(ctx, [row for row in wanted if row.n], memories.Filter(spaces=ctx.readable()), writes=True)
    by_key = sorted(range(len(shown)), key=lambda at: (shown[at].key is None, shown[at].key or ""))
    lines = [memory_text.line(shown[at], ctx.agent.name, by_key=True) for at in by_key]
    by_need = sorted(range(len(lines)), key=by_key.__getitem__)
    section = fitting.Section("profile", lines, 1.0, total=len(lines) + len(rows) - len(wanted), by_need=by_need)
    return fitting.fit(echo.TITLE + quoted(ctx.agent.name), [section], budget, priority=["profile"])
