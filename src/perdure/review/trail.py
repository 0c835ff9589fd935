"""Looking back: the journal, and the tree from a belief, an action, a goal or a run down to its evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from perdure.actions import request
from perdure.actions import views as action_views
from perdure.authority import origin
from perdure.authority.context import Context
from perdure.checks import descriptions, runner
from perdure.checks.base import Check
from perdure.errors import BadInput, NotFound
from perdure.memory import current, display, doubt, views
from perdure.records import Event, Trail
from perdure.sagas import record as sagas
from perdure.store.tables import actions, checkpoints, documents, edges, goals, journal, memories, messages, outputs
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import DocumentRow
from perdure.store.tables.goals import GoalRow, RunRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.messages import MessageRow
from perdure.store.tables.table import Reader, Row
from perdure.system import clock, ids, values
from perdure.system.text import count, one_line

TABLES: tuple[Reader[Any], ...] = (memories.TABLE, actions.TABLE, goals.TABLE, documents.TABLE, messages.TABLE)
_ROOTS = (*TABLES, goals.RUNS)
_DEPTH = 6
_BRANCHES = 20


def why(ctx: Context, record_id: str, *, history: bool = True) -> Trail:
    """Without an action's `history`, the cost does not grow with the journal."""
    with ctx.store.transaction(write=False):
        rows = [row for table in _ROOTS for row in table.matching(ctx.store, record_id, _visible(ctx, table))]
        if not rows:
            raise NotFound(f"no record has the id {one_line(record_id, 40)}")
        if len(rows) > 1:
            raise BadInput(f"{record_id} starts several ids, among them {', '.join(row.id for row in rows)}")
        return _Walk(ctx, history).branch("", rows[0].id, _DEPTH)


def log(ctx: Context, limit: int, since: clock.Moment | None) -> list[Event]:
    start = 0.0 if since is None else clock.instant(since, "since")
    return journal.newest(ctx.store, ctx.agent, ctx.spaces, since=start, limit=values.whole(limit, "limit", 0, 2**62))


def _visible(ctx: Context, table: Reader[Any]) -> tuple[int, ...]:
    """A grant opens another agent's memories, not its actions or goals."""
    return ctx.readable() if table is memories.TABLE else ctx.spaces


def _headline(ctx: Context, row: Row) -> str:
    if isinstance(row, ActionRow):
        why = action_views.meaning(row)
        status = row.status + (f": {why}" if why else "") + (", undone" if row.undone else "")
        return f"action {ids.short(row.id)} [{status}] {one_line(row.intent, 300)}"
    if isinstance(row, DocumentRow):
        return f"{row.kind} {ids.short(row.id)} [{row.status}, by the {row.author}] {one_line(row.name)}"
    if isinstance(row, MessageRow):
        return f"message {ids.short(row.id)} [{row.source}] {one_line(row.text)}"
    if isinstance(row, MemoryRow):
        text = display.describe(views.public(ctx, row)).headline
        return f"{row.kind} {ids.short(row.id)} [{row.status}, from {row.source}] {one_line(text, 300)}"
    assert isinstance(row, GoalRow)
    return f"goal {ids.short(row.id)} [{row.status}] {one_line(row.text, 300)}"


def _evidence(label: str, evidence: Iterable[runner.Stored | None] | None) -> list[Trail]:
    return [
        Trail(label=f"{label}: {runner.public(one)} ({one['outcome']}, {clock.stamp(one['at'])})")
        for one in evidence or ()
        if one
    ]


def _notes(**notes: object) -> list[Trail]:
    return [
        Trail(label=f"{name.replace('_', ' ')}: {one_line(str(note), 600)}") for name, note in notes.items() if note
    ]


def _judgement(hashes: goals.Judgement | None) -> str | None:
    if hashes is None:
        return None
    workspace = f"workspace {hashes['judged'][:16]} (checkpoint {ids.short(hashes['checkpoint'])})"
    return f"evaluator {hashes['evaluator'][:16]}, {workspace}"


