"""`forget` and `prune`: taking a memory, a scope or old events out of the store."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from perdure.actions import counters, transitions
from perdure.authority.context import Context, valid_name
from perdure.checks.runner import Stored
from perdure.errors import BadInput, Busy, Forbidden
from perdure.memory import expiry, ledger, rechecks, writes
from perdure.memory.traces import GONE, TELLING_CHARS, Spellings, Traces
from perdure.records import Memory, Receipt
from perdure.store import erasure
from perdure.store.base import Store
from perdure.store.tables import (
    actions,
    agents,
    checkpoints,
    documents,
    entries,
    goals,
    incarnations,
    journal,
    memories,
    messages,
    turns,
)
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import PAGE, JsonObject, R, Reader
from perdure.system import clock, ids, stopwatch, values

_MOST_PARTS = 200  # each is a term of a query
_CANNOT_REACH = (
    "files in the workspace, and their checkpointed copies",
    "earlier exports and backups of the store",
    "the daemon's logs, and notices that it has sent",
    "whatever a model or embedding provider has received",
    "messages sent to other agents, and what they remembered of it",
    "what other agents read or counted of it themselves; for a scope's record, also what other scopes did",
    f"a value in other words, or one of under {TELLING_CHARS} characters where its own check did not read it",
    f"a part of a value, but for the {_MOST_PARTS} longest that checks read at a path inside it",
    "blocks that the file system has freed but not yet overwritten",
)
_UNPURGED = "the store's own files, because another program is in a long read; when that has ended, forget again"
_PATIENCE_SECONDS = 5.0
# What a record says for itself. One that has the memory there is kept, and is named in the receipt.
_OWN_WORDS: dict[Reader[Any], str] = {
    memories.TABLE: "text, key, value, proof, meta, thread, speaker, quote",
    actions.TABLE: "intent, key, checks, terms, result",
    goals.TABLE: "text, reason, terms",
    goals.RUNS: "variables, steps, state",
    documents.TABLE: "name, value",
    checkpoints.TABLE: "label, state",
    messages.TABLE: "text",
    incarnations.ENTRIES: "message",
    incarnations.JOBS: "outcome",
}
_OF_AN_ACTION = "intent, key, checks, terms, result, baseline, evidence, error, detail"
_VERDICT = f"(?i)^(?:{'|'.join(actions.STATUSES)}): "


def forget(ctx: Context, memory: str | Memory | None, scope: str | None) -> Receipt:
    ctx.require_operator("forget")
    if (memory is None) == (scope is None):
        raise BadInput("`forget` takes either an id or a scope")
    if scope is not None and ctx.scope not in (None, scope):
        raise Forbidden("a call within one scope cannot forget another")
    with ExitStack() as leases, ctx.store.transaction(whole=True):
        job = _Erasure(ctx if scope is None else ctx.scoped(valid_name(scope, "the scope")), leases)
        if memory is None:
            job.scope()
        else:
            job.one(memory)
        erasure.drop_unneeded_marks(ctx.store)
    try:
        in_doubt = [row.id for row in rechecks.still_in_doubt(ctx, job.fallen)]
        if job.fallen and job.traces:  # their checks may have read the value once more
            with ctx.store.transaction():
                job.scrub_records(job.traces)
    finally:
        beyond = purge(ctx.store)
    return Receipt(
        memories=job.memories,
        actions=job.actions,
        others=job.others,
        in_doubt=in_doubt,
        still_quoted_in=job.quoting,
        cannot_reach=beyond,
    )


def purge(store: Store) -> list[str]:
    """Clear the engine's copies after an erasure. Returns what is still out of reach, for a receipt."""
    return [*[_UNPURGED] * (not store.try_purge(_PATIENCE_SECONDS)), *_CANNOT_REACH, *store.out_of_reach]


def erase(ctx: Context, memory_id: str, leases: ExitStack) -> None:
    """Forget one memory inside the caller's transaction. The caller purges the store after its commit."""
    _Erasure(ctx, leases).one(memory_id)


def delete_agent(ctx: Context) -> None:
    """Inside a transaction that is `whole`."""
    for row in list(actions.of_agent(ctx.store, ctx.agent.n, ["running", "unknown"])):
        if row.status == "running" and ctx.store.is_leased(row.id):
            raise Busy(f"the action {ids.short(row.id)} is being attempted; delete the agent when it has ended")
        transitions.erase(ctx.store, row)
    erasure.delete_agent(ctx.store, ctx.agent)


