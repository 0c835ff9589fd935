"""What the operator asks of a fleet. The store is written first, so an order that is cut short can be given again."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from perdure.authority.context import Context
from perdure.continuity import checkpoints
from perdure.continuity import goals as goal_rules
from perdure.continuity.workspace import rules
from perdure.errors import BadInput, WrongState
from perdure.loop.source import FILE_NAME
from perdure.loop.task import Task
from perdure.service.fleet import copies, jobs, relay
from perdure.service.fleet.jobs import Job
from perdure.service.fleet.site import Site
from perdure.service.fleet.temporal import Temporal, spec_of
from perdure.store import goals
from perdure.system import secrets
from perdure.system.text import storable


@contextmanager
def connected(site: Site) -> Iterator[Fleet]:
    with asyncio.Runner() as runner:
        yield Fleet(site, runner, runner.run(Temporal.connect(site.address, site.namespace)))


def require_fit(task: Task) -> None:
    spec_of(task.schedule)
    secrets.refuse(task.overrides, "--var")
    if task.source.path.is_symlink() or rules.skips(str(task.workspace), task.source.path.name):
        raise BadInput(f"{task.source.shown} is ignored or a link, so no checkpoint would carry it to a worker")


class Fleet:
    def __init__(self, site: Site, runner: asyncio.Runner, temporal: Temporal) -> None:
        self._site, self._run, self._temporal = site, runner.run, temporal

    def submit(self, ctx: Context, task: Task, *, fresh: bool = False) -> dict[str, str]:
        """Returns the files that do not travel, each with the reason."""
        path = task.source.path
        name = storable(path.parent.name if path.name == FILE_NAME else path.stem)
        _require_free_for(ctx, jobs.find(ctx), name)
        outside = goals.unfinished_run(ctx.store, ctx.space, ctx.stored_path(path))
        if outside and not fresh:  # the fleet's run would have other keys, and do its steps again
            raise WrongState(
                f"{task.source.shown} has an unfinished run outside the fleet; "
                "finish it with `perdure run`, or pass --fresh to leave it and start from the first step"
            )
        files = checkpoints.create(ctx, "submitted to the fleet", None, None)
        site = self._site
        new = Job(
            name=name,
            file=path.name,
            variables=task.overrides,
            schedule=task.schedule,
            queue=site.queue,
            heartbeat=site.heartbeat,
            submitted=files.id,
        )
        with ctx.store.transaction():
            if (old := jobs.find(ctx)) is None:
                jobs.add(ctx, new)
            _require_free_for(ctx, old, name)
            if outside:
                goal_rules.abandon(ctx, outside.goal, "the task was started afresh in the fleet")
            with jobs.changing(ctx) as job:
                _replace(ctx, job, new, fresh=fresh)
            ctx.journal("fleet.submitted", files.id, text=name)
        job_id = jobs.id_of(ctx)
        if job.schedule.repeats:
            self._run(self._temporal.follow(job_id, job))
        elif old:
            self._run(self._temporal.unfollow(job_id))
        relay.pass_on(ctx, lambda *given: self._run(self._temporal.wake(*given)), always=job.due or old is not None)
        return files.skipped

    def stop(self, ctx: Context) -> None:
        with jobs.changing(ctx) as job:
            job.stopped, job.due = True, False
            ctx.journal("fleet.stopped", None, text=job.name)
        self._run(self._temporal.unfollow(jobs.id_of(ctx)))
        self._run(self._temporal.wake_if_open(jobs.id_of(ctx)))

    def workers(self) -> dict[str, datetime]:
        return self._run(self._temporal.workers(self._site.queue))


def _require_free_for(ctx: Context, job: Job | None, name: str) -> None:
    if job is None or job.name == name:
        return
    is_live = not job.stopped and (job.due or job.run or job.schedule.repeats)
    if is_live or ctx.store.is_leased(jobs.id_of(ctx)):
        raise WrongState(
            f"{ctx.agent.name} already has the task {job.name} in the fleet; "
            "end that with `perdure fleet stop`, or choose another agent with --agent"
        )


def _replace(ctx: Context, job: Job, new: Job, *, fresh: bool) -> None:
    dropped = job.submitted, job.applied, job.checkpoint
    if job.queue != new.queue and job.run and not job.stopped:
        raise WrongState("the task's run is under way on another queue; end it first with `perdure fleet stop`")
    unfinished = goals.unfinished_run(ctx.store, ctx.space, os.path.join(jobs.WORKSPACES, jobs.id_of(ctx), job.file))
    if (job.name, job.file) != (new.name, new.file):  # another task, which takes over nothing
        if unfinished:
            goal_rules.abandon(ctx, unfinished.goal, "another task was submitted")
        job.applied = job.checkpoint = job.copy = job.run = unfinished = None
    for field in ("name", "file", "variables", "schedule", "queue", "heartbeat", "submitted"):
        setattr(job, field, getattr(new, field))
    job.leave = unfinished.id if fresh and unfinished else None
    job.due = fresh or (job.run is None and job.schedule.cron is None)
    job.stopped, job.waits_on, job.last, job.problem, job.seen = False, None, None, None, 0
    copies.keep_only(ctx, job, *dropped)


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
