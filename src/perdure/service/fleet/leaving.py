"""Taking a workspace, or a whole task, out of a fleet. Neither needs Temporal: it drops a task that the store lacks."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.continuity import checkpoints
from perdure.errors import BadInput, Busy, WrongState
from perdure.loop.task import Task
from perdure.service.fleet import copies, jobs, losses, moving
from perdure.store import documents, goals

_TICK_SECONDS = 600


class Withdrawn(NamedTuple):
    written: list[str]
    checkpoint: str  # of the folder as it was
    run: str | None  # the unfinished one


def fetch(ctx: Context, folder: Path) -> int:
    """Write the workspace, as its last checkpoint has it, into a new folder. Returns how many files it has."""
    with checkpoints.turn(ctx.store, folder):
        with ctx.store.transaction(write=False):
            job = jobs.require(ctx)
            row = checkpoints.find(ctx, job.checkpoint or job.submitted)
            snapshot = copies.snapshot_of(ctx, row.id)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise BadInput(f"{folder} is not empty; name a new folder")
        except OSError as error:
            raise BadInput(f"cannot write to {folder}: {error.strerror}") from None
        copies.write_out(folder, snapshot)
    return row.files


def withdraw(ctx: Context, task: Task) -> Withdrawn:
    """A takeover, by the task's own folder. The task is deleted last, so one that is cut short can be repeated."""
    path, store = ctx.stored_path(task.source.path), ctx.store
    with jobs.changing(ctx) as job:
        if job.file != task.source.path.name or job.name != jobs.name_of(task):
            raise WrongState(f"the task of {ctx.agent.name} in the fleet is {job.name}, not {jobs.name_of(task)}")
        if jobs.unfinished_run(ctx, job) and goals.unfinished_run(store, ctx.space, path):
            raise WrongState(f"{task.source.shown} has an unfinished run outside the fleet too; finish that first")
        job.stopped, job.due = True, False
    if (lease := store.lease(jobs.id_of(ctx), _TICK_SECONDS)) is None:
        raise Busy("the task is stopping, but its tick is still under way; withdraw it when that has ended")
    with lease:
        copies.keep_judged(ctx, jobs.require(ctx))
        job = jobs.require(ctx)
        before = checkpoints.create(ctx, "before the withdrawal from the fleet", None, None).id
        written = copies.apply_edits(ctx, job.applied, job.checkpoint) if job.checkpoint else []
        with store.transaction():
            moving.follow(ctx, job.file, jobs.folder_of(ctx), ctx.stored_workspace)
        losses.own_up(ctx, job, copies.snapshot_of(ctx, job.checkpoint))
        with store.transaction():
            if not (job := jobs.require(ctx)).stopped:
                raise Busy("the task was submitted again meanwhile")
            copies.let_go(ctx, job)
            documents.TABLE.delete(store, jobs.row_of(ctx))
            ctx.journal("fleet.withdrawn", before, text=job.name)
    run = goals.unfinished_run(store, ctx.space, path)
    return Withdrawn(written, before, run.id if run else None)
