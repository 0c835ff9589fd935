"""What a workspace lost when it was restored: effects after its last checkpoint, and files that no checkpoint holds.

The attempt was made, and may have done more than its checks read. So it becomes `unknown`, and is not repeated unasked.
"""

from __future__ import annotations

import os

from perdure.actions import observation, transitions
from perdure.authority.context import Context
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks.base import Check
from perdure.errors import Busy
from perdure.service.fleet.jobs import Job
from perdure.store.tables import actions, fleet, goals
from perdure.store.tables.actions import ActionRow
from perdure.system import ids

_LEASE_SECONDS = 60.0


def mark_lost_effects(ctx: Context, job: Job, restored: Snapshot) -> None:
    if job.checkpoint is None:
        return
    unsaved = fleet.actions_after(ctx.store, ctx.agent, job.saved_at)
    in_this_run = fleet.actions_after(ctx.store, ctx.agent, job.copy_since) if job.run and restored.skipped else set()
    for action_id in unsaved | in_this_run:
        row = actions.TABLE.get(ctx.store, action_id)
        if row is None or row.free or row.terms.workspace != ctx.stored_workspace:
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
