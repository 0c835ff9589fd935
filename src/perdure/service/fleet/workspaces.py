"""A worker's copy of a task's workspace: made from the last checkpoint, and saved as a new one after each tick."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import snapshot as snapshots
from perdure.checkpoints import writeback
from perdure.checkpoints.snapshot import Snapshot
from perdure.errors import StoreError
from perdure.records import Checkpoint
from perdure.service.fleet import jobs, recovery
from perdure.service.fleet.jobs import Job
from perdure.store.tables import checkpoints as stored
from perdure.system import ids

_MARK = ".copy"
_LABEL = "the fleet's workspace"


def snapshot_of(ctx: Context, checkpoint: str | None) -> Snapshot:
    if checkpoint is None:
        return Snapshot(ctx.store)
    return Snapshot.load(ctx.store, checkpoints.find(ctx, checkpoint).manifest)


def _take(ctx: Context) -> str:
    return checkpoints.create(ctx, _LABEL, None, None).id


def take_submitted(ctx: Context) -> Checkpoint:
    """The operator's folder. It is taken as the fleet's, so that it lists nothing of the store's other agents."""
    inside = Context(ctx.store, ctx.agent, ctx.real_path(jobs.folder_of(ctx)), ctx.role, ctx.scope)
    with checkpoints.turn(ctx.store, ctx.workspace):
        caps = checkpoints.caps_for(None, None)
        return checkpoints.public(*checkpoints.take(inside, ctx.workspace, "submitted to the fleet", caps))


def keep_only(ctx: Context, job: Job, *dropped: str | None) -> None:
    """Shield the task's checkpoints from `prune`, and delete those that it has let go of."""
    kept = {job.submitted, job.applied, job.checkpoint}
    for row in (stored.TABLE.get(ctx.store, one) for one in {*kept, *dropped} if one):
        if row and row.id not in kept:
            stored.TABLE.delete(ctx.store, row)
        elif row and not row.state.get("in_use"):
            row.state["in_use"] = True
            stored.TABLE.save(ctx.store, row, "state")


def let_go(ctx: Context, job: Job) -> None:
    """The last checkpoint stays, as one that `prune` may delete."""
    for row in (stored.TABLE.get(ctx.store, one) for one in {job.submitted, job.applied, job.checkpoint} if one):
        if row and row.id == job.checkpoint:
            row.workspace, row.state["in_use"] = ctx.stored_workspace, False
            stored.TABLE.save(ctx.store, row, "workspace", "state")
        elif row:
            stored.TABLE.delete(ctx.store, row)


def write_out(root: Path, snapshot: Snapshot) -> None:
    """Into an empty folder."""
    nothing = Snapshot(snapshot.store)
    _require_written(writeback.write_back(root, snapshot, nothing, [*snapshots.differences(snapshot, nothing, [])]))


def _require_written(left: dict[str, str]) -> None:
    for path, why in left.items():
        raise StoreError(f"cannot write {path} in the workspace: {why}")


def arrive(ctx: Context, job: Job) -> None:
    """Make this worker's folder the workspace. The caller has the task's lease."""
    mark = Path(f"{ctx.workspace}{_MARK}")
    if ctx.workspace.is_dir() and mark.exists() and mark.read_text() == job.copy:
        mark.touch()  # nobody has worked since, so it may have even what a crash kept out of the checkpoint
    else:
        discard(ctx.workspace)
        ctx.workspace.mkdir(mode=0o700)
        with checkpoints.turn(ctx.store, ctx.workspace):
            write_out(ctx.workspace, snapshot := snapshot_of(ctx, job.checkpoint))
        recovery.mark_lost_effects(ctx, job, snapshot)
        mark.write_text(copy := ids.random(""))
        with jobs.changing(ctx) as moved:
            if job.checkpoint:
                ctx.journal("fleet.moved", job.checkpoint, text=f"the workspace was restored on {job.worker}")
            moved.copy, moved.copy_since = copy, jobs.head(ctx)
    if job.applied != job.submitted:
        _take_in(ctx, job)


def apply_edits(ctx: Context, old: str | None, new: str) -> list[str]:
    """Write what changed between two checkpoints into the workspace, and leave the rest of it. Returns those paths."""
    with checkpoints.turn(ctx.store, ctx.workspace):
        after = snapshot_of(ctx, new)
        edited = {one.path for one in snapshots.differences(after, snapshot_of(ctx, old), [])}
        here = checkpoints.find(ctx, new)
        here.workspace = ctx.stored_workspace  # it may have been taken on another host; this row is not saved
        now = checkpoints.look(ctx, here)
        wanted = [one for one in snapshots.differences(after, now, []) if one.path in edited]
        left = writeback.write_back(ctx.workspace, after, now, wanted)
    _require_written({one.path: left[one.path] for one in wanted if one.then and one.path in left})
    return [one.path for one in wanted if one.path not in left]


def _take_in(ctx: Context, job: Job) -> None:
    """Apply what the operator has changed since the last submission. What the task itself has written stays."""
    apply_edits(ctx, job.applied, job.submitted)
    taken = _take(ctx)
    with jobs.changing(ctx) as saved:
        dropped = saved.applied, saved.checkpoint
        saved.applied, saved.checkpoint, saved.saved_at = job.submitted, taken, jobs.head(ctx)
        keep_only(ctx, saved, *dropped)
    job.checkpoint = taken


def save(ctx: Context, last: str) -> Job:
    """After a tick. One that changed no file costs no new checkpoint."""
    row = checkpoints.find(ctx, last)
    now = checkpoints.look(ctx, row)
    is_same = hashlib.sha256(now.manifest().encode()).hexdigest() == row.manifest
    taken = last if is_same else _take(ctx)
    with jobs.changing(ctx) as job:
        job.checkpoint, job.saved_at = taken, jobs.head(ctx)
        if not is_same:
            keep_only(ctx, job, last)
    return job


def keep_judged(ctx: Context, job: Job) -> None:
    """For a run whose worker died between its last tick and `save`: the files that its goal was judged on."""
    goal = jobs.goal_of(ctx, job)
    if not (goal and goal.status == "done" and goal.terms.judgement is not None):
        return
    with jobs.changing(ctx) as job:
        if row := stored.TABLE.get(ctx.store, goal.terms.judgement["checkpoint"]):
            row.n, row.id, row.label = 0, ids.random("c"), _LABEL  # saved as a new row, which the job owns
            stored.TABLE.save(ctx.store, row)
            last, job.checkpoint, job.saved_at = job.checkpoint, row.id, jobs.head(ctx)
            keep_only(ctx, job, last)


def discard(root: Path) -> None:
    Path(f"{root}{_MARK}").unlink(missing_ok=True)  # first, so that half a copy is never taken for one
    if root.exists():
        root.chmod(0o700)
        for folder, below, _ in os.walk(root):
            for path in (Path(folder, name) for name in below):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(root)


def oldest_first(folder: Path) -> list[str]:
    """The tasks that have a copy here."""
    used = {}
    for name in os.listdir(folder):
        if not name.endswith(_MARK):
            used[name] = 0.0
            with contextlib.suppress(FileNotFoundError):
                used[name] = os.stat(folder / f"{name}{_MARK}").st_mtime
    return sorted(used, key=used.__getitem__)
