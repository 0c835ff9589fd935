"""`wake`: settle what was interrupted, recheck beliefs, and render the briefing from records, with no model."""

from __future__ import annotations

from time import monotonic

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.continuity import budget as fitting
from perdure.continuity import goals, inbox, lines
from perdure.continuity.sections import Sections
from perdure.memory import echo, recall, upkeep
from perdure.records import Briefing
from perdure.store import memories, messages
from perdure.store.memories import Filter
from perdure.system import clock, values

_SHORTEST_LINE_TOKENS = 12
_MOST_LINES = 2_000
_PRIORITY = [
    "identity",
    "instructions",
    "attention",
    "inbox",
    "goals",
    "handover",
    "changes",
    "memories",
    "state",
    "index",
]


def wake(ctx: Context, *, budget: int, about: str | None, recheck_for: clock.Duration) -> Briefing:
    budget = values.whole(budget, "budget", 1, 10_000_000)
    seconds = clock.seconds(recheck_for, "recheck_for")
    most = min(budget // _SHORTEST_LINE_TOKENS + 1, _MOST_LINES)
    recovery.settle_orphans(ctx)
    deadline = monotonic() + seconds
    upkeep.recheck(ctx, upkeep.stalest_first(ctx), seconds=seconds)
    if monotonic() < deadline:
        upkeep.reconfirm(ctx)
    goals.review(ctx, until=deadline)
    found = recall.find(ctx, about, Filter(spaces=ctx.readable()), min(most, 50)) if about else None

    # With mail, one write: two wakes at once must not both deliver a message.
    has_mail = messages.count_waiting(ctx.store, ctx.space) > 0
    with ctx.store.transaction(write=has_mail):
        mail = messages.waiting(ctx.store, ctx.space, most) if has_mail else []
        relevant = found and [row for row in memories.numbered(ctx.store, [row.n for row in found]) if row.live]
        of = Sections(ctx, most)
        stable = [of.identity(), of.instructions()]
        current = [of.attention(), of.goals(), of.handover(), of.changes(), of.state()]
        letters = of.inbox(mail, messages.count_waiting(ctx.store, ctx.space))
        sections = [*stable, *current, letters, of.memories(relevant), of.index()]
        briefing = fitting.fit(echo.TITLE + lines.quoted(ctx.agent.name), sections, budget, priority=_PRIORITY)
        inbox.deliver(ctx, [mail[place] for place in letters.kept])
    return briefing
