"""Settling actions whose attempt nobody is seeing through: after a crash, a missed deadline or an earlier verdict.

An effect can also show only after its verdict, as behind a lagging replica or a read that was down.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic, sleep

from perdure.actions import announcements, flight, observation, overlaps, transitions, verdict, views
from perdure.actions.commands import process_mark
from perdure.authority.context import Context
from perdure.checks import permissions
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.errors import Busy, Fenced, NotFound
from perdure.store import lease_holders
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.touches import Touch
from perdure.system import children, clock, crash, ids, stopwatch
from perdure.system.locks import polls

_WATCHDOG_SECONDS = 3.0
_MOST = 100
_DERIVED_SECONDS = 86_400
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 0.5

Stop = Callable[[], bool]


def is_awaited(row: ActionRow) -> bool:
    """Whether someone else is making the attempt, and still has time."""
    if row.status != "running" or row.deadline is None:
        return False
    waited = stopwatch.elapsed(row.terms.began)  # a wall clock that was stepped ahead must not take its time away
    return row.deadline > clock.now() or (waited is not None and waited < row.deadline - row.updated_at)


def close_if_landed(ctx: Context, row: ActionRow) -> None:
    """Look once at an attempt that someone else is still making. Only proof of its effect ends the wait."""
    findings = observation.observe(ctx, row, patiently=False)
    evidence = [found.evidence for found in findings]
    # As a later look, so that checks which held all along, or which another action explains, prove nothing.
    attempt = observation.attempt_of(ctx, row, evidence, None)._replace(ending="returned", earlier=("running", None))
    if (decided := verdict.judge(attempt, evidence)).status == "verified":
        transitions.conclude(ctx, row, decided._replace(reason=None), findings)


def recover(ctx: Context, row: ActionRow) -> None:
    """Give a running action its verdict. The caller holds its lease, so its owner can commit nothing more."""
    _take_over(ctx, row)
    _conclude_recovered(ctx, row, monotonic())


def _take_over(ctx: Context, row: ActionRow) -> None:
    crash.point("recovery.started")
    if row.terms.holder is not None and not lease_holders.has_ended(row.terms.holder):
        _allow_for_a_late_effect(ctx, row)
    elif row.terms.processes:
        _end_processes(ctx, row)
    row.error = row.error or (
        "interrupted before its verdict" if row.deadline is None else "not settled by its deadline"
    )
    if row.ending is None and flight.outlives_its_owner(row):
        row.terms.cut_off = stopwatch.marked()  # when it died is not known, so the time runs from now


def _conclude_recovered(ctx: Context, row: ActionRow, taken_at: float) -> None:
    if views.saga_of(row) is not None:  # it has no effect of its own to be unsure of
        row.status, row.reason, row.error = "blocked", "interrupted", None
        transitions.keep_saga(ctx, row, "saga.interrupted")
        return
    decided, findings, _ = observation.look(ctx, row, interrupted=True, began=taken_at)
    recovered = decided._replace(reason="recovered") if decided.status == "verified" else decided
    transitions.conclude(ctx, row, recovered, findings)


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
    """Recover the action if it has no owner, or look once if it is in flight. True unless its attempt is still open."""
    row = actions.TABLE.get(ctx.store, action_id)
    if row is None or not row.is_open:
        return True
    if is_awaited(row) or not ctx.store.writable or not (lease := ctx.store.lease(action_id)):
        return False
    with announcements.Collecting(), lease, suppress(Busy):
        row = actions.TABLE.get(ctx.store, action_id)
        if row is not None and row.is_in_flight:
            look_again(ctx.owning(row.space), row)
        elif row is not None and row.status == "running" and not is_awaited(row):
            recover(ctx.owning(row.space), row)
        return row is None or not row.is_open
    return False


def settle_orphans(ctx: Context) -> None:
    found = actions.open_attempts(ctx.store, ctx.spaces)
    _recover_together(ctx, [row for row in found if row.status == "running"])
    for row in found:
        if row.is_in_flight:
            settle_if_orphaned(ctx, row.id)


def _recover_together(ctx: Context, running: list[ActionRow]) -> None:
    """Those with no owner are all taken over before any is judged, so that their checks' `within` run side by side."""
    if not ctx.store.writable:
        return
    for start in range(0, len(running), _MOST):
        with announcements.Collecting(), ExitStack() as held:
            taken = []
            for found in running[start : start + _MOST]:
                is_ours, row = (False, None) if is_awaited(found) else actions.TABLE.claim(ctx.store, found.id, held)
                if is_ours and row and row.status == "running" and not is_awaited(row):
                    with suppress(Busy):
                        _take_over(ctx.owning(row.space), row)
                        taken.append((row, monotonic()))
            for row, taken_at in taken:
                _conclude_recovered(ctx.owning(row.space), row, taken_at)


