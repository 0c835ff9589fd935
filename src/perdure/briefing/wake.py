"""`wake`: settle what was interrupted, recheck beliefs, and render the briefing from records, with no model.

No section reads more than `most` records, however many there are.
"""

from __future__ import annotations

import math
import os

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.briefing import budget as fitting
from perdure.briefing import format as lines
from perdure.briefing import memory_text, upkeep
from perdure.briefing.budget import Section
from perdure.briefing.handover import Handovers
from perdure.checkpoints import extraction
from perdure.checks.pool import Pool
from perdure.documents import inbox, versions
from perdure.memory import current, doubt, echo, expiry, recall, user_words, views
from perdure.records import Briefing
from perdure.sharing import intake
from perdure.store.tables import (
    actions,
    checkpoints,
    documents,
    edges,
    goals,
    memories,
    messages,
    turns,
    vectors,
    watches,
)
from perdure.store.tables.goals import RunRow
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.store.tables.messages import MessageRow
from perdure.structs import replace
from perdure.system import clock, ids, tracing
from perdure.system.text import count, quoted

_OPEN = ("unknown", "blocked", "running")
_REFUSED = ("denied", "policy", "withdrawn")
_DONE_SHOWN = _FAILED_SHOWN = 8
_RECENT_ACTIONS = 50
_CHANGES_SECONDS = 7 * 86_400  # how far back changes go for an agent that never sleeps
_MOST_LINES = 2_000
_PRIORITY = [
    "identity",
    "instructions",
    "attention",
    "backlog",
    "inbox",
    "goals",
    "handover",
    "changes",
    "profile",
    "memories",
    "state",
    "index",
]


