"""A worker's copy of a task's workspace: made from the last checkpoint, and saved as a new one after each tick.

A restore can lose effects after its last checkpoint, and files that no checkpoint holds. Such an attempt was made,
and may have done more than its checks read. So it becomes `unknown`, and is not repeated unasked.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from perdure.actions import observation, transitions
from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import snapshot as snapshots
from perdure.checkpoints import writeback
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks.base import Check
from perdure.errors import Busy, StoreError
from perdure.records import Checkpoint
from perdure.service.fleet import jobs
from perdure.service.fleet.jobs import Job
from perdure.store.tables import actions, fleet, goals
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.actions import ActionRow
from perdure.system import ids

_MARK = ".copy"
_LABEL = "the fleet's workspace"
_LEASE_SECONDS = 60.0


def snapshot_of(ctx: Context, checkpoint: str | None) -> Snapshot:
    if checkpoint is None:
        return Snapshot(ctx.store)
    return Snapshot.load(ctx.store, checkpoints.find(ctx, checkpoint).manifest)


def _take(ctx: Context) -> str:
    return checkpoints.create(ctx, _LABEL, None, None).id


def take_submitted(ctx: Context) -> Checkpoint:
    """The operator's folder. It is taken as the fleet's, so that it lists nothing of the store's other agents."""
    inside = Context(ctx.store, ctx.agent, ctx.exact_path(jobs.folder_of(ctx)), ctx.role, ctx.scope)
    with checkpoints.turn(ctx.store, ctx.workspace):
        caps = checkpoints.caps_for(None, None)
        # A worker's copy has no index, so there a tracked file that is ignored could never be replaced.
        taken = checkpoints.take(inside, ctx.workspace, "submitted to the fleet", caps, with_tracked=False)
        return checkpoints.public(*taken)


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
            row.workspace, row.state["in_use"] = ctx.exact_workspace, False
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
        mark_lost_effects(ctx, job, snapshot)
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
        here.workspace = ctx.exact_workspace  # it may have been taken on another host; this row is not saved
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


def mark_lost_effects(ctx: Context, job: Job, restored: Snapshot) -> None:
    if job.checkpoint is None:
        return
    unsaved = fleet.actions_after(ctx.store, ctx.agent, job.saved_at)
    in_this_run = fleet.actions_after(ctx.store, ctx.agent, job.copy_since) if job.run and restored.skipped else set()
    for action_id in unsaved | in_this_run:
        row = actions.TABLE.get(ctx.store, action_id)
        if row is None or row.free or row.terms.workspace != ctx.exact_workspace:
            continue
        places = _reading_here(row)
        if action_id not in unsaved:
            places = [one for one in places if _is_left_out(ctx, Check.stored(row.checks[one]), restored)]
        if places and row.status == "verified":
            _judge_again(ctx, job, action_id, places)
        elif places:
            with ctx.store.transaction():
                if row := actions.TABLE.get(ctx.store, action_id):
                    transitions.forbid_repeat(ctx, row)


def _reading_here(row: ActionRow) -> list[int]:
    """The places of the checks that may read this host."""
    checks = enumerate(map(Check.stored, row.checks))
    return [place for place, check in checks if not check.is_remote]


def _is_left_out(ctx: Context, check: Check, snapshot: Snapshot) -> bool:
    if not check.paths:
        return False
    path = os.path.relpath(ctx.workspace / check.paths[0], ctx.workspace)
    below = "" if path == "." else f"{path}/"
    return bool(snapshot.reason_skipped(path)) or any(one.startswith(below) for one in snapshot.skipped)


def _judge_again(ctx: Context, job: Job, action_id: str, places: list[int]) -> None:
    if (lease := ctx.store.lease(action_id, _LEASE_SECONDS)) is None:
        raise Busy(f"the action {ids.short(action_id)} is held by another process")
    with lease:
        row = actions.TABLE.get(ctx.store, action_id)
        if row is None or row.status != "verified" or row.free or row.reason == "resolved":
            return
        findings = observation.observe(ctx, row, patiently=False)
        if all(findings[place].held for place in places):
            return
        why = "its effect was in a worker's folder, and no checkpoint held it when another worker took over"
        with ctx.store.transaction():
            transitions.lose_effect(ctx, row, why, findings)
            run = goals.RUNS.get(ctx.store, job.run or "")
            if run and row.id in (passed := [step[0] for step in run.steps[: run.position]]):
                run.position, run.phase = passed.index(row.id), "attempt"
                goals.RUNS.save(ctx.store, run, "position", "phase")