class _Erasure:
    def __init__(self, ctx: Context, leases: ExitStack) -> None:
        self.ctx, self.store, self._leases = ctx, ctx.store, leases
        self.memories: list[str] = []
        self.actions: list[str] = []
        self.others: list[str] = []
        self.quoting: list[str] = []
        self.fallen: list[MemoryRow] = []
        self.traces: Traces | None = None
        self._spaces = [ctx.space]
        self._sources: list[str] = []  # the turns that erased readings quoted

    def scope(self) -> None:
        ctx = self.ctx
        rows = [row for row in actions.TABLE.in_space(self.store, ctx.space) if row.intent]
        self._own(row for row in rows if row.status not in actions.CLOSED or row.free)
        for memory in memories.TABLE.in_space(self.store, ctx.space):
            self._memory(memory.id)
        for row in rows:
            transitions.erase(self.store, row)
            self.actions.append(row.id)
        erasure.clear_space(self.store, ctx.space)
        ctx.scoped(None).journal("scope.forgotten", None, memories=len(self.memories), actions=len(self.actions))

    def one(self, memory: str | Memory) -> None:
        if isinstance(memory, str) and self._other_record(memory):
            return
        row = writes.own(self.ctx, memory)
        if row.status == "forgotten":
            return
        if self.ctx.scope is None:  # every scope reads an unscoped memory
            self._spaces = agents.spaces_of(self.store, self.ctx.agent)
        copies = [row, *self._copies(row)]
        drawn = self._drawn(copies)
        doomed = list({one.id: one for one in (*copies, *drawn)}.values())
        self.traces = traces = Traces(doomed, self._parts(Traces(doomed)))
        earners = (actions.TABLE.get(self.store, one.action) for one in doomed if one.action)
        whole = {one.id: one for one in earners if one and one.intent}
        whole |= {one.id: one for one in self._about(traces)}
        self._own(whole.values())
        for one in doomed:
            self._memory(one.id)
        for action in whole.values():
            self._action(action)
        for text in {one.text for one in (row, *drawn) if len(one.text) >= TELLING_CHARS}:
            for entry in entries.mentioning(self.store, row.space, text):
                self._entry(entry)
        self._scrub_attempts(traces)
        self._sources = [one.quote["turn"] for one in doomed if one.quote]
        self.scrub_records(traces)
        self.ctx.journal("memory.erased", row.id, memories=len(self.memories), actions=len(self.actions))

    def _other_record(self, prefix: str) -> bool:
        """Erase an action, a message, a transcript's entry or one version of a document, if the id names one."""
        if prefix[:1] == "e":
            self._entry(incarnations.ENTRIES.find(self.store, prefix, [self.ctx.space]))
        elif prefix[:1] == "a":
            self._own([action := actions.TABLE.find(self.store, prefix, [self.ctx.space])])
            if action.intent:
                self._action(action)
                erasure.erase_entries_about(self.store, [*self.memories, action.id])
                self.ctx.journal("memory.erased", action.id, memories=len(self.memories), actions=1)
        elif prefix[:1] in ("d", "n"):
            table: Any = documents.TABLE if prefix[0] == "d" else messages.TABLE
            if not table.matching(self.store, prefix, [self.ctx.space]) and self._was_erased(prefix):
                return True
            row = table.find(self.store, prefix, [self.ctx.space])
            table.delete(self.store, row)
            self.others.append(row.id)
            erasure.erase_entries_about(self.store, [row.id])
            checkpoints.scrub(self.store, row.space, row)
            self.ctx.journal("record.erased", row.id)
        return prefix[:1] in ("e", "a", "d", "n")

    def _was_erased(self, prefix: str) -> bool:
        """It left no tombstone, and forgetting it again must still finish a purge."""
        return any(one.startswith(prefix) for one in journal.subjects_of(self.store, self.ctx.agent, "record.erased"))

    def _entry(self, row: incarnations.EntryRow) -> None:
        entries.blank(self.store, row)
        self.others.append(row.id)
        self.ctx.journal("record.erased", row.id)

    def _copies(self, row: MemoryRow) -> list[MemoryRow]:
        """Earlier or rejected records of the same sentence, and of the same value for the same key."""
        same_text = memories.with_content(self.store, row.content)
        same_value = memories.same_value(self.store, row) if row.key is not None else []
        return [one for one in (*same_text, *same_value) if not one.live]

    def _drawn(self, rows: list[MemoryRow]) -> list[MemoryRow]:
        """The readings of these turns; and of these readings, each turn that was stored for them alone."""
        found = [one for row in rows if row.strand is not None for one in turns.drawn_from(self.store, row)]
        going = {row.id for row in rows}
        for turn in (memories.TABLE.get(self.store, row.quote["turn"]) for row in rows if row.quote):
            if turn and turns.is_only_quoted(turn) and going >= {one.id for one in turns.drawn_from(self.store, turn)}:
                found.append(turn)
        return found

    def _mentioning(self, table: Reader[R], columns: str, needles: set[str]) -> Iterator[R]:
        return erasure.mentioning(self.store, table, self._spaces, columns, needles)

    def _parts(self, traces: Traces) -> list[str]:
        needles = {values.dumps(check)[1:-1] + way for check, _ in traces.wholes for way in (".", "[", " at ")}
        seen: list[Stored | None] = []
        for action in self._mentioning(actions.TABLE, "baseline, evidence", needles):
            seen += [*(action.baseline or ()), *(action.evidence or ())]
        seen += [one for row in self._mentioning(memories.TABLE, "evidence", needles) for one in row.evidence or ()]
        seen += [one for row in self._mentioning(goals.TABLE, "evidence", needles) for one in row.evidence or ()]
        return sorted({*traces.parts_in(seen)}, key=len, reverse=True)[:_MOST_PARTS]

    def _about(self, traces: Traces) -> Iterator[ActionRow]:
        """The actions that ended on a reading of the value, or that spell it out and check the same thing."""
        for row in self._mentioning(actions.TABLE, _OF_AN_ACTION, traces.needles):
            is_spelled = _says(actions.TABLE, row, traces.spellings) and traces.has_its_source_in(row.checks)
            if is_spelled or traces.was_read_in(row.evidence) or traces.is_wanted_back_by(row.checks):
                yield row

    def _own(self, rows: Iterable[ActionRow]) -> None:
        """An action's owner would write what it holds straight back, and others must wait for one that may land."""
        for row in rows:
            waited = stopwatch.elapsed(row.terms.cut_off) if row.is_in_flight else None
            if (waited is not None and waited < row.terms.in_flight) or not (lease := self.store.lease(row.id)):
                raise Busy(
                    f"the action {ids.short(row.id)} is under way and holds a copy; forget again when it has ended"
                )
            if row.status == "running":
                self._leases.enter_context(lease)
            else:
                lease.release()

    def _memory(self, memory_id: str) -> None:
        row = memories.TABLE.get(self.store, memory_id)
        if row is None or row.status == "forgotten":
            return
        if row.key is not None and (successor := memories.successor(self.store, row)) and successor.changed_from:
            successor.changed_from = GONE
            memories.TABLE.save(self.store, successor, "changed_from")
        is_named = row.space != self.ctx.space and agents.owner_of(self.store, row.space)
        owner = self.ctx.owning(row.space) if is_named else self.ctx
        self.fallen += ledger.retire(owner, row, "forgotten", "the operator erased it")
        erasure.blank_memory(self.store, row)
        self.memories.append(row.id)

    def _action(self, row: ActionRow) -> None:
        """An action's intent, command and result all tend to spell out the value that it set."""
        for event in memories.events_of(self.store, row.space, row.id):
            self._memory(event.id)
        transitions.erase(self.store, row)
        checkpoints.scrub(self.store, row.space, row)
        for run in goals.RUNS.mentioning(self.store, row.space, "steps", row.id):
            run.steps = [[one, GONE if one == row.id else intent] for one, intent in run.steps]
            goals.RUNS.save(self.store, run, "steps")
        self.actions.append(row.id)

    def _scrub_attempts(self, traces: Traces) -> None:
        """Take the value out of what the actions that are kept saw, counted and printed."""
        spellings = traces.spellings
        for row in self._mentioning(actions.TABLE, f"{_OF_AN_ACTION}, counters", traces.needles | traces.probes):
            spelled, texts = not _says(actions.TABLE, row, spellings), (row.error, row.detail)
            if spelled:
                row.error, row.detail = (text and spellings.removed_from(text) for text in texts)
            scrubbed = [traces.scrub(evidence, spelled=spelled) for evidence in (row.baseline, row.evidence)]
            counted = counters.scrub(row, traces.is_counted)
            if any(scrubbed) or counted or texts != (row.error, row.detail):
                self._own([row])
                transitions.keep_scrubbed(self.store, row)
        for probe, total in actions.counter_totals(self.store):
            if traces.is_counted(probe, total):
                counters.restart(self.store, probe)
        for action_id in self.store.outputs_with(spellings.texts) if spellings.texts else ():
            printer = actions.TABLE.get(self.store, action_id)
            if printer and printer.space in self._spaces and not _says(actions.TABLE, printer, spellings):
                self.store.erase_output(action_id)
        for checkpoint in self._mentioning(checkpoints.TABLE, "state", spellings.needles):
            if spellings.are_in((checkpoint.state["last_output"] or {}).get("text")):
                checkpoint.state["last_output"] = None
                checkpoints.TABLE.save(self.store, checkpoint, "state")

    def scrub_records(self, traces: Traces) -> None:
        """Take the value out of memories, goals and the journal, and list the records that say it for themselves."""
        store, spellings, failed = self.store, traces.spellings, set()
        for row in self._mentioning(memories.TABLE, "text, evidence, changed_from, doubt", traces.needles):
            is_verdict = row.kind == "event" and row.action is not None
            action = actions.TABLE.get(store, row.action or "") if is_verdict else None
            is_quoting = _says(actions.TABLE, action, spellings) if action else _says(memories.TABLE, row, spellings)
            against = [dict(one) for one in row.evidence or () if one["outcome"] != "held"]
            if is_verdict and (
                traces.scrub(against, spelled=False) or (not is_quoting and _tells(row.text, spellings))
            ):
                failed.add(row.action or "")
                self._memory(row.id)
                continue
            texts = (row.changed_from, row.doubt)
            if not is_quoting:
                row.changed_from, row.doubt = (text and spellings.removed_from(text) for text in texts)
            if traces.scrub(row.evidence, spelled=not is_quoting) or texts != (row.changed_from, row.doubt):
                # Forgetting an event may have cast doubt on this row since it was read.
                columns = ["doubt"] * (row.doubt != texts[1])
                memories.TABLE.save(store, row, "evidence", "changed_from", *columns)
        for goal in self._mentioning(goals.TABLE, "evidence", traces.needles):
            if traces.scrub(goal.evidence, spelled=not _says(goals.TABLE, goal, spellings)):
                goals.TABLE.save(store, goal, "evidence")
        self.quoting = [
            row.id
            for table, columns in _OWN_WORDS.items()
            for row in self._mentioning(table, columns, traces.quotations.needles)
            if _says(table, row, traces.quotations)
        ]
        large = entries.large(store, self._spaces)
        self.quoting += [row.id for row in large if _says(incarnations.ENTRIES, row, traces.quotations)]
        self.quoting += [one for one in dict.fromkeys(self._sources) if one not in (*self.memories, *self.quoting)]
        kept = {*self.quoting}

        def is_a_copy(subject: str | None, payload: dict[str, Any]) -> bool:
            said = [value for name, value in payload.items() if name not in ("text", "status")]
            return subject not in kept and (spellings.are_in(said) or _tells(payload.get("text"), spellings))

        erasure.erase_entries_about(store, [*self.memories, *self.actions])
        erasure.erase_failures_of(store, failed)
        erasure.erase_entries_with(store, self._spaces, spellings.needles, is_a_copy)


