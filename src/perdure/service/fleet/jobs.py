"""A submitted task as the store has it, how it stands, and whether it wants a worker. Each scope has at most one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime

from perdure.actions import views
from perdure.authority.context import Context, Meaning
from perdure.documents import versions
from perdure.errors import NotFound
from perdure.loop.options import Notify
from perdure.loop.schedule import Schedule
from perdure.loop.task import Task
from perdure.loop.task_source import FILE_NAME
from perdure.records import Action
from perdure.service.daemon.protocol import Ending
from perdure.store.base import Store
from perdure.store.tables import actions, agents, documents, fleet, goals, journal, messages
from perdure.store.tables.documents import DocumentRow
from perdure.store.tables.goals import GoalRow, RunRow
from perdure.system import clock, ids
from perdure.system.text import storable

AT_REST = ("idle", "waiting", "stopped")


@dataclass(kw_only=True)
class Job:
    name: str
    file: str  # the task's, in the workspace
    variables: dict[str, str]
    schedule: Schedule
    queue: str
    heartbeat: float
    notify: Notify | None = None
    recheck: float = 0  # seconds; 0 is never

    submitted: str  # the checkpoint of the operator's files
    applied: str | None = None  # the last of those that the workspace has taken in
    checkpoint: str | None = None  # the workspace as the last tick left it
    saved_at: int = 0  # the entry of the journal up to which that checkpoint has every effect
    copy: str | None = None  # names the one worker's folder that is at least as new as the checkpoint
    copy_since: int = 0  # the entry at which that folder was made, or the open run began

    due: bool = False  # a run is owed. However many due times pass, it is one
    stopped: bool = False
    run: str | None = None  # the open one
    leave: str | None = None  # a run that the next one is not to resume
    heard: str | None = None  # the newest message that was waiting when the open or last run began
    waits_on: tuple[str, float] | None = None  # an action, and when it last changed
    known_mail: str | None = None  # the newest message that did not end that wait
    runs: int = 0
    last: tuple[str, str | None, float] | None = None  # how the last turn ended: a status, what follows, and when
    problem: str | None = None
    worker: str | None = None
    turns: int = 0
    failures: int = 0  # turns in a row that are to be tried again
    failing_since: float | None = None
    back_at: float | None = None  # when the upkeep that its workflow's timer is set for is due
    told: list[str] = field(default_factory=list)  # the keys of the notices that were sent
    tries: int = 0  # failed deliveries of the next one

    seen: int | None = 0  # the document's version


def id_of(ctx: Context) -> str:
    """Also the id of its workflow and its schedule, and the name of its lease and its folder."""
    return ids.derived("d", fleet.KIND, ctx.space)


def name_of(task: Task) -> str:
    path = task.source.path
    return storable(path.parent.name if path.name == FILE_NAME else path.stem)


def folder_of(ctx: Context) -> str:
    """The task's workspace as records name it, which is the same on every worker."""
    return f"{fleet.WORKSPACES}/{id_of(ctx)}"


def unfinished_run(ctx: Context, job: Job) -> RunRow | None:
    return goals.unfinished_run(ctx.store, ctx.space, f"{folder_of(ctx)}/{job.file}")


def context(store: Store, job_id: str) -> Context | None:
    """The agent of a task, in the task's folder on this host. None if the task was erased."""
    row = documents.TABLE.get(store, job_id)
    return _context_of(store, row) if row else None


def _context_of(store: Store, row: DocumentRow) -> Context | None:
    owner, folder = agents.owner_of(store, row.space), store.folder.parent / fleet.WORKSPACES / row.id
    return Context(store, owner[0], folder, "operator", owner[1], Meaning("auto")) if owner else None


def from_row(row: DocumentRow) -> Job:
    notify = row.value.get("notify") and Notify(**row.value["notify"])
    return Job(**row.value | {"schedule": Schedule(**row.value["schedule"]), "notify": notify, "seen": row.version})


def find(ctx: Context) -> Job | None:
    row = documents.TABLE.get(ctx.store, id_of(ctx))
    return from_row(row) if row else None


def require(ctx: Context) -> Job:
    return from_row(row_of(ctx))


