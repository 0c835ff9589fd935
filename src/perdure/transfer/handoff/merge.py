"""An envelope's records. As a bundle's, but where the agent only went on elsewhere, this store catches up with it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from perdure import erasure as forgetting
from perdure.actions import transitions
from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints.scan import Caps
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks.base import Check
from perdure.documents import transcripts, versions
from perdure.goals import rules as goal_rules
from perdure.memory import doubt
from perdure.records import Imported
from perdure.store import erasure
from perdure.store.tables import actions, agents, documents, goals, incarnations, memories, turns
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import DocumentRow
from perdure.store.tables.handoffs import HandoffRow
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock, ids
from perdure.transfer.bundles.container import Line
from perdure.transfer.bundles.importer import Merge
from perdure.transfer.handoff import files, history, manifest

_STANDING = ("unverified", "verified", "stated")


def _is_done(row: ActionRow) -> bool:
    return row.status in actions.CLOSED and not row.free


def _verdict(row: ActionRow) -> tuple[object, ...]:
    return row.standing, row.changed, row.attempts, row.free, row.undone


class Arriving(Merge):
    def __init__(
        self, ctx: Context, header: Line, leases: ExitStack, *, follows: bool, left_with: HandoffRow | None
    ) -> None:
        super().__init__(ctx, header, leases)
        self._follows, self._left_with = follows, left_with
        self._their_states: set[tuple[int, str]] = set()
        self._their_runs: set[str] = set()
        self.checkpoint = ""
        self.incarnation: str | None = None

    def report(self, dry_run: bool) -> Imported:
        self._their_lives.clear()  # `follows` has answered for the lineage
        if not self._follows:
            self._conflicts.insert(
                0, "lineage: both stores went on as the agent; this store's incarnation stays current"
            )
        return super().report(dry_run)

    def _take(self, line: Line) -> None:
        here = str(self.ctx.workspace)
        if line["type"] not in ("blob", "space"):
            line = files.in_strings(line, lambda text: text.replace(files.WORKSPACE, here))
        super()._take(line)

    def _workspace(self, theirs: str) -> str:
        return self.ctx.stored_path(self.ctx.workspace / theirs)

    def _take_memory(self, line: Line) -> bool:
        if (proof := line.get("proof")) and proof["probe"] is None:
            proof["probe"] = Check.stored(proof["check"]).probe(self._workspace(proof["workspace"]))
        return super()._take_memory(line)

    def _meet_memory(self, ours: MemoryRow, row: MemoryRow) -> MemoryRow | None:
        if row.quote and ours.status != "unverified":  # a reading replaces only one that was said earlier
            is_later = self._follows and ours.quote and turns.order_of(row) > turns.order_of(ours)
            return ours if is_later else super()._meet_memory(ours, row)
        is_news = self._follows and row.created_at > ours.created_at and not doubt.same_value(ours, row)
        if is_news and _STANDING.index(row.status) >= _STANDING.index(ours.status):
            return ours
        return super()._meet_memory(ours, row)

    def _meet_action(self, ours: ActionRow, row: ActionRow) -> bool:
        """After a fork too, a key that may have had its effect in the other store is not left free to run here."""
        name = f"action {ids.short(row.id)}"
        if ours.intent and not row.intent and ours.status != "running":
            ours = self._forget(ours)
        if not self._follows and _is_done(ours) and _is_done(row) and row.updated_at != ours.updated_at:
            self._conflicts.append(f"{name}: each store has a verdict of its own, so it may have happened twice")
        if _verdict(ours) == _verdict(row):
            return False
        if not self._follows:
            if row.free or row.status == "refuted" or _is_done(ours):
                return False
            if ours.status == "running":
                return super()._meet_action(ours, row)
            self._conflicts.append(f"{name}: {row.status} in the other store, so it does not run again here")
        transitions.adopt_verdict(self._owner or self.ctx, ours, row, handoff=self._header["handoff"])
        return True

    def _forget(self, ours: ActionRow) -> ActionRow:
        """The other store erased it along with a memory, which this one may never have had."""
        for event in memories.events_of(self._store, ours.space, ours.id):
            forgetting.erase(self.ctx.owning(ours.space), event.id, self._leases)
        transitions.erase(self._store, ours)
        erasure.erase_entries_about(self._store, [ours.id])
        stored.scrub(self._store, ours.space, ours)
        self._erased.append(ours.id)
        return actions.TABLE.find(self._store, ours.id, [ours.space])

    def _take_document(self, line: Line) -> bool:
        self._their_states |= {(line["space"], line["name"])} if line["kind"] == versions.STATE else set()
        return super()._take_document(line)

    def _meet_document(self, ours: DocumentRow, row: DocumentRow) -> bool:
        if not self._follows:
            return super()._meet_document(ours, row)
        if is_news := (ours.status, ours.value) != (row.status, row.value):
            versions.publish(self.ctx.owning(row.space), row)
        return is_news

    def _meet_goal(self, ours: goals.GoalRow, row: goals.GoalRow) -> bool:
        if not self._follows:
            return super()._meet_goal(ours, row)
        if is_news := (ours.status in goal_rules.OPEN) != (row.status in goal_rules.OPEN):
            ours.evidence = row.evidence
            goal_rules.conclude(self.ctx.owning(row.space), ours, row.status, reason=row.reason)
        return is_news

    def _take_run(self, line: Line) -> bool:
        row = goals.RunRow(**line, shortfall=goals.Shortfall())
        row.task = self._workspace(row.task)
        row.state["arrived"] = True
        self._their_runs.add(row.id)
        ours = goals.unfinished_run(self._store, row.space, row.task)
        if ours and not self._follows:
            return False
        if ours and ours.id != row.id:
            self._end(ours)
        elif ours:
            if is_news := any(getattr(ours, part) != getattr(row, part) for part in ("position", "phase", "ticks")):
                goals.RUNS.save(self._store, replace(row, n=ours.n))
            return is_news
        return self._add(goals.RUNS, "r", row)

    def _end(self, run: goals.RunRow) -> None:
        run.ended_at = clock.now()
        goals.RUNS.save(self._store, run, "ended_at")
        goals.drop_shortfall(self._store, run.space, run.task)

    def _end_what_ended_there(self) -> None:
        spaces = agents.spaces_of(self._store, self.ctx.agent)
        for run in goals.unfinished_runs(self._store, spaces):
            if run.id not in self._their_runs and not manifest.is_chat(run.task):
                self._end(run)
        for row in documents.with_status(self._store, spaces, versions.STATE, "current"):
            if (row.space, row.name) not in self._their_states:
                documents.TABLE.save(self._store, replace(row, status="earlier"), "status")
                self.ctx.owning(row.space).journal("state.deleted", row.id, text=row.name)

    def _take_checkpoint(self, line: Line) -> bool:
        """The last record. Its state and its time are this store's, so that restoring it frees no key."""
        ctx = self.ctx
        self._require_contents(line["manifest"])
        snapshot = Snapshot.load(self._store, line["manifest"])
        snapshot.files, snapshot.bytes = line["files"], line["bytes"]
        self._spare_what_never_left(snapshot)
        life = None
        if self._follows:
            self._end_what_ended_there()
            life = transcripts.begin(ctx, history.MODE, after=self._header["incarnation"])
        label = f"handoff {ids.short(self._header['handoff'])}, as it arrived"
        row = checkpoints.record(
            ctx, ctx.workspace, label, snapshot, Caps(*line["caps"]), clock.now(), seal=self._follows
        )
        self.checkpoint = row.id
        if life:
            self.incarnation, life.checkpoint = life.id, row.id
            incarnations.TABLE.save(self._store, life, "checkpoint")
        return True

    def _spare_what_never_left(self, snapshot: Snapshot) -> None:
        """The other store's checkpoint lacks those files, and restoring it must not take that for their deletion."""
        left = self._left_with and stored.TABLE.get(self._store, self._left_with.terms["left"]["checkpoint"])
        for path, why in Snapshot.load(self._store, left.manifest).skipped.items() if left else ():
            if path not in snapshot.listing(path[: path.rfind("/") + 1]):
                snapshot.skipped.setdefault(path, why)