class Sections:
    def __init__(self, ctx: Context, most: int, found: upkeep.Outcome | None) -> None:
        """With nothing `found` it is a draft, which leaves the room that a recheck of every line would."""
        self._ctx, self._store, self._most, self._found = ctx, ctx.store, most, found
        self.rows: dict[str, MemoryRow] = {}  # by the line that tells of each
        self._handovers = Handovers(ctx)
        self._branch = (ctx.origin.now() or {}).get("branch")
        self._recent = [
            *filter(self._bears_on_here, actions.newest(ctx.store, ctx.spaces, None, limit=_RECENT_ACTIONS))
        ]
        self._goals = goals.in_force(ctx.store, ctx.spaces)
        self._told_of: set[str] = set()
        self._uncounted = 0  # instructions that were not read, and are counted under their own section
        self._since = self._handovers.since

    def _bears_on_here(self, row: actions.ActionRow) -> bool:
        """An edit on another branch is not there on this one. Any other effect is, wherever it was made from."""
        is_an_edit = row.checks and all("file" in spec and not os.path.isabs(spec["file"]) for spec in row.checks)
        return not is_an_edit or (row.terms.origin or {}).get("branch") in (None, self._branch, self._handovers.branch)

    def _memory_lines(self, rows: list[MemoryRow], *, lasting: bool = False) -> list[str]:
        """Each memory is told of once, in the first section that has it."""
        fresh = [row for row in rows if row.id not in self._told_of]
        self._told_of.update(row.id for row in fresh)
        told = []
        for row in fresh:
            memory = self._found.facts.public(row) if self._found else views.public(self._ctx, row, rechecked=True)
            told.append(memory_text.line(memory, self._ctx.agent.name, lasting=lasting))
            self.rows[told[-1]] = row
        return told

    def identity(self) -> Section:
        row = versions.current(self._ctx, self._ctx.spaces[-1], versions.IDENTITY, versions.IDENTITY)
        return Section("identity", lines.identity(row) if row else [], 0.35, unbroken=True, stable=True)

    def instructions(self) -> Section:
        """Oldest first, so that a new one leaves the text before it as it was; but the newest are kept first."""
        newest = memories.told(self._store, self._ctx.spaces, self._most)
        rows = [row for row in newest if not row.doubt]
        own_keys = {row.key for row in rows if row.space == self._ctx.space}
        rows = [
            row for row in reversed(rows) if row.space == self._ctx.space or row.key is None or row.key not in own_keys
        ]
        told = self._memory_lines(rows, lasting=True)
        total = memories.count_told(self._store, self._ctx.spaces) if len(newest) == self._most else 0
        self._uncounted = max(0, total - len(told))
        everywhere = self._memory_lines(user_words.rows(self._ctx), lasting=True)
        told, total = [*everywhere, *told], total and total + len(everywhere)
        return Section("instructions", told, 0.3, total=total, stable=True, by_need=[*range(len(told))][::-1])

    def attention(self) -> Section:
        store, spaces = self._store, self._ctx.spaces
        told: list[str] = []
        waiting: list[actions.ActionRow] = []
        for status in _OPEN:  # the budget has room for `most` lines in all, so the statuses share that many
            waiting += (rows := actions.newest(store, spaces, [status], limit=self._most - len(told)))
            # A denial is an answer, which the handover tells of; it does not need attention for ever.
            told += [lines.action(row) for row in rows if row.reason not in _REFUSED]
        troubled = memories.troubled(store, spaces, self._most)
        for row in troubled:
            if rival := row.conflict and memories.TABLE.get(store, row.conflict):
                told.append(lines.conflict(row, rival))
        told += self._memory_lines([row for row in troubled if row.doubt])
        for action_id in edges.newest_actions(store, spaces, self._most):
            action = actions.TABLE.get(store, action_id)
            if action and action.status not in _OPEN and (why := doubt.about(store, action.terms.because)):
                told.append(lines.action(action, doubt=why))
        told += map(lines.note, self._health())
        unread = memories.count_troubled(store, spaces) - len(troubled) if len(troubled) == self._most else 0
        unread += actions.count_open(store, spaces, _OPEN) - len(waiting) if len(waiting) >= self._most else 0
        return Section("attention", told, 0.2, total=len(told) + unread)

    def _health(self) -> list[str]:
        store, spaces, notes = self._store, self._ctx.spaces, [*self._found.notes] if self._found else []
        if pending := memories.count_pending(store, spaces):
            notes.append(f"Waiting for the operator's review, and not shown: {count(pending, 'memory', 'memories')}.")
        if documents.with_status(store, spaces, versions.IDENTITY, "pending", 1):
            notes.append("A change to the identity waits for the operator's approval.")
        if (model := vectors.last_used_model(store)) and vectors.has_other_models(store, spaces, model.n):
            notes.append(f"Some memories have vectors from another embedder; {vectors.REBUILD}.")
        for undo in checkpoints.unfinished_restores(store, self._ctx.space):
            target = ids.short((undo.restoring or {})["checkpoint"])
            notes.append(
                f"A restore of {target} was interrupted, so the workspace may be mixed. Restoring it again finishes it."
            )
        if store.is_nearly_full():
            notes.append("The store's disk is nearly full.")
        return [*notes, *intake.notes(self._ctx), *user_words.read()[1]]

    def backlog(self) -> list[Section]:
        """Only a briefing with a backlog has the section."""
        if not any(row.terms.name for row in self._goals):
            return []
        from perdure.briefing import backlog

        return [
            Section("backlog", backlog.told(self._ctx, self._goals, self._found.unjudged if self._found else ()), 0.2)
        ]

    def goals(self) -> Section:
        runs = {run.goal: run for run in goals.unfinished_runs(self._store, self._ctx.spaces)}
        told = []
        for goal in (row for row in self._goals if not row.terms.name):
            is_stale = self._found is not None and goal.id in self._found.unjudged
            told.append(lines.goal(goal, is_stale=is_stale, branch=self._branch))
            told += self._plan(runs[goal.id]) if goal.id in runs else ()
        if not told and (last := goals.last_done(self._store, self._ctx.space)):
            told.append(lines.goal(last, branch=self._branch))
        return Section("goals", told, 0.15)

    def _plan(self, run: RunRow) -> list[str]:
        """Where an unfinished run stands: how many steps are done, which is next, and its control signals."""
        rows = [actions.TABLE.get(self._store, action_id) for action_id, _ in run.steps]
        done = [row is not None and row.status in ("verified", "unchecked") and not row.undone for row in rows]
        upcoming = next((place for place in range(run.position, len(rows)) if not done[place]), None)
        body = f"{sum(done)} of {len(rows)} steps done"
        if upcoming is not None:
            body += f"; next: step {upcoming + 1}, {quoted(run.steps[upcoming][1], 200)}"
        told = [memory_text.labelled(f"plan, started {clock.age(run.created_at)}", body, run.goal)] if rows else []
        return told + [lines.signal(name, **signal) for name, signal in run.state.get("signals", {}).items()]

    def handover(self) -> Section:
        """What was done and what failed come from records; only the note and the next steps are the agent's word."""
        last = self._handovers.last
        since = self._since
        spaces = self._ctx.spaces
        done = [row for row in self._recent if row.status in ("verified", "unchecked") and row.updated_at >= since]
        failed = actions.newest(self._store, spaces, ["refuted"], limit=_FAILED_SHOWN, since=since)
        failed += [row for row in self._recent if row.reason in _REFUSED and row.updated_at >= since]
        opening = self._handovers.opening()
        if self._recent and self._recent[0].updated_at > (last.created_at if last else 0):
            lacking = "Work went on after this note, with no later one" if last else "No handover was left"
            opening.append(lines.note(f"{lacking}; what follows is rebuilt from the journal."))
        groups = [
            opening,
            [lines.action(row) for row in reversed(done[:_DONE_SHOWN])],
            [lines.action(row) for row in reversed(failed)],
            self._handovers.upcoming(),
        ]
        told = [one for group in groups for one in group]
        upcoming = len(told) - len(groups[-1])
        by_need = [*range(len(opening)), *range(upcoming, len(told)), *range(upcoming - 1, len(opening) - 1, -1)]
        elsewhere = self._handovers.elsewhere()
        by_need[len(opening) + len(groups[-1]) : 0] = range(len(told), len(told) + len(elsewhere))
        told += elsewhere
        return Section("handover", told, 0.25, total=len(told) + max(0, len(done) - _DONE_SHOWN), by_need=by_need)

    def changes(self) -> Section:
        # From the handover before the last: a recheck by the operator may have found one that no wake has told of.
        since = self._since or clock.now() - _CHANGES_SECONDS
        return Section(
            "changes", self._memory_lines(memories.drifted(self._store, self._ctx.spaces, since, self._most)), 0.1
        )

    def state(self) -> Section:
        rows = documents.with_status(self._store, self._ctx.spaces, versions.STATE, "current", self._most)
        own = {row.name for row in rows if row.space == self._ctx.space}
        told = [lines.state(row) for row in rows if row.space == self._ctx.space or row.name not in own]
        return Section("state", told, 0.1, total=documents.count_current(self._store, self._ctx.spaces, versions.STATE))

    def inbox(self, mail: list[MessageRow], waiting: int) -> Section:
        return Section("inbox", [lines.message(row) for row in mail], 0.15, total=waiting, unbroken=True)

    def profile(self, relevant: list[MemoryRow] | None) -> list[Section]:
        """What was drawn from the user's turns, which newer turns would soon push out of the memories."""
        ranked = {row.id for row in relevant or ()}  # these keep their place above the turns that they replaced
        rows = turns.readings(self._store, self._ctx.spaces, self._most)
        told = self._memory_lines([row for row in rows if row.id not in ranked])
        return [Section("profile", told, 0.15)] if told else []

    def memories(self, relevant: list[MemoryRow] | None) -> Section:
        readable = self._ctx.readable()
        if relevant is not None:
            told_in = {row.id: line for line, row in self.rows.items()}
            for row in relevant:  # an earlier section may have only the start of a long one
                is_cut = row.match and row.id in told_in and row.match.passage != row.text
                if is_cut and row.match and quoted(row.match.passage)[1:-1] not in told_in[row.id]:
                    self._told_of.discard(row.id)
            told = self._memory_lines(relevant) if relevant else [lines.note("No memory matches the work at hand.")]
            return Section("memories", told, 0.25)
        newest = memories.newest(self._store, readable, memories.KINDS_BUT_EVENTS, self._most)
        others = [row for row in newest if row.status != "stated" or row.kind == "observation" or not self._uncounted]
        elsewhere = len(self._told_of) + self._uncounted
        told = self._memory_lines(others)
        unread = memories.count_live(self._store, readable) - elsewhere if len(newest) == self._most else 0
        return Section("memories", told, 0.25, total=unread)

    def index(self, missed: int) -> Section:
        known = count(memories.count_live(self._store, self._ctx.readable()), "memory", "memories")
        asks = "recall QUERY searches them and past events; why ID shows the evidence; actions and log list the rest"
        stale = [lines.note(f"{count(missed, 'fact')} not rechecked for this briefing.")] if missed else []
        return Section("index", [*stale, lines.note(f"{known} in all. {asks}.")], 0.05)


