"""The rules that turn evidence into a verdict. No reads, no writes."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from perdure.checks import matchers
from perdure.checks.runner import Stored
from perdure.records import ActionStatus

Baseline = Sequence[Stored | None]  # None for a check that only the result can locate


class Verdict(NamedTuple):
    status: ActionStatus
    reason: str | None = None
    changed: bool = False
    free: bool = False  # it is certain that the attempt left no effect


def all_held(evidence: Baseline) -> bool:
    return all(one is not None and one["outcome"] == "held" for one in evidence)


def _readable(evidence: Baseline) -> bool:
    return all(one is not None and one["digest"] is not None for one in evidence)


def _reads_alike(before: Stored, after: Stored) -> bool:
    if "number" in before and "number" in after:  # a counter, whose baseline moves with other actions' changes
        return matchers.moved_by(Decimal(before["number"]), Decimal(after["number"]), Decimal(0))
    return (before["digest"], before.get("raw")) == (after["digest"], after.get("raw"))


def moved(baseline: Baseline, evidence: Sequence[Stored]) -> bool:
    """Whether any check that could be read both times read differently."""
    return any(
        before and _readable([before, after]) and not _reads_alike(before, after)
        for before, after in zip(baseline, evidence, strict=True)
    )


def judge(
    baseline: Baseline, evidence: Sequence[Stored], *, ending: str | None, at_most_once: bool, must_change: bool
) -> Verdict:
    """The verdict on an attempt. `ending` is how the tool ended, or None if its owner died."""
    outcomes = {one["outcome"] for one in evidence}
    if ending == "declined":
        return Verdict("refuted", "unchanged", free=True)
    if any("pin" in one for one in evidence):
        return Verdict("refuted", "criterion_changed", moved(baseline, evidence))
    if "failed" in outcomes:
        differs = moved(baseline, evidence)
        if at_most_once:
            return Verdict("unknown", "cannot_tell", differs)
        return Verdict("refuted", "diverged" if differs else "unchanged", differs)
    if "unreadable" in outcomes:
        return Verdict("unknown", "unreadable")
    if not all_held(baseline):
        return Verdict("verified", None, changed=True)
    if ending != "returned":
        return Verdict("unknown", "cannot_tell")
    if not evidence:
        return Verdict("unchecked")
    if not must_change:
        return Verdict("verified", "already_held")
    if moved(baseline, evidence):
        return Verdict("verified", None, changed=True)
    return Verdict("unknown", "cannot_tell") if at_most_once else Verdict("refuted", "unchanged")


def landed(baseline: Baseline, evidence: Sequence[Stored]) -> bool:
    """Whether a later look shows that the effect is there after all."""
    known = [before for before in baseline if before is not None]
    return all_held(evidence) and _readable(known) and (len(known) < len(baseline) or moved(baseline, evidence))


def left_no_trace(baseline: Baseline, evidence: Sequence[Stored]) -> bool:
    """Whether a later look shows that the effect is not there, so that another attempt cannot double it."""
    failing = not all_held(baseline) and not all_held(evidence)
    return _readable(baseline) and _readable(evidence) and failing and not moved(baseline, evidence)
