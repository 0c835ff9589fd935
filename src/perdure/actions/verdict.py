"""What a reading proves. Every verdict, every repeat and every undo is decided here, with no reads and no writes.

`verified` needs proof that the effect is there. Another attempt, or an undo, needs proof of what the last attempt did.
With no proof the answer is `unknown`. So:

- A check that could not be read proves nothing, at the baseline or after. (`checks` says when a reading is conclusive.)
- While an attempt that was cut off may still land, a check that fails proves nothing.
- A change is an action's own only if no other action explains it, and a world that reads as before proves nothing if
  another action may have put it back.
- A derived check can show that an effect is there. Only a proven one can show that it is not.
- In a store that may be behind the world, checks that already hold may be the work of a key that it has forgotten.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from perdure.checks import digests, matchers
from perdure.checks.runner import Stored
from perdure.records import ActionStatus

Spec = dict[str, Any]
Baseline = Sequence[Stored | None]  # None for a check that only the result can locate

# These pass or fail by a part or a sum of what they read, so the rest of it may well be other writers'.
_SUMS = ("count", "changes_by", "at_least", "at_most")
_PARTIAL = ("contains", "matches", *_SUMS)
_POSITION = r"(?:^|[.\[])(?:-?\d+|\*|(?=\]))(?:$|[.\[\]])"  # in a path: a place in a list, or all of them


class Verdict(NamedTuple):
    status: ActionStatus
    reason: str | None = None
    changed: bool = False
    free: bool = False  # it is certain that the attempt left no effect
    may_land: bool = False  # so it is `unknown` for now, and will be looked at again


class Other(NamedTuple):
    """Another action's attempt on what one check reads, since its baseline. With no fields, it could be any."""

    spec: Spec = {}
    before: Stored | None = None
    after: Stored | None = None  # None until it has a verdict
    reads_the_same: bool = False  # so that its digests can be compared with the check's


class Attempt(NamedTuple):
    """All that is known of an attempt, but for what its checks read now."""

    checks: Sequence[Spec]
    baseline: Baseline
    ending: str | None  # returned, failed, cut_off or declined; None if its owner died
    at_most_once: bool = False
    must_change: bool = False
    may_land: bool = False  # when the checks began to read
    earlier: tuple[str, str | None] | None = None  # for a later look, the verdict that it has
    traceless: bool = False  # it was once seen to have changed nothing
    others: Sequence[Sequence[Other]] = ()  # for each check; may be left out unless `depends_on_others`
    proven: Sequence[bool] | None = None  # for each check, if they are derived
    keyed: bool = False  # they are, and the key is the operator's: `unchecked` would close it for good
    is_of_format_1: bool = False  # whose baseline may be another reading of the same thing, such as 3.1 for `3.10`

    def others_of(self, place: int) -> Sequence[Other]:
        return self.others[place] if self.others else ()


def all_held(evidence: Baseline) -> bool:
    return all(one is not None and one["outcome"] == "held" for one in evidence)


def _failed(one: Stored | None) -> bool:
    return one is not None and one["outcome"] == "failed"


def _readable(evidence: Baseline) -> bool:
    return all(one is not None and one["digest"] is not None for one in evidence)


def _reads_alike(before: Stored, after: Stored) -> bool:
    if "number" in before and "number" in after:  # a counter, whose baseline moves with other actions' changes
        return matchers.moved_by(Decimal(before["number"]), Decimal(after["number"]), Decimal(0))
    return (before["digest"], before.get("raw")) == (after["digest"], after.get("raw"))


def moved_places(baseline: Baseline, evidence: Sequence[Stored]) -> list[int]:
    """The places of the checks that could be read both times, and read differently."""
    pairs = enumerate(zip(baseline, evidence, strict=True))
    return [
        place
        for place, (before, after) in pairs
        if before and _readable([before, after]) and not _reads_alike(before, after)
    ]


def left_no_trace(baseline: Baseline, evidence: Sequence[Stored]) -> bool:
    """Whether the checks could all be read, read as at the baseline, and do not show the effect."""
    failing = not all_held(baseline) and not all_held(evidence)
    return _readable(baseline) and _readable(evidence) and failing and not moved_places(baseline, evidence)


def _is_prompt(attempt: Attempt) -> bool:
    """The tool has just returned, so checks that hold need not show who made them hold."""
    return attempt.ending == "returned" and attempt.earlier is None