@tracing.traced(
    "wake",
    tracing.of_caller,
    lambda briefing: {"perdure.tokens": briefing.tokens, "perdure.not_rechecked": briefing.not_rechecked},
)
def wake(
    ctx: Context, *, budget: int, about: str | None, recheck_for: clock.Duration, deliver: bool = True
) -> Briefing:
    """Without `deliver` the inbox is left alone, for a caller that records its delivery itself."""
    budget = fitting.valid(budget)
    seconds = clock.seconds(recheck_for, "recheck_for")
    most = _most_lines(budget)
    ctx.require_unfenced()
    expiry.settle(ctx)
    recovery.settle_orphans(ctx)
    extraction.drain(ctx)
    intake.take_in(ctx)
    found = _bearing_on(ctx, about, most)
    shown = _to_be_shown(ctx, budget, found) if seconds else []
    outcome = upkeep.run(ctx, Pool(seconds), shown)

    # With mail, one write: two wakes at once must not both deliver a message.
    has_mail = deliver and messages.count_waiting(ctx.store, ctx.space) > 0
    with ctx.store.transaction(write=has_mail):
        mail = messages.waiting(ctx.store, ctx.space, most) if has_mail else []
        briefing, delivered, _ = _render(ctx, budget, mail, found and current.successors(ctx, found), outcome)
        inbox.deliver(ctx, delivered)
    return briefing


