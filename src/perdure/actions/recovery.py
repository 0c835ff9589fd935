"""Settling actions whose attempt nobody is seeing through: after a crash, a missed deadline or an earlier verdict.

An effect can also show only after its verdict, as behind a lagging replica or a read that was down.
"""

from __future__ import annotations

from time import monotonic

from perdure.actions import counters, observation, transitions, verdict
from perdure.actions.commands import process_mark
from perdure.actions.verdict import Verdict
from perdure.authority.context import Context
from perdure.checks import permissions
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.errors import Busy
from perdure.store import lease_holders
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow
from perdure.system import children, clock, crash, ids

_WATCHDOG_SECONDS = 3.0
_MOST = 100


def is_awaited(row: ActionRow) -> bool:
    """Whether someone else is making the attempt, and still has time."""
    return row.status == "running" and row.deadline is not None and row.deadline > clock.now()


def recover(ctx: Context, row: ActionRow) -> None:
    """Give a running action its verdict. The caller holds its lease, so its owner can commit nothing more."""
    crash.point("recovery.started")
    if row.terms.holder is not None and not lease_holders.has_ended(row.terms.holder):
        _allow_for_a_late_effect(ctx, row)
    elif row.terms.processes:
        _end_processes(ctx, row)
    row.error = row.error or (
        "interrupted before its verdict" if row.deadline is None else "not settled by its deadline"
    )
    findings = observation.observe(ctx, row)
    decided = observation.judge(ctx, row, findings, "declined" if row.ending == "declined" else None)
    transitions.conclude(
        ctx, row, decided._replace(reason="recovered") if decided.status == "verified" else decided, findings
    )


def _allow_for_a_late_effect(ctx: Context, row: ActionRow) -> None:
    """The owner is paused or on another host, so a world that has not changed yet proves nothing."""
    has_returned = row.ending is not None and not row.terms.processes
    if not (has_returned or row.terms.repeatable):
        row.error = row.error or "its owner lost its lease, and may still be at work"
        with ctx.store.transaction():
            transitions.forbid_repeat(ctx, row)


def _end_processes(ctx: Context, row: ActionRow) -> None:
    mark = process_mark(row)
    # The watchdog holds this fence until the tree is gone. The sweep is for when it was killed or stopped too.
    fence = ctx.store.fence(mark, _WATCHDOG_SECONDS)
    ended = children.end_marked(mark)
    if fence := fence or ctx.store.fence(mark, _WATCHDOG_SECONDS):
        fence.release()
    if not (fence and ended):
        raise Busy(f"processes of the interrupted action {ids.short(row.id)} still run and could not be ended")


def settle_if_orphaned(ctx: Context, action_id: str) -> bool:
    """Recover the action if it has no owner. True unless it is still running afterwards."""
    row = actions.TABLE.get(ctx.store, action_id)
    if row is None or row.status != "running":
        return True
    if is_awaited(row) or not (lease := ctx.store.lease(action_id)):
        return False
    with lease:
        row = actions.TABLE.get(ctx.store, action_id)
        if row is not None and is_awaited(row):
            return False
        try:
            if row is not None and row.status == "running":
                recover(ctx.owning(row.space), row)
        except Busy:
            return False
    return True


def settle_orphans(ctx: Context) -> None:
    for row in list(actions.listed(ctx.store, ctx.spaces, ["running"])):
        settle_if_orphaned(ctx, row.id)


def look_again(ctx: Context, row: ActionRow) -> list[Finding] | None:
    """Look at a refuted or unknown action, and commit what that shows.

    Returns the findings only if they prove that the attempt left no effect, so that another one is safe.
    """
    if not row.baseline:
        return None
    findings = observation.observe(ctx, row, patiently=False)
    baseline, evidence = counters.baseline_now(ctx.store, row), [found.evidence for found in findings]
    if verdict.landed(baseline, evidence):
        transitions.conclude(ctx, row, Verdict("verified", "late", changed=not verdict.all_held(baseline)), findings)
        return None
    if verdict.left_no_trace(baseline, evidence) and not row.terms.at_most_once:
        return findings
    decided = observation.judge(ctx, row, findings, None)
    if decided.status == "refuted" and decided[:2] != (row.status, row.reason):
        transitions.conclude(ctx, row, decided, findings)
    return None


def look_for_effects(ctx: Context, *, until: float) -> None:
    """Read once more the checks of the newest open verdicts that asked for it. Nothing is attempted."""
    for found in actions.newest(ctx.store, ctx.spaces, ["refuted", "unknown"], limit=_MOST):
        if monotonic() >= until:
            return
        if _may_land(found) and not _overtaken(ctx, found) and (lease := ctx.store.lease(found.id)):
            with lease:
                if (row := actions.TABLE.get(ctx.store, found.id)) and _may_land(row):
                    look_again(ctx.owning(row.space), row)


def _may_land(row: ActionRow) -> bool:
    """Only with `recheck=True` written out: a check that holds a week later may well be someone else's doing."""
    is_open = row.status == "unknown" or (row.status, row.reason) == ("refuted", "unchanged")
    return (
        is_open
        and bool(row.checks)
        and not (row.free or row.undone)
        and all(
            spec.get("recheck") and permissions.may_rerun_unasked(Check.stored(spec), row.terms.author)
            for spec in row.checks
        )
    )


def _probes(row: ActionRow) -> set[str]:
    return {Check.stored(spec).probe(row.terms.workspace) for spec in row.checks}


def _overtaken(ctx: Context, row: ActionRow) -> bool:
    """Whether a later action may have made the checks hold. Too many to go through count as yes."""
    later = actions.newest(ctx.store, ctx.spaces, None, limit=_MOST, since=row.created_at)
    probes = _probes(row)
    return len(later) == _MOST or any(one.id != row.id and one.attempts and probes & _probes(one) for one in later)