def settle_beside(ctx: Context, row: ActionRow, touched: set[Touch], until: float, stop: Stop) -> int | None:
    """Settle the interrupted actions on what `row` is about to touch, and wait for those in flight.

    An attempt whose owner is at work is left alone. Returns the last of the touches, for `Terms.since`.
    """
    last = None
    for _ in polls(until - monotonic(), first=_FIRST_PAUSE_SECONDS, longest=_LONGEST_PAUSE_SECONDS):
        last, others = overlaps.open_beside(ctx.store, row, touched)
        if not others:
            break
        had_time = any(map(flight.seconds_left, others))
        for other in others:
            with suppress(Fenced, NotFound):  # its agent was handed off or its scope forgotten, so it stays as it is
                settle_if_orphaned(ctx, other.id)
        last, others = overlaps.open_beside(ctx.store, row, touched)
        flying = [other for other in others if other.is_in_flight]
        if stop() or not (flying and (had_time or any(map(flight.seconds_left, flying)))):
            break
    return last


def wait_out(ctx: Context, row: ActionRow, until: float, stop: Stop = bool) -> None:
    """Look at an action in flight until it lands or no longer can, or until the caller has no more time."""
    # So that the time of all that one crash cut off runs together.
    running, at_work = [] if stop() else actions.running_ids(ctx.store, ctx.spaces), overlaps.at_work(ctx.store)
    others = (actions.TABLE.get(ctx.store, one) for one in running if one not in at_work)
    _recover_together(ctx, [other for other in others if other])
    pause = _FIRST_PAUSE_SECONDS
    while not stop():
        look_again(ctx, row)
        if not row.is_in_flight or monotonic() >= until:
            return
        sleep(max(0, min(pause, until - monotonic(), flight.seconds_left(row))))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def look_again(ctx: Context, row: ActionRow) -> list[Finding] | None:
    """Look at a refuted or unknown action, and commit what that shows.

    Returns the findings only if they prove that the attempt left no effect, so that another one is safe.
    """
    if not row.baseline:
        return None
    marks, was_in_flight = row.terms.cut_off, row.is_in_flight
    look = observation.look(ctx, row, patiently=False)
    is_news = look.verdict[:2] != (row.status, row.reason) or look.verdict.may_land != was_in_flight
    if was_in_flight or look.verdict.status != "unknown" or look.verdict.reason == "overlap":
        if is_news and (was_in_flight or not look.allows_a_repeat):
            transitions.conclude(ctx, row, look.verdict, look.findings)
        elif row.terms.cut_off != marks:
            transitions.keep_outcome(ctx, row)
    return look.findings if look.allows_a_repeat else None


def look_for_effects(ctx: Context, *, until: float) -> None:
    """Read once more the checks of the newest open verdicts that asked for it. Nothing is attempted."""
    for found in actions.newest(ctx.store, ctx.spaces, ["refuted", "unknown"], limit=_MOST):
        if monotonic() >= until:
            return
        if _is_worth_another_look(found) and not _overtaken(ctx, found) and (lease := ctx.store.lease(found.id)):
            with announcements.Collecting(), lease:
                if (row := actions.TABLE.get(ctx.store, found.id)) and _is_worth_another_look(row):
                    look_again(ctx.owning(row.space), row)


def _is_worth_another_look(row: ActionRow) -> bool:
    """Only with `recheck=True` written out: a check that holds a week later may well be someone else's doing.

    Nobody can write that for a derived check, which is looked at for a day, and holds only for the write's own values.
    """
    is_open = row.status == "unknown" or (row.status == "refuted" and row.reason in ("unchanged", "incomplete"))
    if not (is_open and row.checks) or row.free or row.undone:
        return False
    if row.terms.derived:
        return row.ending != "failed" and clock.since(row.updated_at) < _DERIVED_SECONDS
    return all(
        spec.get("recheck") and permissions.may_rerun_unasked(Check.stored(spec), row.terms.author)
        for spec in row.checks
    )


def wait_for_a_lag(ctx: Context, row: ActionRow, until: float, stop: Stop) -> None:
    """Before a derived call is made again. Its tool said that it worked, so the read has `in_flight` to show that."""
    if row.ending == "returned" and (waited := stopwatch.elapsed(row.terms.began)) is not None:
        left = min(row.terms.in_flight - waited, until - monotonic())
        for _ in polls(left, first=_FIRST_PAUSE_SECONDS, longest=_LONGEST_PAUSE_SECONDS) if left > 0 else ():
            if row.status != "refuted" or stop() or look_again(ctx, row) is None:
                return


def _overtaken(ctx: Context, row: ActionRow) -> bool:
    """Whether a later action may have made the checks hold. Of one from format 1 there is no telling."""
    return overlaps.is_of_format_1(row) or any(overlaps.since_baseline(ctx.store, row))
