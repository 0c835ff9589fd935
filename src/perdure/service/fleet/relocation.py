"""A workspace moves into a fleet and out again, and the records that name it go with it.

Steps' keys are made from their run's id, so a run that is moved goes on from its step and repeats none. Taking a task
out does not need Temporal, which drops a task that the store no longer has.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from perdure.actions import transitions
from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checks.base import Check
from perdure.errors import BadInput, Busy, WrongState
from perdure.loop.task import Task
from perdure.service.fleet import jobs, workspaces
from perdure.store.tables import actions, documents, goals, memories, watches
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.goals import RunRow
from perdure.system.text import os_faults

_TICK_SECONDS = 600


def follow(ctx: Context, file: str, old: str, new: str) -> None:
    """`old` and `new` are the stored folders of the task's `file`. Call it inside a transaction."""
    store, others = ctx.store, set[str]()  # the goals and steps of other tasks in that folder, which stay
    own = set[str]()  # a goal that was set in a linked worktree names the main one
    for run in goals.unfinished_runs(store, [ctx.space]):
        if run.task == _in(old, file):
            own.add(run.goal)
            _move_run(ctx, run, _in(new, file), new)
        else:
            others |= {run.goal, *(step[0] for step in run.steps)}
    for goal in goals.TABLE.in_space(store, ctx.space):
        if goal.id in own or (goal.terms.workspace == old and goal.id not in others):
            goal.terms.workspace = new
            goals.TABLE.save(store, goal, "terms")
    for action in actions.TABLE.in_space(store, ctx.space):
        if action.checks and action.terms.workspace == old and action.id not in others:
            transitions.relocate(ctx, action, new)
    for memory in memories.TABLE.mentioning(store, ctx.space, "proof", "workspace"):
        if memory.live and (proof := memory.proof) and proof["workspace"] == old:
            check = Check.stored(proof["check"])
            probe = check.probe(new) if proof["probe"] == check.probe(old) else proof["probe"]
            memory.proof = proof | {"workspace": new, "probe": probe}
            memories.TABLE.save(store, memory, "proof")
            watches.remove(store, memory.n)


def _in(folder: str, file: str) -> str:
    return os.path.normpath(os.path.join(folder, file))


def _move_run(ctx: Context, run: RunRow, task: str, workspace: str) -> None:
    run.task = task
    run.state.pop("arrived", None)
    goals.RUNS.save(ctx.store, run, "task", "state")
    # An interrupted tick compares the workspace with this checkpoint.
    if guard := stored.TABLE.get(ctx.store, run.state.get("guard", {}).get("checkpoint") or ""):
        guard.workspace = workspace
        stored.TABLE.save(ctx.store, guard, "workspace")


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
            snapshot = workspaces.snapshot_of(ctx, row.id)
        with os_faults(f"cannot write to {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise BadInput(f"{folder} is not empty; name a new folder")
        workspaces.write_out(folder, snapshot)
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
        workspaces.keep_judged(ctx, jobs.require(ctx))
        job = jobs.require(ctx)
        before = checkpoints.create(ctx, "before the withdrawal from the fleet", None, None).id
        written = workspaces.apply_edits(ctx, job.applied, job.checkpoint) if job.checkpoint else []
        with store.transaction():
            follow(ctx, job.file, jobs.folder_of(ctx), ctx.exact_workspace)
        workspaces.mark_lost_effects(ctx, job, workspaces.snapshot_of(ctx, job.checkpoint))
        with store.transaction():
            if not (job := jobs.require(ctx)).stopped:
                raise Busy("the task was submitted again meanwhile")
            workspaces.let_go(ctx, job)
            documents.TABLE.delete(store, jobs.row_of(ctx))
            ctx.journal("fleet.withdrawn", before, text=job.name)
    run = goals.unfinished_run(store, ctx.space, path)
    return Withdrawn(written, before, run.id if run else None)
