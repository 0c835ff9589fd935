"""Settling actions whose attempt nobody is seeing through: after a crash, a missed deadline or an earlier verdict."""

from __future__ import annotations

from perdure.actions import commit, counters, verdict
from perdure.actions.commands import process_mark
from perdure.actions.verdict import Verdict
from perdure.authority.context import Context
from perdure.checks.running import Finding
from perdure.errors import Busy
from perdure.store import actions, hosts
from perdure.store.actions import ActionRow
from perdure.system import children, clock, crash, ids

_WATCHDOG_SECONDS = 3.0


def is_awaited(row: ActionRow) -> bool:
    """Whether someone else is making the attempt, and still has time."""
    return row.status == "running" and row.deadline is not None and row.deadline > clock.now()


def recover(ctx: Context, row: ActionRow) -> None:
    """Give a running action its verdict. The caller holds its lease, so its owner can commit nothing more."""
    crash.point("recovery.started")
    if "holder" in row.terms and not hosts.has_ended(row.terms["holder"]):
        _allow_for_a_late_effect(ctx, row)
    elif "processes" in row.terms:
        _end_processes(ctx, row)
    row.error = row.error or (
        "interrupted before its verdict" if row.deadline is None else "not settled by its deadline"
    )
    findings = commit.observe(ctx, row)
    decided = commit.judge(ctx, row, findings, "declined" if row.ending == "declined" else None)
    commit.commit(ctx, row, decided._replace(reason="recovered") if decided.status == "verified" else decided, findings)


def _allow_for_a_late_effect(ctx: Context, row: ActionRow) -> None:
    """The owner is paused or on another host, so a world that has not changed yet proves nothing."""
    has_returned = row.ending is not None and "processes" not in row.terms
    if not (has_returned or row.terms["repeatable"]):
        row.terms["at_most_once"] = True
        row.error = row.error or "its owner lost its lease, and may still be at work"
        with ctx.store.transaction():
            actions.TABLE.save(ctx.store, row, "terms")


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
    findings = commit.observe(ctx, row, patiently=False)
    baseline, evidence = counters.baseline_now(ctx.store, row), [found.evidence for found in findings]
    if verdict.landed(baseline, evidence):
        commit.commit(ctx, row, Verdict("verified", "late", changed=not verdict.all_held(baseline)), findings)
        return None
    if verdict.left_no_trace(baseline, evidence) and "at_most_once" not in row.terms:
        return findings
    decided = commit.judge(ctx, row, findings, None)
    if decided.status == "refuted" and decided[:2] != (row.status, row.reason):
        commit.commit(ctx, row, decided, findings)
    return None
