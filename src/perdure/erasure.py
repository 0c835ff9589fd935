"""`forget` and `prune`: taking a memory, a scope or old events out of the store."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from perdure.actions import transitions
from perdure.authority.context import Context, valid_name
from perdure.errors import BadInput, Busy, Forbidden
from perdure.memory import ledger, rechecks, writes
from perdure.records import Memory, Receipt
from perdure.store import erasure
from perdure.store.tables import actions, agents, checkpoints, documents, goals, incarnations, memories, messages
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import PAGE
from perdure.system import clock, ids, values

CANNOT_REACH = (
    "files in the workspace, and their checkpointed copies",
    "earlier exports and backups of the store",
    "the daemon's logs, and notices that it has sent",
    "whatever a model or embedding provider has received",
    "messages sent to other agents, and what they remembered of it",
    "blocks that the file system has freed but not yet overwritten",
)
_QUOTING_COLUMNS: tuple[tuple[Any, str], ...] = (
    (memories.TABLE, "concat(text, value, proof, evidence, meta, changed_from)"),
    (actions.TABLE, "concat(intent, key, checks, terms, baseline, evidence, result, error)"),
    (goals.TABLE, "concat(text, terms, evidence)"),
    (documents.TABLE, "value"),
    (checkpoints.TABLE, "concat(label, state)"),
    (messages.TABLE, "text"),
    (incarnations.ENTRIES, "message"),
)
_TELLING_CHARS = 5  # a shorter value turns up everywhere by chance
_GONE = "(forgotten)"


def forget(ctx: Context, memory: str | Memory | None, scope: str | None) -> Receipt:
    ctx.require_operator("forget")
    if (memory is None) == (scope is None):
        raise BadInput("`forget` takes either an id or a scope")
    if scope is not None and ctx.scope not in (None, scope):
        raise Forbidden("a call within one scope cannot forget another")
    with ExitStack() as leases, ctx.store.transaction():
        job = _Erasure(ctx if scope is None else ctx.scoped(valid_name(scope, "the scope")), leases)
        quoted = job.scope() if memory is None else job.one(memory)
    ctx.store.purge()
    in_doubt = [row.id for row in rechecks.still_in_doubt(ctx, job.fallen)]
    return Receipt(
        memories=job.memories,
        actions=job.actions,
        others=job.others,
        in_doubt=in_doubt,
        still_quoted_in=quoted,
        cannot_reach=[*CANNOT_REACH, *ctx.store.out_of_reach],
    )


def erase(ctx: Context, memory_id: str, leases: ExitStack) -> None:
    """Forget one memory inside the caller's transaction. The caller purges the store after its commit."""
    _Erasure(ctx, leases).one(memory_id)