def preview(ctx: Context, budget: int, *, about: str | None = None, with_mail: bool = False) -> Briefing:
    """The briefing with nothing written. A fact whose cheap check shows a change is told of as in doubt."""
    most = _most_lines(budget := fitting.valid(budget))
    mail = messages.waiting(ctx.store, ctx.space, most) if with_mail else []
    found = _bearing_on(ctx, about, most)
    facts = current.look(ctx, _to_be_shown(ctx, budget, found), writes=False)
    return _render(ctx, budget, mail, found, upkeep.Outcome(facts, set()))[0]


def instructions(ctx: Context, budget: int) -> str | None:
    """The standing instructions alone, for a helper that is given its task by the agent. None if there are none."""
    section = replace(Sections(ctx, _most_lines(budget), None).instructions(), share=1.0)
    heading = echo.TITLE + quoted(ctx.agent.name)
    return fitting.fit(heading, [section], budget, priority=_PRIORITY).text if section.lines else None


def _to_be_shown(ctx: Context, budget: int, relevant: list[MemoryRow] | None) -> list[MemoryRow]:
    """The memories of a draft. None is made if nothing could be rechecked."""
    is_needed = any(watches.latest(ctx.store, space, math.inf) is not None for space in ctx.readable())
    return _render(ctx, budget, [], relevant, None)[2] if is_needed else []


def _bearing_on(ctx: Context, about: str | None, most: int) -> list[MemoryRow] | None:
    return recall.find(ctx, about, Filter(spaces=ctx.readable()), min(most, 50)) if about else None


def _most_lines(budget: int) -> int:
    return min(fitting.most_lines(budget), _MOST_LINES)


def _render(
    ctx: Context, budget: int, mail: list[MessageRow], relevant: list[MemoryRow] | None, found: upkeep.Outcome | None
) -> tuple[Briefing, list[MessageRow], list[MemoryRow]]:
    """Also returns the mail and the memories that it had room for."""
    of, missed = Sections(ctx, _most_lines(budget), found), found.facts.missed() if found else 0
    stable = [of.identity(), of.instructions()]
    changing = [*of.backlog(), of.attention(), of.goals(), of.handover(), of.changes(), of.state()]
    letters = of.inbox(mail, messages.count_waiting(ctx.store, ctx.space))
    sections = [*stable, *changing, letters, *of.profile(relevant), of.memories(relevant), of.index(missed)]
    briefing = fitting.fit(echo.TITLE + quoted(ctx.agent.name), sections, budget, priority=_PRIORITY)
    shown = [of.rows[line] for told in briefing.sections.values() for line in told if line in of.rows]
    return replace(briefing, not_rechecked=missed), [mail[place] for place in sorted(letters.kept)], shown