def depends_on_others(attempt: Attempt, evidence: Sequence[Stored]) -> bool:
    """False in the usual case, which then costs no search for other actions."""
    if attempt.proven is not None:
        return True
    if attempt.may_land and not attempt.traceless and left_no_trace(attempt.baseline, evidence):
        return False  # it is in flight, whatever they did
    measures = attempt.must_change or any("changes_by" in spec for spec in attempt.checks)
    return measures or not (_is_prompt(attempt) and all_held(evidence))


def judge(attempt: Attempt, evidence: Sequence[Stored]) -> Verdict:
    if attempt.ending == "declined":
        return Verdict("refuted", "unchanged", free=True)
    if attempt.proven is not None:
        return _judge_derived(attempt, attempt.proven, evidence)
    if any("pin" in one for one in evidence):
        return Verdict("refuted", "criterion_changed", bool(moved_places(attempt.baseline, evidence)))
    decided = _all_hold(attempt, evidence) if all_held(evidence) else _some_do_not_hold(attempt, evidence)
    # With no checks, or only a lost result to go by, waiting would show nothing.
    if attempt.may_land and decided.status != "verified" and any(attempt.baseline):
        says_more = decided.reason == "unreadable" or all_held(attempt.baseline)
        return Verdict(
            "unknown",
            decided.reason if says_more and decided.status == "unknown" else "in_flight",
            decided.changed,
            may_land=True,
        )
    return decided


def _judge_derived(attempt: Attempt, proven: Sequence[bool], evidence: Sequence[Stored]) -> Verdict:
    """Any one of the reads can show the effect. `checks/effects.py` says what each sight is."""
    sights = [one.get("sight") for one in evidence]
    showing = [place for place in range(len(evidence)) if _shows_its_effect(attempt, place, evidence)]
    # One read of two records, as of both ends of a transfer, shows two parts of the effect. Neither speaks for both.
    reads = [spec.get("tool") for spec in attempt.checks]
    lacking = {reads[place] for place, sight in enumerate(sights) if proven[place] and sight in ("none", "elsewhere")}
    unseen = set(lacking)
    if attempt.ending != "returned":  # it may have stopped half way, so an end that does not tell counts against it
        ends = (place for place, sight in enumerate(sights) if proven[place] and sight != "held")
        unseen |= {reads[place] for place in ends if attempt.baseline[place] and place not in showing}
    if any(proven[place] and reads[place] in unseen for place in showing):
        return Verdict("unknown", "in_flight" if attempt.may_land else "cannot_tell", True, may_land=attempt.may_land)
    if showing:
        was_cut_off = attempt.ending in (None, "cut_off") and not attempt.traceless
        return Verdict("verified", "recovered" if was_cut_off else _how_found(attempt), changed=True)
    if attempt.may_land and any(attempt.baseline):
        return Verdict("unknown", "in_flight", may_land=True)
    has_ended, has_others = attempt.ending in ("returned", "failed"), any(attempt.others)
    may_be_its_own = any(sight in ("own", "usual", "some") for sight in sights)
    trusted = {sight for sight, is_proven in zip(sights, proven, strict=True) if is_proven}
    is_half_read = any(
        proven[place] and reads[place] in lacking and sight in (None, "mute") for place, sight in enumerate(sights)
    )
    if not (may_be_its_own or is_half_read):
        if attempt.traceless and trusted & {"none", "elsewhere"}:
            return Verdict("refuted", "unchanged")
        if "none" in trusted and not has_others and not {"other", "elsewhere"} & {*sights}:
            return Verdict("refuted", "unchanged")
        if trusted & {"none", "elsewhere"} and has_ended and not has_others:
            return Verdict("refuted", "diverged", changed=True)
        if "held" in trusted and _is_prompt(attempt):
            return Verdict("verified", "already_held")
    pairs = zip(attempt.baseline, sights, proven, strict=True)
    may_tell_later = any(is_proven and _readable([before]) and not sight for before, sight, is_proven in pairs)
    if attempt.ending == "returned" and not may_tell_later and not attempt.traceless:
        return Verdict("unchecked", "unseen" if evidence else None)
    if attempt.ending == "failed" and not (attempt.keyed or may_be_its_own or attempt.traceless):
        return Verdict("unchecked", "error")
    is_unreadable = may_tell_later or (bool(sights) and not any(sights))
    return Verdict("unknown", "unreadable" if is_unreadable else "overlap" if has_others else "cannot_tell")


