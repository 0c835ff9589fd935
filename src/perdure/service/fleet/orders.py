"""What the operator asks of a fleet. The store is written first, so an order that is cut short can be given again."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.checkpoints import scan
from perdure.errors import BadInput, WrongState
from perdure.goals import rules as goal_rules
from perdure.loop import runner
from perdure.loop.task import Task
from perdure.service.fleet import activities, jobs, relocation, workspaces
from perdure.service.fleet.config import FleetConfig
from perdure.service.fleet.jobs import Job
from perdure.service.fleet.temporal import Temporal, spec_of
from perdure.store.tables import goals
from perdure.store.tables.goals import RunRow
from perdure.system import secrets

_AFRESH = "pass --fresh to start from the first step"


@contextmanager
def connected(config: FleetConfig) -> Iterator[Fleet]:
    with asyncio.Runner() as loop:
        yield Fleet(config, loop, loop.run(Temporal.connect(config.address, config.namespace)))


def require_fit(task: Task) -> None:
    spec_of(task.schedule)
    secrets.refuse(task.overrides, "--var")
    if task.source.path.is_symlink() or scan.skips(str(task.workspace), task.source.path.name):
        raise BadInput(f"{task.source.shown} is ignored or a link, so no checkpoint would carry it to a worker")


class Fleet:
    def __init__(self, config: FleetConfig, loop: asyncio.Runner, temporal: Temporal) -> None:
        self._config, self._run, self._temporal = config, loop.run, temporal

    def submit(self, ctx: Context, task: Task, *, fresh: bool = False, recheck: float = 0) -> dict[str, str]:
        """Returns the files that do not travel, each with the reason."""
        with ExitStack() as held:
            job, skipped = self._store(ctx, task, fresh, recheck, held)
        job_id = jobs.id_of(ctx)
        # A task that was withdrawn or erased may have left a schedule.
        self._run(self._temporal.follow(job_id, job) if job.schedule.repeats else self._temporal.unfollow(job_id))
        is_live = job.due or job.turns > 0
        activities.pass_on(ctx, lambda *given: self._run(self._temporal.wake(*given)), always=is_live)
        return skipped

    def _store(
        self, ctx: Context, task: Task, fresh: bool, recheck: float, held: ExitStack
    ) -> tuple[Job, dict[str, str]]:
        path, name = task.source.path, jobs.name_of(task)
        _require_free_for(ctx, jobs.find(ctx), name)
        if outside := _unfinished_outside(ctx, task, fresh=fresh):
            held.enter_context(runner.sole_runner(ctx, task))
            recovery.settle_orphans(ctx)  # here, where the files that they wrote are
        files = workspaces.take_submitted(ctx)
        config = self._config
        new = Job(
            name=name,
            file=path.name,
            variables=task.overrides,
            schedule=task.schedule,
            queue=config.queue,
            heartbeat=config.heartbeat,
            notify=task.notify,
            recheck=recheck,
            submitted=files.id,
        )
        with ctx.store.transaction():
            if (old := jobs.find(ctx)) is None:
                jobs.add(ctx, new)
            _require_free_for(ctx, old, name)
            if outside and fresh:
                goal_rules.abandon(ctx, outside.goal, "the task was started afresh in the fleet")
            with jobs.changing(ctx) as job:
                _replace(ctx, job, new, fresh=fresh)
                if outside and not fresh:
                    if jobs.unfinished_run(ctx, job):
                        raise WrongState(f"{name} has an unfinished run in the fleet and one outside; {_AFRESH}")
                    job.due = True
                if outside or old is None:
                    relocation.follow(ctx, job.file, ctx.exact_workspace, jobs.folder_of(ctx))
            ctx.journal("fleet.submitted", files.id, text=name)
        return job, files.skipped

    def stop(self, ctx: Context) -> None:
        with jobs.changing(ctx) as job:
            job.stopped, job.due = True, False
            ctx.journal("fleet.stopped", None, text=job.name)
        self._run(self._temporal.unfollow(jobs.id_of(ctx)))
        self._run(self._temporal.wake_if_open(jobs.id_of(ctx)))

    def workers(self) -> dict[str, datetime]:
        return self._run(self._temporal.workers(self._config.queue))


def _unfinished_outside(ctx: Context, task: Task, *, fresh: bool) -> RunRow | None:
    path = ctx.stored_path(task.source.path)
    if run := goals.unfinished_run(ctx.store, ctx.space, path):
        return run
    is_new = (job := jobs.find(ctx)) is None or job.name != jobs.name_of(task)
    for run in goals.unfinished_runs(ctx.store, [ctx.space]) if is_new and not fresh else ():
        # It may be this task, received into another folder. A new run would have other keys, and do its steps again.
        if run.state.get("arrived") and os.path.basename(run.task) == task.source.path.name:
            raise WrongState(
                f"a handoff brought an unfinished run of {ctx.real_path(run.task)}, and this is {task.source.path}. "
                f"Restore the handoff's files and submit that one, or {_AFRESH}"
            )
    return None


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
    unfinished = jobs.unfinished_run(ctx, job)
    if (job.name, job.file) != (new.name, new.file):  # another task, which takes over nothing
        if unfinished:
            goal_rules.abandon(ctx, unfinished.goal, "another task was submitted")
        job.applied = job.checkpoint = job.copy = job.run = unfinished = None
    for field in ("name", "file", "variables", "schedule", "queue", "heartbeat", "notify", "recheck", "submitted"):
        setattr(job, field, getattr(new, field))
    job.leave = unfinished.id if fresh and unfinished else None
    job.due = fresh or (job.run is None and job.schedule.cron is None)
    job.stopped, job.waits_on, job.last, job.problem, job.seen = False, None, None, None, 0
    job.failures = job.tries = 0
    workspaces.keep_only(ctx, job, *dropped)
