"""`restore`: save what is there, put the files back, then bring the records in line with them."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from perdure.actions import recovery, views
from perdure.authority.context import Context
from perdure.continuity import checkpoints, papers
from perdure.continuity import goals as goal_rules
from perdure.continuity.checkpoints import Paths
from perdure.continuity.rewinding import Rewind
from perdure.continuity.workspace import snapshot as snapshots
from perdure.continuity.workspace import writeback
from perdure.continuity.workspace.scan import Caps
from perdure.continuity.workspace.snapshot import Snapshot
from perdure.errors import Busy
from perdure.memory import writes
from perdure.records import Checkpoint, Restoration
from perdure.store import actions, blobs, documents, goals
from perdure.store import checkpoints as stored
from perdure.store.checkpoints import CheckpointRow
from perdure.system import crash, ids


def restore(ctx: Context, checkpoint: str | Checkpoint, paths: Paths) -> Checkpoint:
    ctx.require_operator("restore")
    with checkpoints.turn(ctx.store):
        target = checkpoints.find(ctx, checkpoint)
        root, then = ctx.real_path(target.workspace), Snapshot.load(ctx.store, target.manifest)
        with contextlib.suppress(OSError):  # if it cannot be made again, the scan says why
            root.mkdir(exist_ok=True)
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

        with ctx.store.transaction(whole=True):  # it frees other agents' keys too
            keys = Rewind(ctx, target, root, chosen, [*left, *then.skipped, *now.skipped])
            keys.follow()
            _reopen_goals(ctx, target)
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


def _follow_runs(ctx: Context, target: CheckpointRow) -> None:
    """A run that has ended cannot be judged again, so its goal is given up with its files, and returns with them."""
    for goal in filter(None, (goals.TABLE.get(ctx.store, one) for one in target.state["goals"])):
        if goal.status == "done" and "run" in goal.terms:
            goal.terms["was_done"] = goal.updated_at
            goals.TABLE.save(ctx.store, goal, "terms")
            goal_rules.conclude(ctx, goal, "abandoned", reason=f"it was rolled back to {ids.short(target.id)}")
    for goal in goals.listed(ctx.store, [ctx.space], ["abandoned"]):
        if goal.terms.get("was_done", math.inf) <= target.created_at <= goal.updated_at:
            goal_rules.conclude(ctx, goal, "done")


def _reopen_goals(ctx: Context, target: CheckpointRow) -> None:
    for goal in goals.listed(ctx.store, [ctx.space], ["done"]):
        if goal.updated_at > target.created_at and "run" not in goal.terms:
            goal_rules.conclude(ctx, goal, "active")  # its checks are about to judge it again
