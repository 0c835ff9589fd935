"""The status of a fleet's tasks, from the store alone."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from perdure.actions import views
from perdure.authority.context import Context
from perdure.records import Action
from perdure.service.fleet import jobs
from perdure.service.fleet.jobs import Job
from perdure.store.base import Store
from perdure.store.tables import actions, fleet, goals
from perdure.system import clock

AT_REST = ("idle", "waiting", "stopped")


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    id: str  # of its workflow and its schedule
    agent: str
    scope: str | None
    task: str
    state: str  # queued, running, backoff, waiting, idle, stopping or stopped
    status: str | None  # how its last turn ended
    at: datetime | None
    schedule: str
    runs: int
    worker: str | None
    action: Action | None  # what it waits on, or failed at
    problem: str | None


def every(store: Store) -> list[tuple[Context, JobStatus]]:
    with store.transaction(write=False):
        found = ((jobs.context_of(store, row), jobs.from_row(row)) for row in fleet.every(store))
        return [(ctx, _of(ctx, job)) for ctx, job in found if ctx]


def now(ctx: Context) -> JobStatus:
    with ctx.store.transaction(write=False):
        return _of(ctx, jobs.require(ctx))


def _of(ctx: Context, job: Job) -> JobStatus:
    status, follows, at = job.last or (None, None, None)
    action_id = job.waits_on[0] if job.waits_on else None
    if follows == "failed" and (run := goals.RUNS.get(ctx.store, job.leave or "")) and status != "not_met":
        action_id = next((step[0] for step in run.steps[run.position :]), None)
    row = actions.TABLE.get(ctx.store, action_id) if action_id else None
    return JobStatus(
        id=jobs.id_of(ctx),
        agent=ctx.agent.name,
        scope=ctx.scope,
        task=job.name,
        state=_state(ctx, job, follows),
        status=None if follows == "resume" else status,
        at=clock.maybe_moment(at),
        schedule=str(job.schedule),
        runs=job.runs,
        worker=job.worker,
        action=views.public(ctx, row) if row else None,
        problem=job.problem,
    )


def _state(ctx: Context, job: Job, follows: str | None) -> str:
    is_held = ctx.store.is_leased(jobs.id_of(ctx))
    if job.stopped:
        return "stopping" if is_held else "stopped"
    if jobs.is_wanted(ctx, job):
        return "running" if is_held else "backoff" if follows == "retry" else "queued"
    return "waiting" if job.waits_on else "idle"
