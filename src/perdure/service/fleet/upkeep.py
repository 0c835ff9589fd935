"""What a turn does for its task beside running it, with the daemon's own means: upkeep and notices.

Both are done under the task's lease, so one worker does them, in the task's workspace. The workflow's timer brings a
resting task back for them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from perdure.authority.context import Context
from perdure.service import queries
from perdure.service.daemon import notices
from perdure.service.daemon.notices import Notice
from perdure.service.fleet import jobs, workspaces
from perdure.service.fleet.jobs import Job
from perdure.store.tables import agents
from perdure.system import clock

_EARLIER_TOLD = 100  # kept beside those that still apply, since a failure is out of sight while its task runs again
_SLACK_SECONDS = 1.0


def _is_kept(ctx: Context, job: Job) -> bool:
    """An agent that was handed off is for the other store to keep."""
    return jobs.is_served(ctx, job) and not agents.fence_of(ctx.store, ctx.agent)


def due_at(ctx: Context, job: Job) -> float:
    return queries.upkeep_due_at(ctx, job.recheck, clock.now()) if _is_kept(ctx, job) else math.inf


def has_news(ctx: Context, job: Job) -> bool:
    """Whether a resting task needs a turn before its timer would give it one."""
    return due_at(ctx, job) < (job.back_at or math.inf) - _SLACK_SECONDS or (bool(untold(ctx, job)) and not job.tries)


def _notices(ctx: Context, job: Job, reason: str | None = None) -> dict[str, Notice]:
    if job.notify is None or not _is_kept(ctx, job):
        return {}
    status, follows, at = job.last or ("", None, 0)
    ending = notices.TaskEnding(
        name=job.name,
        agent=ctx.agent.name,
        scope=ctx.scope,
        how_to_look=f"perdure fleet status {notices.whose(ctx)}",
        status=status,
        reason=reason or job.problem,
        run=job.leave if follows == "failed" else job.run,
        at=at,
        has_failed=follows == "failed",
        failures=job.failures if follows == "retry" else 0,
        failing_since=job.failing_since,
    )
    found = filter(None, [notices.about(ending), *notices.in_space(ctx)])
    return {notices.key_of(one, job.notify): one for one in found}


def untold(ctx: Context, job: Job) -> list[str]:
    return [key for key in _notices(ctx, job) if key not in job.told]


def tell(ctx: Context, reason: str | None, log: Callable[[str], None], stop: Callable[[], bool]) -> None:
    """Send what is untold, until a delivery fails. `reason` is that of the turn's ending, which is not stored."""
    job = jobs.require(ctx)
    current = _notices(ctx, job, reason)
    waiting = {key: one for key, one in current.items() if key not in job.told}
    if waiting and job.notify and job.notify.command and not ctx.workspace.is_dir():
        workspaces.arrive(ctx, job)
    while waiting and job.notify and not stop():
        keys, notice = notices.next_of(waiting)
        trouble = notices.send(job.notify, ctx.workspace, notice)
        with jobs.changing(ctx) as job:
            tries = job.tries = job.tries + 1 if trouble else 0
            if tries in (0, notices.TRIES):
                earlier = [key for key in job.told if key not in current][-_EARLIER_TOLD:]
                job.told, job.tries = [*earlier, *(key for key in job.told if key in current), *keys], 0
        if trouble:
            log(notices.failure(trouble, tries))
            return
        waiting = {key: one for key, one in waiting.items() if key not in keys}
