"""`restore`: save what is there, put the files back, then bring the records in line with them.

What that means for an action's key is judged by where its checks look, and runs none of them. Files belong to the
workspace, so it covers every agent and scope of the store that worked there.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from perdure import system
from perdure.actions import recovery, transitions, views
from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import snapshot as snapshots
from perdure.checkpoints import writeback
from perdure.checkpoints.manage import Paths
from perdure.checkpoints.scan import Caps
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks.base import Check
from perdure.documents import versions
from perdure.errors import Busy
from perdure.goals import finished
from perdure.goals import rules as goal_rules
from perdure.memory import writes
from perdure.records import Checkpoint, Restoration
from perdure.store.tables import actions, blobs, documents, goals
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.checkpoints import CheckpointRow
from perdure.system import crash, ids, secrets
from perdure.system.text import one_line


def restore(ctx: Context, checkpoint: str | Checkpoint, paths: Paths) -> Checkpoint:
    ctx.require_operator("restore")
    with checkpoints.turn(ctx.store):
        target = checkpoints.find(ctx, checkpoint)
        root, then = ctx.exact_path(target.workspace), Snapshot.load(ctx.store, target.manifest)
        with contextlib.suppress(OSError):  # if it cannot be made again, the scan says why
            root.mkdir(exist_ok=True)
        chosen = _verified_choice(ctx, target, then, paths)
        recovery.settle_orphans(ctx)
        for running in actions.listed(ctx.store, ctx.spaces, ["running"]):
            if not recovery.is_awaited(running):
                raise Busy(f"the action {ids.short(running.id)} is being attempted; restore when it has ended")

        unfinished = stored.unfinished_restores(ctx.store, ctx.space)
        request = {"checkpoint": target.id, "paths": [*map(ascii, chosen)]}
        label = _undo_label(ctx, target, chosen)
        undo, now = checkpoints.take(ctx, root, label, Caps(*target.state["caps"]), request)
        crash.point("restore.saved")
        differences = list(snapshots.differences(then, now, chosen))
        left = writeback.write_back(root, then, now, differences)
        crash.point("restore.written")

        with ctx.store.transaction(whole=True):  # it frees other agents' keys too
            keys = Rewind(ctx, target, root, chosen, [*left, *then.skipped, *now.skipped])
            keys.follow()
            _reopen_goals(ctx, target, is_whole=not chosen)
            if not chosen:
                _follow_runs(ctx, target)
                _put_state_back(ctx, target)
            for row in (*unfinished, undo):
                if row.restoring == request or not chosen:
                    stored.TABLE.save(ctx.store, replace(row, restoring=None), "restoring")
            ctx.journal("checkpoint.restored", target.id, undo=undo.id, paths=len(differences) - len(left))
        # After a kill, what undoes the whole restore is the checkpoint from before its first half.
        first = next((row for row in unfinished if row.restoring == request), undo)
        result = checkpoints.public(first, Snapshot.load(ctx.store, first.manifest))
    writes.recheck(ctx, None, commands=False)
    finished.judge_again(ctx, since=target.created_at)
    goal_rules.review(ctx)
    report = Restoration(
        checkpoint=target.id,
        reverted=[one.public() for one in differences if one.path not in left],
        left=left,
        undone=[views.public(ctx, row) for row in keys.undone if row.space in ctx.spaces],
        not_reversed=[views.public(ctx, row) for row in keys.not_reversed if row.space in ctx.spaces],
        elsewhere=sum(row.space not in ctx.spaces for row in (*keys.undone, *keys.not_reversed)),
    )
    return replace(result, restored=report)


def _undo_label(ctx: Context, target: CheckpointRow, chosen: list[str]) -> str:
    what = (one_line(secrets.mask(chosen[0]), 200) if chosen else "everything") + f" and {len(chosen) - 1} more" * bool(
        chosen[1:]
    )
    return f"before restore {checkpoints.restores_so_far(ctx) + 1}: {what} from {ids.short(target.id)}"


def _verified_choice(ctx: Context, target: CheckpointRow, then: Snapshot, paths: Paths) -> list[str]:
    """The paths to restore, once all that they need has been read back whole. A fault here has changed nothing."""
    now = checkpoints.look(ctx, target)
    chosen = checkpoints.chosen_paths(ctx.exact_path(target.workspace), paths, then, now)
    needed = {
        one.then.content for one in snapshots.differences(then, now, chosen) if one.then and one.then.kind == "file"
    }
    for digest in needed:
        blobs.verify(ctx.store, digest)
    return chosen


def _put_state_back(ctx: Context, target: CheckpointRow) -> None:
    """State documents get their frozen values as new versions, so nothing of them is lost either."""
    store, state = ctx.store, target.state
    frozen = {one["name"]: one["value"] for one in state["documents"]}
    for row in documents.with_status(store, [ctx.space], versions.STATE, "current"):
        if row.name not in frozen:
            documents.TABLE.save(store, replace(row, status="earlier"), "status")
        elif row.value == frozen[row.name]:
            del frozen[row.name]
    for name, value in frozen.items():
        versions.publish(ctx, versions.draft(ctx, versions.STATE, name, value))
    for run in goals.unfinished_runs(store, [ctx.space]):
        run.position, run.phase = state["plans"].get(run.id, (0, "attempt"))
        goals.RUNS.save(store, run, "position", "phase")


def _follow_runs(ctx: Context, target: CheckpointRow) -> None:
    """A run that has ended cannot be judged again, so its goal is given up with its files, and returns with them."""
    for goal in filter(None, (goals.TABLE.get(ctx.store, one) for one in target.state["goals"])):
        if goal.status in ("done", "claimed") and (goal.terms.run or _is_of_an_ended_run(goal)):
            goal.terms.was_done = goal.updated_at
            goals.TABLE.save(ctx.store, goal, "terms")
            goal_rules.conclude(ctx, goal, "abandoned", reason=f"it was rolled back to {ids.short(target.id)}")
    for goal in goals.listed(ctx.store, [ctx.space], ["abandoned"]):
        if goal.terms.was_done is not None and goal.terms.was_done <= target.created_at <= goal.updated_at:
            goal_rules.conclude(ctx, goal, "claimed" if goal.terms.name and not goal.terms.done else "done")


def _is_of_an_ended_run(goal: goals.GoalRow) -> bool:
    return goal.terms.part_of is not None and not goal.terms.keep


def _reopen_goals(ctx: Context, target: CheckpointRow, *, is_whole: bool) -> None:
    for goal in goals.listed(ctx.store, [ctx.space], ["done", "claimed"] if is_whole else ["done"]):
        if goal.updated_at > target.created_at and not (goal.terms.run or _is_of_an_ended_run(goal)):
            goal_rules.conclude(ctx, goal, "active")  # its checks are about to judge it again


class Rewind:
    """Frees the keys of actions whose effects the restore took away, and closes those whose effects it put back."""

    def __init__(
        self, ctx: Context, target: CheckpointRow, root: Path, chosen: list[str], untouched: Iterable[str]
    ) -> None:
        """`untouched` has the paths that the restore left, or that either snapshot skipped."""
        self._ctx, self._target, self._chosen, self._root = ctx, target, chosen, os.path.realpath(root)
        self._untouched = [path.removesuffix("/") for path in untouched]
        self.undone: list[ActionRow] = []
        self.not_reversed: list[ActionRow] = []

    def follow(self) -> None:
        state = self._target.state
        without_effect = set(state["keys_without_effect"])
        for row in actions.touched_or_free(self._ctx.store, state["scanned_from"], without_effect):
            covered = [self._covers(Check.stored(spec), row.terms.workspace) for spec in row.checks]
            if row.created_at >= self._target.created_at or row.id in without_effect:
                self._absent_then(row, bool(covered) and all(covered))
            elif row.undone and (any(covered) or (row.terms.lost and not self._chosen)):
                transitions.reinstate(self._ctx.owning(row.space), row, by=self._target.id)
            elif row.updated_at >= state["scanned_from"] and row.id in state["outstanding"]:
                self._absent_then(row, False)  # under way at the checkpoint, which may hold any part of its effect

    def _absent_then(self, row: ActionRow, covered: bool) -> None:
        if not row.attempts or row.free or (row.status, row.reason) == ("refuted", "unchanged"):
            return
        seen = row.changed and row.status in ("verified", "refuted") and row.reason != "resolved"
        if covered and seen and not row.terms.at_most_once:
            transitions.mark_undone(self._ctx.owning(row.space), row, text=row.intent, by=self._target.id)
            self.undone.append(row)
        else:
            self.not_reversed.append(row)

    def _covers(self, check: Check, workspace: str) -> bool:
        if not (check.reads_only_files and check.paths) or check.needs_result:
            return False
        for target in check.paths:
            folder, name = os.path.split(whole := os.path.normpath(self._ctx.exact_path(workspace) / target))
            real = os.path.join(os.path.realpath(folder), name) if check.kind == "link" else os.path.realpath(whole)
            path = system.relative(real, self._root)
            if path == "." or system.leads_out(path) or not snapshots.is_within(path, self._chosen):
                return False
            # A tree has all that is below it, and a database has its log beside it.
            if any(
                f"{path}/".startswith(f"{one}/") or one.startswith((f"{path}/", f"{path}-")) for one in self._untouched
            ):
                return False
        return True
