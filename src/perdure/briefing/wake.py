"""`wake`: settle what was interrupted, recheck beliefs, and render the briefing from records, with no model."""

from __future__ import annotations

from time import monotonic

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.briefing import budget as fitting
from perdure.briefing.sections import Sections
from perdure.checkpoints import extraction
from perdure.documents import inbox
from perdure.goals import rules as goal_rules
from perdure.memory import echo, recall, rechecks
from perdure.records import Briefing
from perdure.store.tables import memories, messages
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.store.tables.messages import MessageRow
from perdure.system import clock, values
from perdure.system.quoting import quoted

_SHORTEST_LINE_TOKENS = 12
_MOST_TOKENS = 10_000_000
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


def wake(
    ctx: Context, *, budget: int, about: str | None, recheck_for: clock.Duration, deliver: bool = True
) -> Briefing:
    """Without `deliver` the inbox is left alone, for a caller that records its delivery itself."""
    budget = values.whole(budget, "budget", 1, _MOST_TOKENS)
    seconds = clock.seconds(recheck_for, "recheck_for")
    most = _most_lines(budget)
    ctx.require_unfenced()
    recovery.settle_orphans(ctx)
    extraction.drain(ctx)
    deadline = monotonic() + seconds
    rechecks.recheck(ctx, rechecks.stalest_first(ctx), seconds=seconds)
    if monotonic() < deadline:
        rechecks.reconfirm(ctx)
        recovery.look_for_effects(ctx, until=deadline)
    goal_rules.review(ctx, until=deadline)
    found = _bearing_on(ctx, about, most)

    # With mail, one write: two wakes at once must not both deliver a message.
    has_mail = deliver and messages.count_waiting(ctx.store, ctx.space) > 0
    with ctx.store.transaction(write=has_mail):
        mail = messages.waiting(ctx.store, ctx.space, most) if has_mail else []
        relevant = found and [row for row in memories.TABLE.numbered(ctx.store, [row.n for row in found]) if row.live]
        briefing, delivered = _render(ctx, budget, mail, relevant)
        inbox.deliver(ctx, delivered)
    return briefing


def preview(ctx: Context, budget: int, *, about: str | None = None, with_mail: bool = False) -> Briefing:
    """The briefing as the records stand: nothing is settled, rechecked or delivered."""
    most = _most_lines(budget := values.whole(budget, "budget", 1, _MOST_TOKENS))
    mail = messages.waiting(ctx.store, ctx.space, most) if with_mail else []
    return _render(ctx, budget, mail, _bearing_on(ctx, about, most))[0]


def _bearing_on(ctx: Context, about: str | None, most: int) -> list[MemoryRow] | None:
    return recall.find(ctx, about, Filter(spaces=ctx.readable()), min(most, 50)) if about else None


def _most_lines(budget: int) -> int:
    return min(budget // _SHORTEST_LINE_TOKENS + 1, _MOST_LINES)


def _render(
    ctx: Context, budget: int, mail: list[MessageRow], relevant: list[MemoryRow] | None
) -> tuple[Briefing, list[MessageRow]]:
    """Also returns the mail that it had room for."""
    of = Sections(ctx, _most_lines(budget))
    stable = [of.identity(), of.instructions()]
    current = [of.attention(), of.goals(), of.handover(), of.changes(), of.state()]
    letters = of.inbox(mail, messages.count_waiting(ctx.store, ctx.space))
    sections = [*stable, *current, letters, of.memories(relevant), of.index()]
    briefing = fitting.fit(echo.TITLE + quoted(ctx.agent.name), sections, budget, priority=_PRIORITY)
    return briefing, [mail[place] for place in sorted(letters.kept)]