def _shows_its_effect(attempt: Attempt, place: int, evidence: Sequence[Stored]) -> bool:
    sight, others = evidence[place].get("sight"), attempt.others_of(place)
    if attempt.baseline[place] is None and any(one.get("sight") == "again" for one in evidence):
        return False  # the result may name the row that was there before
    if sight == "own":
        asked = attempt.checks[place]["shows"]["asked"]
        gained = [asked[one]["value"] for one in evidence[place]["gained"]]
        return not any(_was_also_asked(gained, other.spec) for other in others)
    return not others and ((sight == "usual" and not attempt.traceless) or (sight == "some" and _is_prompt(attempt)))


def _was_also_asked(gained: Sequence[Any], theirs: Spec) -> bool:
    if "shows" not in theirs:
        return True
    return all(any(matchers.same(one, asked["value"]) for asked in theirs["shows"]["asked"]) for one in gained)


def _some_do_not_hold(attempt: Attempt, evidence: Sequence[Stored]) -> Verdict:
    moved = moved_places(_set_aside(attempt), evidence)
    if all(one["outcome"] != "failed" for one in evidence):
        return Verdict("unknown", "unreadable")
    if attempt.at_most_once:
        return Verdict("unknown", "cannot_tell", bool(moved))
    stays_refuted = attempt.traceless or (moved and attempt.earlier == ("refuted", "diverged"))
    if not stays_refuted and _is_obscured(attempt, evidence, moved):
        return Verdict("unknown", "overlap")
    if moved:
        return Verdict("refuted", "diverged", changed=True)
    complete = _readable([*attempt.baseline, *evidence])
    return Verdict("refuted", "unchanged" if complete else "incomplete")


def _all_hold(attempt: Attempt, evidence: Sequence[Stored]) -> Verdict:
    baseline = attempt.baseline
    if not evidence:
        return Verdict("unchecked") if attempt.ending == "returned" else Verdict("unknown", "cannot_tell")
    if any("changes_by" in spec and attempt.others_of(place) for place, spec in enumerate(attempt.checks)):
        return Verdict("unknown", "overlap")
    gained = [place for place, before in enumerate(baseline) if before is None or _failed(before)]
    if _is_prompt(attempt) and not attempt.must_change:
        return Verdict("verified", "already_held" if all_held(baseline) else None, changed=bool(gained))
    moved = moved_places(baseline, evidence) if attempt.must_change and attempt.ending == "returned" else []
    if any(_could_meet(other.spec, attempt.checks[place]) for place in gained for other in attempt.others_of(place)):
        return Verdict("unknown", "overlap")
    if attempt.must_change and attempt.is_of_format_1:
        return Verdict("unknown", "cannot_tell")
    if gained or any(not attempt.others_of(place) for place in moved):
        return Verdict("verified", _how_found(attempt), changed=True)
    if moved:
        return Verdict("unknown", "overlap")
    if not all_held(baseline):
        return Verdict("unknown", "unreadable")
    if not _is_prompt(attempt) or attempt.at_most_once:
        return Verdict("unknown", "cannot_tell")
    return Verdict("unknown", "overlap") if any(attempt.others) else Verdict("refuted", "unchanged")


def _how_found(attempt: Attempt) -> str | None:
    if attempt.ending is None and attempt.earlier in (None, ("unknown", "in_flight")):
        return "recovered"
    return "late" if attempt.earlier else None


def _could_meet(theirs: Spec, ours: Spec) -> bool:
    """Whether doing what one check expects could make another hold. Only two that name different values cannot."""
    if "sha256" in theirs and "sha256" in ours:
        return bool(theirs["sha256"] == ours["sha256"])
    if _want_other_states(theirs, ours):
        return False
    first, second = (spec.get("equals", spec.get("contains")) for spec in (theirs, ours))
    if first is None or second is None or any(theirs.get(name) != ours.get(name) for name in ("at", "where")):
        return True
    if "equals" in theirs and "equals" in ours:
        return matchers.same(first, second)
    if isinstance(first, dict) and isinstance(second, dict):  # each may name a part of the same table
        return all(matchers.same(first[name], second[name]) for name in first.keys() & second.keys())
    if any(isinstance(one, dict | list) or digests.is_digest(one) for one in (first, second)):
        return True
    return matchers.same(first, second) or matchers.contains(first, second) or matchers.contains(second, first)


