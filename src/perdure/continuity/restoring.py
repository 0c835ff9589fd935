"""`restore`: save what is there, put the files back, then bring the records in line with them."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from perdure.actions import recovery, views
from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.continuity import checkpoints, papers
from perdure.continuity import goals as goal_rules
from perdure.continuity.checkpoints import Paths
from perdure.continuity.workspace import snapshot as snapshots
from perdure.continuity.workspace import writeback
from perdure.continuity.workspace.scan import Caps
from perdure.continuity.workspace.snapshot import Snapshot
from perdure.errors import Busy
from perdure.memory import writes
from perdure.records import Checkpoint, Restoration
from perdure.store import actions, blobs, documents, goals, journal
from perdure.store import checkpoints as stored
from perdure.store.actions import ActionRow
from perdure.store.checkpoints import CheckpointRow
from perdure.system import crash, ids

_READ_FILES = ("file", "link", "tree", "sql")


def restore(ctx: Context, checkpoint: str | Checkpoint, paths: Paths) -> Checkpoint:
    ctx.require_operator("restore")
    with checkpoints.turn(ctx.store):
        target = checkpoints.find(ctx, checkpoint)
        root, then = ctx.real_path(target.workspace), Snapshot.load(ctx.store, target.manifest)
        chosen = _verified_choice(ctx, target, then, paths)
        recovery.settle_orphans(ctx)
        for running in actions.listed(ctx.store, ctx.spaces, ["running"]):
            if not recovery.is_awaited(running):
                raise Busy(f"the action {ids.short(running.id)} is being attempted; restore when it has ended")

        unfinished = stored.unfinished_restores(ctx.store, ctx.space)
        request = {"checkpoint": target.id, "paths": [*map(ascii, chosen)]}
        label = f"before restoring {ids.short(target.id)}"
        undo, now = checkpoints.take(ctx, root, label, Caps(*target.state["caps"]), request)
        crash.point("restore.saved")
        differences = list(snapshots.differences(then, now, chosen))
        left = writeback.write_back(root, then, now, differences)
        crash.point("restore.written")

        with ctx.store.transaction():
            undone, not_reversed = _Keys(ctx, target, root, then, chosen, left).follow()
            if not chosen:
                _put_state_back(ctx, target)
            for row in (*unfinished, undo):
                if row.restoring == request or not chosen:
                    stored.TABLE.save(ctx.store, replace(row, restoring=None), "restoring")
            ctx.journal("checkpoint.restored", target.id, undo=undo.id, paths=len(differences) - len(left))
        # After a kill, what undoes the whole restore is the checkpoint from before its first half.
        first = next((row for row in unfinished if row.restoring == request), undo)
        result = checkpoints.public(first, Snapshot.load(ctx.store, first.manifest))
    writes.recheck(ctx, None, commands=False)
    goal_rules.review(ctx)
    report = Restoration(
        checkpoint=target.id,
        reverted=[one.public() for one in differences if one.path not in left],
        left=left,
        undone=[views.public(ctx, row) for row in undone],
        not_reversed=[views.public(ctx, row) for row in not_reversed],
    )
    return replace(result, restored=report)


def _verified_choice(ctx: Context, target: CheckpointRow, then: Snapshot, paths: Paths) -> list[str]:
    """The paths to restore, once all that they need has been read back whole. A fault here has changed nothing."""
    now = checkpoints.look(ctx, target)
    chosen = checkpoints.chosen_paths(ctx.real_path(target.workspace), paths, then, now)
    needed = {
        one.then.content for one in snapshots.differences(then, now, chosen) if one.then and one.then.kind == "file"
    }
    for digest in needed:
        blobs.verify(ctx.store, digest)
    return chosen


class _Keys:
    """Which actions the restore took back. That is judged by where their checks look, and runs none of them."""

    def __init__(
        self, ctx: Context, target: CheckpointRow, root: Path, then: Snapshot, chosen: list[str], left: dict[str, str]
    ) -> None:
        self._ctx, self._target, self._then, self._chosen, self._left = ctx, target, then, chosen, left
        self._root = os.path.realpath(root)

    def follow(self) -> tuple[list[ActionRow], list[ActionRow]]:
        undone: list[ActionRow] = []
        not_reversed: list[ActionRow] = []
        for row in actions.since_or_undone(self._ctx.store, self._ctx.spaces, self._target.state["scanned_from"]):
            if row.updated_at < self._target.state["scanned_from"]:
                # Restoring a later checkpoint brings back what a restore took, and its key must close again.
                if row.terms.get("undone_at_seq", 0) > self._target.state["journal"]["seq"] and self._is_restored(row):
                    self._set_undone(row, undone=False)
            elif row.attempts and not row.free and (row.baseline is not None):
                (undone if self._was_taken_back(row) else not_reversed).append(row)
        for row in undone:
            self._set_undone(row, undone=True)
        return undone, [row for row in not_reversed if (row.status, row.reason) != ("refuted", "unchanged")]

    def _was_taken_back(self, row: ActionRow) -> bool:
        began_after = all(one and one["at"] >= self._target.created_at for one in row.baseline or ())
        seen = row.changed and row.status in ("verified", "refuted") and row.reason != "resolved"
        return bool(began_after and seen and "at_most_once" not in row.terms and self._is_restored(row))

    def _is_restored(self, row: ActionRow) -> bool:
        home = self._ctx.real_path(row.terms["workspace"])
        checks = [Check.stored(spec) for spec in row.checks]
        return bool(checks) and all(self._covers(check, home) for check in checks)

    def _covers(self, check: Check, home: Path) -> bool:
        if check.kind not in _READ_FILES or not isinstance(check.target, str) or check.needs_result:
            return False
        for target in filter(None, (check.target, check.spec.get("same_as"))):
            folder, name = os.path.split(os.path.normpath(home / target))
            real = (
                os.path.join(os.path.realpath(folder), name)
                if check.kind == "link"
                else os.path.realpath(home / target)
            )
            path = os.path.relpath(real, self._root)
            outside = path.split("/")[0] == ".." or not snapshots.is_within(path, self._chosen)
            # A database has its journal beside it, and a tree all that is below it.
            untouched = any(one.startswith(path) or path == "." for one in (*self._left, *self._then.skipped))
            if outside or untouched or self._then.reason_skipped(path):
                return False
        return True

    def _set_undone(self, row: ActionRow, *, undone: bool) -> None:
        ctx = self._ctx.owning(row.space)
        ctx.journal("action.undone" if undone else "action.reinstated", row.id, text=row.intent, by=self._target.id)
        row.undone = row.free = undone
        row.terms["undone_at_seq"] = journal.head(ctx.store, ctx.agent)[0]
        actions.TABLE.save(ctx.store, row, "undone", "free", "terms")


def _put_state_back(ctx: Context, target: CheckpointRow) -> None:
    """State documents get their frozen values as new versions, so nothing of them is lost either."""
    store, state = ctx.store, target.state
    frozen = {one["name"]: one["value"] for one in state["documents"]}
    for row in documents.with_status(store, [ctx.space], papers.STATE, "current"):
        if row.name not in frozen:
            documents.TABLE.save(store, replace(row, status="earlier"), "status")
        elif row.value == frozen[row.name]:
            del frozen[row.name]
    for name, value in frozen.items():
        papers.publish(ctx, papers.draft(ctx, papers.STATE, name, value))
    for run in goals.unfinished_runs(store, [ctx.space]):
        run.position, run.phase = state["plans"].get(run.id, (0, "attempt"))
        goals.RUNS.save(store, run, "position", "phase")
    for goal in goals.listed(store, [ctx.space], ["done"]):
        if goal.updated_at > target.created_at and "run" not in goal.terms:
            goal_rules.conclude(ctx, goal, "active")  # its checks are about to judge it again