class _Walk:
    """Opens each record once, and only those that the caller may read."""

    def __init__(self, ctx: Context, history: bool) -> None:
        self._ctx, self._history = ctx, history
        self._opened: set[str] = set()

    def branch(self, relation: str, record_id: str, depth: int) -> Trail:
        found = (table.matching(self._ctx.store, record_id, _visible(self._ctx, table)) for table in _ROOTS)
        row = next((rows[0] for rows in found if rows), None)
        if row is None:
            return Trail(
                label=f"{relation}{ids.short(record_id)}, which is gone, or not for this agent to read", id=record_id
            )
        if isinstance(row, RunRow):
            return self._run(row)
        children: list[Trail] = []
        if depth and record_id not in self._opened:
            self._opened.add(record_id)
            openers: dict[str, Any] = {"m": self._memory, "a": self._action, "g": self._goal, "d": self._document}
            children = openers[record_id[0]](row, depth - 1) if record_id[0] in openers else []
        return Trail(label=relation + _headline(self._ctx, row), id=record_id, children=tuple(children))

    def _branches(self, relation: str, record_ids: Iterable[str | None], depth: int) -> list[Trail]:
        listed = [record_id for record_id in record_ids if record_id]
        more = [Trail(label=f"{relation} {len(listed) - _BRANCHES:,} more")] if len(listed) > _BRANCHES else []
        return [self.branch(relation + " ", record_id, depth) for record_id in listed[-_BRANCHES:]] + more

    def _memory(self, row: MemoryRow, depth: int) -> list[Trail]:
        memory = current.look(self._ctx, [row], writes=False, remote=False).public(row)
        store, shown = self._ctx.store, display.describe(memory)
        successor = memories.successor(store, row) if row.status == "superseded" and row.key else None
        users = [
            dependent
            for dependent, premise, space in edges.hanging_on(store, doubt.edge_anchor(row))
            if premise == row.id and space in self._ctx.spaces and dependent not in self._opened
        ]
        return [
            *_notes(**{"the agent's reading of it": shown.reading}),
            *_notes(outdated=shown.outdated),
            *_notes(caution=display.staleness(memory)),
            *_notes(doubt=shown.doubt, recorded=clock.stamp(row.created_at), changed_from=row.changed_from),
            *_notes(expires=row.expires_at and clock.stamp(row.expires_at)),
            *_notes(made_in=origin.described(row.origin)),
            *_notes(
                check_awaiting_approval=row.proof and "unapproved" in row.proof and values.dumps(row.proof["check"])
            ),
            *_evidence("evidence", views.evidence_of(row)),
            *self._branches("earned by", [row.action], depth),
            *self._branches("rests on", row.because or (), depth),
            *self._branches("replaces", [row.previous], 0),
            *self._branches("replaced by", [successor.id] if successor else [], 0),
            *self._branches("disputed by", [row.conflict], 0),
            *self._branches("used by", users, 0),
        ]

    def _action(self, row: ActionRow, depth: int) -> list[Trail]:
        store = self._ctx.store
        if (key := action_views.saga_of(row)) is not None:
            steps = sagas.SagaRecord(self._ctx.owning(row.space), key).steps()
            undos = [one.id for step in steps[::-1] if (one := request.undo_of(self._ctx.owning(row.space), step))]
            made = self._branches("step", [step.id for step in steps], depth)
            return [*_notes(note=row.detail), *made, *self._branches("undo", undos, depth)]
        unread = [] if row.evidence or row.baseline else [Check.stored(spec) for spec in row.checks]
        printed = outputs.tail(store, row.id).strip().splitlines()[-5:]
        # Finding its entries reads the whole journal, so only the action that was asked about gets them.
        events = journal.about(store, self._ctx.agent, row.id) if self._history and depth == _DEPTH - 1 else []
        history = " → ".join(event.kind.partition(".")[2] for event in events[-12:])
        returned = row.ending == "returned" and ("exit 0" if row.terms.processes else descriptions.excerpt(row.result))
        return [
            *_notes(
                key=row.key, command=row.terms.command, note=row.detail, made_in=origin.described(row.terms.origin)
            ),
            *(Trail(label=f"will check: {descriptions.described(one)}") for one in unread),
            *_evidence("before", row.baseline),
            *_notes(the_tool_returned=returned, error=row.error),
            *(Trail(label=f"printed: {one_line(line, 200)}") for line in printed),
            *_evidence("after", row.evidence),
            *_notes(history=history),
            *self._branches("rests on", row.terms.because, depth),
            *self._branches("undoes", row.terms.undoes[:1] if row.terms.undoes else (), 0),
            *self._branches("earned", [one for one in row.memories or () if one not in self._opened], 0),
        ]

    def _run(self, row: RunRow) -> Trail:
        store, goal = self._ctx.store, goals.TABLE.get(self._ctx.store, row.goal)
        entries = journal.about(store, self._ctx.agent, row.id)
        ticks = [entry.payload for entry in entries if entry.kind == "run.tick" and entry.payload]
        usage = row.state.get("usage", {})
        spent = f"{count(usage.get('rounds', 0), 'step' if row.steps else 'round')} in "
        spent += f"{clock.span(usage.get('seconds', 0))}, from {clock.stamp(row.created_at)}"
        began_on = next((one.get("checkpoint") for one in ticks if one["tick"] == 1), None)
        is_kept = began_on and checkpoints.TABLE.get(store, began_on)
        children = [
            *_notes(task=row.task, took=spent, reason=goal and goal.reason),
            *(self._attempt(action_id, f"[not run] {intent}", {}) for action_id, intent in row.steps),
            *(self._attempt(one.get("action"), f"tick {one['text']}", one) for one in ticks),
            *_evidence("the goal", goal.evidence if goal else None),
            *_notes(to_roll_its_files_back=is_kept and f"perdure restore {ids.short(str(began_on))}"),
        ]
        headline = f"[{goal.status}] {one_line(goal.text, 300)}" if goal else one_line(row.task)
        return Trail(label=f"run {ids.short(row.id)} {headline}", id=row.id, children=tuple(children))

    def _attempt(self, action_id: str | None, otherwise: str, tick: dict[str, Any]) -> Trail:
        """One step or round: what it printed, beside what it changed and what the checks saw."""
        if not (rows := action_id and actions.TABLE.matching(self._ctx.store, action_id, self._ctx.spaces)):
            return Trail(label=one_line(otherwise, 300))
        row = rows[0]
        printed = isinstance(row.result, dict) and str(row.result.get("stdout", "")).strip().splitlines()
        against = [str(runner.public(one)) for one in row.evidence or () if one["outcome"] != "held"]
        children = [
            *_notes(its_last_words=printed and printed[-1], error=row.error),
            *_notes(changed=tick.get("changed", "checkpoint" in tick and row.terms.processes and "no file")),
            *(Trail(label=f"checked: {one}") for one in against),
            *_notes(not_allowed_and_put_back=tick.get("put_back")),
        ]
        label = f"action {ids.short(row.id)} [{row.status}{', undone' * row.undone}] {one_line(row.intent, 300)}"
        return Trail(label=label, id=row.id, children=tuple(children))

    def _document(self, row: DocumentRow, depth: int) -> list[Trail]:
        return [Trail(label=one_line(line)) for line in values.as_text(row.value).splitlines()]

    def _goal(self, row: GoalRow, depth: int) -> list[Trail]:
        waiting = [*row.terms.done, *row.terms.premise] if row.terms.unapproved else []
        unread = [] if row.evidence else [Check.stored(spec) for spec in row.terms.done]
        return [
            *_notes(reason=row.reason, run=ids.short(row.terms.run or "")),
            *_notes(standing=row.terms.keep and "it is judged again even when it is done"),
            *_notes(judged=_judgement(row.terms.judgement)),
            *self._branches("proposed from", [row.terms.origin], depth),
            *(Trail(label=f"check awaiting approval: {one_line(values.dumps(spec))}") for spec in waiting),
            *(Trail(label=f"done when: {descriptions.described(one)}") for one in unread),
            *_evidence("evidence", row.evidence),
            *self._branches("rests on", row.terms.because, depth),
        ]