class _Erasure:
    def __init__(self, ctx: Context, leases: ExitStack) -> None:
        self.ctx, self.store, self._leases = ctx, ctx.store, leases
        self.memories: list[str] = []
        self.actions: list[str] = []
        self.others: list[str] = []
        self.fallen: list[MemoryRow] = []

    def scope(self) -> list[str]:
        ctx = self.ctx
        rows = [row for row in actions.TABLE.in_space(self.store, ctx.space) if row.intent]
        self._own(row for row in rows if row.status not in ("verified", "unchecked") or row.free)
        for memory in memories.TABLE.in_space(self.store, ctx.space):
            self._memory(memory.id)
        for row in rows:
            transitions.erase(self.store, row)
            self.actions.append(row.id)
        erasure.clear_space(self.store, ctx.space)
        ctx.scoped(None).journal("scope.forgotten", None, memories=len(self.memories), actions=len(self.actions))
        return []

    def one(self, memory: str | Memory) -> list[str]:
        """Erase a memory and its copies. Returns the ids of other records that have its text in their own."""
        if isinstance(memory, str) and self._other_record(memory):
            return []
        row = writes.own(self.ctx, memory)
        if row.status == "forgotten":
            return []
        doomed = {one.id: one for one in (row, *self._copies(row))}.values()
        readings = {(one["check"], one["digest"]) for copy in doomed for one in copy.evidence or () if one["digest"]}
        readings = readings if row.kind != "event" and row.source == "check" else set()
        earners = [actions.TABLE.get(self.store, one.action) for one in doomed if one.action]
        readers = [
            one for _, digest in readings for one in actions.TABLE.mentioning(self.store, row.space, "evidence", digest)
        ]
        whole = {one.id: one for one in [*earners, *(one for one in readers if _has(one.evidence, readings))] if one}
        self._own(whole.values())
        for one in doomed:
            self._memory(one.id)
        for action in whole.values():
            self._action(action)
        self._scrub(readings)
        if len(row.text) >= _TELLING_CHARS:
            for entry in incarnations.ENTRIES.mentioning(
                self.store, row.space, "message", values.dumps(row.text)[1:-1]
            ):
                self._entry(entry)
        erasure.erase_entries_about(self.store, [*self.memories, *self.actions])
        self.ctx.journal("memory.erased", row.id, memories=len(self.memories), actions=len(self.actions))
        return self._quoting(row)

    def _other_record(self, prefix: str) -> bool:
        """Erase a message, a transcript's entry or one version of a document, if that is what the id names."""
        if prefix[:1] == "e":
            self._entry(incarnations.ENTRIES.find(self.store, prefix, [self.ctx.space]))
            return True
        if prefix[:1] not in ("d", "n"):
            return False
        table: Any = documents.TABLE if prefix[0] == "d" else messages.TABLE
        row = table.find(self.store, prefix, [self.ctx.space])
        table.delete(self.store, row)
        self.others.append(row.id)
        erasure.erase_entries_about(self.store, [row.id])
        checkpoints.scrub(self.store, row.space, row)
        self.ctx.journal("record.erased", row.id)
        return True

    def _entry(self, row: incarnations.EntryRow) -> None:
        row.message = None
        incarnations.ENTRIES.save(self.store, row, "message")
        self.others.append(row.id)
        self.ctx.journal("record.erased", row.id)

    def _copies(self, row: MemoryRow) -> list[MemoryRow]:
        """Earlier or rejected records of the same sentence, and of the same value for the same key."""
        same_text = memories.with_content(self.store, row.content)
        same_value = memories.same_value(self.store, row) if row.key is not None else []
        return [one for one in (*same_text, *same_value) if not one.live]

    def _own(self, rows: Iterable[ActionRow]) -> None:
        """An action's owner would write what it holds straight back."""
        for row in rows:
            if not (lease := self.store.lease(row.id)):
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
            successor.changed_from = _GONE
            memories.TABLE.save(self.store, successor, "changed_from")
        self.fallen += ledger.retire(self.ctx, row, "forgotten", "the operator erased it")
        erasure.blank_memory(self.store, row)
        self.memories.append(row.id)

    def _action(self, row: ActionRow) -> None:
        """An action's intent, command and result all tend to spell out the value that it set."""
        for event in memories.events_of(self.store, row.space, row.id):
            self._memory(event.id)
        transitions.erase(self.store, row)
        checkpoints.scrub(self.store, row.space, row)
        self.actions.append(row.id)

    def _scrub(self, readings: set[tuple[str, str]]) -> None:
        """Take the value out of other records' evidence that saw it."""
        store, space = self.store, self.ctx.space

        def blank(stored: Iterable[dict[str, Any] | None] | None) -> None:
            for evidence in stored or ():
                if evidence and _has([evidence], readings):
                    evidence["seen"] = _GONE
                    evidence["expected"] = _GONE if evidence["outcome"] == "held" else evidence["expected"]

        for digest in {digest for _, digest in readings}:
            for action in actions.TABLE.mentioning(store, space, "baseline", digest):
                blank(action.baseline)
                transitions.keep_scrubbed_baseline(store, action)
            for memory in memories.TABLE.mentioning(store, space, "evidence", digest):
                blank(memory.evidence)
                memories.TABLE.save(store, memory, "evidence")
            for goal in goals.TABLE.mentioning(store, space, "evidence", digest):
                blank(goal.evidence)
                goals.TABLE.save(store, goal, "evidence")

    def _quoting(self, row: MemoryRow) -> list[str]:
        """Records that say something of their own, and so are kept, but have the text or a telling value in them."""
        needles = [row.text, *[row.value] * (isinstance(row.value, str) and len(row.value) >= _TELLING_CHARS)]
        spellings = {spelled for needle in needles for spelled in (needle, values.dumps(needle)[1:-1])}
        found = (
            other.id
            for table, columns in _QUOTING_COLUMNS
            for spelled in spellings
            for other in table.mentioning(self.store, self.ctx.space, columns, spelled)
        )
        return list(dict.fromkeys(found))


def _has(evidence: Iterable[dict[str, Any] | None] | None, readings: set[tuple[str, str]]) -> bool:
    return any(one and (one["check"], one["digest"]) in readings for one in evidence or ())


def prune(ctx: Context, older_than: clock.Duration, *, all_scopes: bool) -> dict[str, int]:
    ctx.require_operator("prune")
    if all_scopes and ctx.scope is not None:
        raise Forbidden("a call within one scope cannot prune the others")
    before = clock.now() - clock.seconds(older_than, "older_than")
    spaces = agents.spaces_of(ctx.store, ctx.agent) if all_scopes else [ctx.space]
    events = 0
    with ctx.store.transaction():
        for space in spaces:
            numbers = erasure.prunable_events(ctx.store, space, before)
            for start in range(0, len(numbers), PAGE):
                for row in memories.TABLE.numbered(ctx.store, numbers[start : start + PAGE]):
                    erasure.delete_memory(ctx.store, row)
            events += len(numbers)
        counts = {"events": events, "journal_payloads": erasure.prune_entries(ctx.store, spaces, before)}
        ctx.journal("store.pruned", None, **counts)
    return counts