def row_of(ctx: Context) -> DocumentRow:
    if (row := documents.TABLE.get(ctx.store, id_of(ctx))) is None:
        raise NotFound(f"the fleet has no task of {ctx.agent.name}; see `perdure fleet status`")
    return row


def add(ctx: Context, job: Job) -> None:
    row = versions.draft(ctx, fleet.KIND, fleet.KIND, None, "operator")
    row.id, row.status = id_of(ctx), fleet.STATUS
    _save(ctx, row, job)


def _save(ctx: Context, row: DocumentRow, job: Job) -> None:
    row.value = asdict(job)
    row.version = row.value.pop("seen")
    documents.TABLE.save(ctx.store, row, "version", "value")


@contextmanager
def changing(ctx: Context) -> Iterator[Job]:
    """One transaction, so the agent's messages and decisions come wholly before it or wholly after."""
    with ctx.store.transaction():
        yield (job := from_row(row := row_of(ctx)))
        _save(ctx, row, job)


def head(ctx: Context) -> int:
    return journal.head(ctx.store, ctx.agent)[0]


def mail(ctx: Context) -> str | None:
    return messages.newest_waiting(ctx.store, ctx.space, not_from=ctx.agent.name)


def is_served(ctx: Context, job: Job) -> bool:
    return not (job.stopped or agents.is_archived(ctx.store, ctx.agent))


def is_wanted(ctx: Context, job: Job) -> bool:
    """Read from the records alone, so a signal that comes twice, or with no cause, starts nothing."""
    if not is_served(ctx, job):
        return False
    if job.waits_on:
        action = actions.TABLE.get(ctx.store, job.waits_on[0])
        is_decided = action is None or abs(action.updated_at - job.waits_on[1]) > 1e-5
        return is_decided or mail(ctx) not in (None, job.known_mail) or has_ended(ctx, job)
    return job.due or job.run is not None or (job.schedule.on_message and mail(ctx) not in (None, job.heard))


def goal_of(ctx: Context, job: Job) -> GoalRow | None:
    """That of the open run."""
    run = goals.RUNS.get(ctx.store, job.run) if job.run else None
    return goals.TABLE.get(ctx.store, run.goal) if run else None


def has_ended(ctx: Context, job: Job) -> bool:
    """Whether the open run is open no longer: its goal was abandoned, or its worker died just as it finished."""
    run = goals.RUNS.get(ctx.store, job.run) if job.run else None
    return job.run is not None and (run is None or run.ended_at is not None)


def note(job: Job, ending: Ending) -> None:
    """The reason of an ending quotes records, so only an error's is kept, and `forget` has nothing to erase here."""
    job.last, job.waits_on = (ending.status, ending.follows, clock.now()), ending.waits_on
    job.problem = ending.reason if ending.status in ("error", "hung") else None
    job.failures = job.failures + 1 if ending.follows == "retry" else 0
    if ending.follows in ("done", "failed", "retry"):
        job.failing_since = None if ending.follows == "done" else job.failing_since or job.last[2]
    if ending.follows in ("done", "failed"):
        job.run = None
    if ending.follows == "failed":
        job.leave = ending.run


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
        found = ((_context_of(store, row), from_row(row)) for row in fleet.every(store))
        return [(ctx, _of(ctx, job)) for ctx, job in found if ctx]


def now(ctx: Context) -> JobStatus:
    with ctx.store.transaction(write=False):
        return _of(ctx, require(ctx))


def _of(ctx: Context, job: Job) -> JobStatus:
    status, follows, at = job.last or (None, None, None)
    action_id = job.waits_on[0] if job.waits_on else None
    if follows == "failed" and (run := goals.RUNS.get(ctx.store, job.leave or "")) and status != "not_met":
        action_id = next((step[0] for step in run.steps[run.position :]), None)
    row = actions.TABLE.get(ctx.store, action_id) if action_id else None
    return JobStatus(
        id=id_of(ctx),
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
    is_held = ctx.store.is_leased(id_of(ctx))
    if job.stopped:
        return "stopping" if is_held else "stopped"
    if is_wanted(ctx, job):
        return "running" if is_held else "backoff" if follows == "retry" else "queued"
    return "waiting" if job.waits_on else "idle"