def _want_other_states(theirs: Spec, ours: Spec) -> bool:
    """Whether each expects a row to be there, with a value that the other's cannot have."""
    if any(spec.get("exists") is False or spec.get("count") == 0 or "at_most" in spec for spec in (theirs, ours)):
        return False
    first, second = theirs.get("where", {}), ours.get("where", {})
    differ = any(not matchers.same(first[name], second[name]) for name in first.keys() & second.keys())
    return differ and theirs.get("at") == ours.get("at")


def _is_obscured(attempt: Attempt, evidence: Sequence[Stored], moved: Sequence[int]) -> bool:
    """Whether another action may be why the checks fail: it changed what they read, or may have put it back."""
    return any(
        place in moved or not _readable([attempt.baseline[place]]) or _may_have_put_back(other, spec, evidence[place])
        for place, spec in enumerate(attempt.checks)
        for other in attempt.others_of(place)
    )


def _may_have_put_back(other: Other, ours: Spec, now: Stored) -> bool:
    """False only if it found what is read now, was not content with that, and is not known to have left anything else.

    Changes to a sum can cancel out in any order, so there nothing clears it.
    """
    if not other.reads_the_same or any(name in spec for spec in (other.spec, ours) for name in _SUMS):
        return True
    readings = [other.before, *filter(None, [other.after])]
    return not all(one and _failed(one) and one["digest"] == now["digest"] for one in readings)


def _set_aside(attempt: Attempt) -> Baseline:
    """The baseline of an attempt that left no trace, moved on by each other action that began where the last ended."""
    if not (attempt.traceless and attempt.others):
        return attempt.baseline
    baseline = list(attempt.baseline)
    for place, spec in enumerate(attempt.checks):
        for other in attempt.others_of(place) if "changes_by" not in spec else ():
            ours, before, after = baseline[place], other.before, other.after
            if ours and before and after and other.reads_the_same and ours["digest"] == before["digest"]:
                baseline[place] = ours | {"digest": ours["digest"] and after["digest"]}
    return baseline


def may_repeat(attempt: Attempt, evidence: Sequence[Stored]) -> bool:
    """Whether a later look proves that the effect is not there, so that another attempt cannot double it."""
    if judge(attempt, evidence)[:2] != ("refuted", "unchanged"):
        return False
    return attempt.proven is not None or left_no_trace(_set_aside(attempt), evidence)


def may_undo(attempt: Attempt, evidence: Sequence[Stored]) -> bool:
    """Whether a refuted attempt is known to have done something, which an undo may take back unasked."""
    if attempt.ending == "declined" or attempt.traceless or attempt.is_of_format_1 or any(attempt.others):
        return False
    if any("pin" in one for one in evidence):
        return True
    moved = moved_places(attempt.baseline, evidence)
    if attempt.ending == "returned":  # where the checks cannot see, the tool's word that it did something stands
        return bool(moved) or not _readable(attempt.baseline)
    return any(_is_its_own(attempt.checks[place], evidence[place]) for place in moved)


def _is_its_own(spec: Spec, now: Stored) -> bool:
    """Whether a check reads only what its action is about, so that writers of other rows cannot change the reading."""
    if "where" in spec:
        return "malformed" not in now  # as a shared file is while another writer is half way
    return not any(name in spec for name in _PARTIAL) and not re.search(_POSITION, spec.get("at", ""))


def without_attempt(checks: Sequence[Spec], evidence: Sequence[Stored]) -> Verdict:
    """The verdict of a watch, or of an `ensure` that has nothing to do."""
    decided = judge(Attempt(checks, evidence, "returned"), evidence)
    reason = "unchanged" if decided.reason == "incomplete" else decided.reason
    return decided._replace(reason=reason, free=decided.status != "verified")


def may_have_run(baseline: Baseline) -> bool:
    """In a store that may be behind: whether the checks leave it open that a forgotten attempt has had its effect."""
    known = [one for one in baseline if one]
    return bool(known) and all(one["outcome"] != "failed" for one in known)