def _says(table: Reader[R], row: R, spellings: Spellings) -> bool:
    cells: Sequence[Any] = [getattr(row, column) for column in _OWN_WORDS[table].split(", ")]
    return spellings.are_in([[*cell.to_json().values()] if isinstance(cell, JsonObject) else cell for cell in cells])


def _tells(text: object, spellings: Spellings) -> bool:
    """A verdict's first word is perdure's own, even if the forgotten value is the same word."""
    return spellings.are_in(re.sub(_VERDICT, "", text) if isinstance(text, str) else text)


def prune(ctx: Context, older_than: clock.Duration, *, all_scopes: bool) -> dict[str, int]:
    ctx.require_operator("prune")
    if all_scopes and ctx.scope is not None:
        raise Forbidden("a call within one scope cannot prune the others")
    before = clock.now() - clock.seconds(older_than, "older_than")
    spaces = agents.spaces_of(ctx.store, ctx.agent) if all_scopes else [ctx.space]
    counts = {"events": 0}
    with ctx.store.transaction():
        for space in spaces:
            if memories.overdue(ctx.store, [space], 1):
                expiry.settle(ctx.owning(space))
            for name, prunable in (("events", erasure.prunable_events), ("expired", erasure.prunable_expired)):
                numbers = prunable(ctx.store, space, before)
                for start in range(0, len(numbers), PAGE):
                    for row in memories.TABLE.numbered(ctx.store, numbers[start : start + PAGE]):
                        erasure.delete_memory(ctx.store, row)
                        counts[name] = counts.get(name, 0) + 1
        counts["journal_payloads"] = erasure.prune_entries(ctx.store, spaces, before)
        ctx.journal("store.pruned", None, **counts)
    return counts
