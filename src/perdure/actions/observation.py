"""What is seen of an attempt: how its tool ended, and what its checks read. Nothing here writes."""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

from perdure.actions import counters, flight, overlaps, trust, verdict
from perdure.actions.tools import Outcome, credentials
from perdure.actions.verdict import Attempt, Verdict
from perdure.authority.context import Context
from perdure.checks import answers, descriptions, permissions, references, runner
from perdure.checks.base import Check
from perdure.checks.runner import Finding, Stored
from perdure.store.tables.actions import ActionRow
from perdure.system import limits, secrets, stopwatch, values
from perdure.system.locks import polls
from perdure.system.text import storable

_LAG_SECONDS = 0.5


class Look(NamedTuple):
    verdict: Verdict
    findings: list[Finding]
    attempt: Attempt

    @property
    def allows_a_repeat(self) -> bool:
        return verdict.may_repeat(self.attempt, [found.evidence for found in self.findings])


def note_outcome(row: ActionRow, outcome: Outcome) -> bool:
    """Put how the tool ended on the row, masked and bounded. True if the result had nothing to mask."""
    if row.terms.derived and outcome.ending == "returned" and (reported := answers.error_in(outcome.value)):
        outcome = Outcome("failed", outcome.value, reported)
    is_cut_off = outcome.ending == "failed" and flight.was_cut_off(outcome, is_any_tool=bool(row.terms.derived))
    row.ending = "cut_off" if is_cut_off else outcome.ending
    is_under_way = row.ending == "returned" and bool(row.checks) and flight.left_work_under_way(outcome)
    if row.ending == "returned" and row.checks and row.terms.derived:
        is_under_way |= any(spec["shows"]["proven"] for spec in row.checks) and answers.says_it_is_queued(outcome.value)
    if (row.ending == "cut_off" or is_under_way) and row.status == "running":
        row.terms.cut_off = stopwatch.marked()
    if outcome.error is None and outcome.value is None:
        row.error = row.result = None
        return True
    known = credentials(row)
    row.error = (
        outcome.error and secrets.mask(storable(outcome.error[: limits.VALUE_CHARS]), known)[: limits.INTENT_CHARS]
    )
    return _note_result(row, outcome.value, known)


def note_seen(row: ActionRow, findings: Sequence[Finding]) -> None:
    """For an action that was verified with no result: what its first check saw takes the place of one."""
    if (found := next((one for one in findings if one.held), None)) is None or found.seen is None:
        return
    is_one_row = "where" in found.check.spec and len(found.seen) == 1
    _note_result(
        row, descriptions.masked_by_name(found.check, found.seen[0] if is_one_row else found.seen), credentials(row)
    )
    row.terms.result_from_check = True


def _note_result(row: ActionRow, result: Any, known: Sequence[str]) -> bool:
    try:
        value = values.plain(result, "the result")
        text = values.dumps(value)
    except Exception as error:  # an object's own `__str__` can raise anything, and must not cost the verdict
        row.result = {"not_stored": secrets.mask(storable(str(error)))[:200]}
        return True
    if len(text) > limits.RESULT_CHARS:
        # The short fields are the ones that `{result.id}` and a replay are likely to want.
        short = {name: item for name, item in value.items() if len(str(item)) < 1000} if isinstance(value, dict) else {}
        value = dict([*short.items()][:200], not_stored=f"the whole result has {len(text):,} characters")
    row.result = secrets.mask_value(value, known)
    return bool(row.result == value)


def observe(ctx: Context, row: ActionRow, *, patiently: bool = True, began: float | None = None) -> list[Finding]:
    """Run the action's checks against its baseline: through their `within`, counted from `began`, or once."""
    checks = [Check.stored(spec) for spec in row.checks]
    place = permissions.place_of_action(ctx, row.terms, row.pins)
    baseline = counters.baseline_now(ctx.store, row) or [None] * len(checks)
    result: Any = references.NO_RESULT if row.result is None else row.result
    if patiently:
        return runner.run_all(checks, place, baseline=baseline, result=result, began=began)
    return [runner.run(check, place, before=one, result=result) for check, one in zip(checks, baseline, strict=True)]


def _await_a_change(ctx: Context, row: ActionRow, findings: list[Finding], began: float | None) -> list[Finding]:
    """Checks that held all along hold at once, but the change that is wanted has their `within` to show."""
    left = max((found.check.within for found in findings), default=0) - (0 if began is None else monotonic() - began)
    for _ in polls(left, first=0.02, longest=0.5):
        evidence = [found.evidence for found in findings]
        if (
            not verdict.all_held(evidence)
            or verdict.moved_places(row.baseline or (), evidence)
            or not any(found.check.within for found in findings)
        ):
            break
        findings = observe(ctx, row, patiently=False)
    return findings


def attempt_of(
    ctx: Context, row: ActionRow, evidence: Sequence[Stored], ending: str | None, *, may_land: bool = False
) -> Attempt:
    """What is known of the action's last attempt. Call it after `evidence` was read, so that no overlap is missed."""
    attempt = Attempt(
        row.checks,
        counters.baseline_now(ctx.store, row),
        ending,
        row.terms.at_most_once,
        row.terms.must_change,
        may_land,
        None if row.status == "running" else (row.status, row.reason),
        row.terms.traceless or (row.status, row.reason) == ("refuted", "unchanged"),
        is_of_format_1=overlaps.is_of_format_1(row),
    )
    if derived := row.terms.derived:
        attempt = attempt._replace(proven=trust.still_proven(ctx, row, derived), keyed=derived["keyed"])
    if not verdict.depends_on_others(attempt, evidence):
        return attempt
    return attempt._replace(others=overlaps.since_baseline(ctx.store, row))


def look(
    ctx: Context, row: ActionRow, *, patiently: bool = True, interrupted: bool = False, began: float | None = None
) -> Look:
    """Run the checks and judge the attempt by them. If it was `interrupted`, that its tool returned is old news."""
    if patiently and row.terms.derived:
        return _look_for_a_while(ctx, row, interrupted)
    # Asked first: a reading that began in time proves nothing when it ends late.
    may_land = flight.seconds_left(row) > 0
    findings = observe(ctx, row, patiently=patiently, began=began)
    if patiently and row.terms.must_change:
        findings = _await_a_change(ctx, row, findings, began)
    evidence = [found.evidence for found in findings]
    attempt = attempt_of(ctx, row, evidence, row.ending, may_land=may_land)
    if interrupted and row.ending == "returned":
        attempt = attempt._replace(earlier=("running", None)) if row.terms.derived else attempt._replace(ending=None)
    if row.terms.repeatable and not row.terms.at_most_once and not verdict.all_held(evidence):
        attempt = attempt._replace(others=())  # a repeat is harmless, so it matters only that the checks fail
    return Look(verdict.judge(attempt, evidence), findings, attempt)


def _look_for_a_while(ctx: Context, row: ActionRow, interrupted: bool) -> Look:
    """Nobody gave a derived check a `within`. So a tool's word that it worked buys a moment for a read that lags."""
    for _ in polls(min(_LAG_SECONDS, row.terms.in_flight), first=0.05, longest=0.25):
        last = look(ctx, row, patiently=False, interrupted=interrupted)
        if last.verdict.status != "refuted" or row.ending != "returned":
            break
    return last
