"""Running checks: read the world, judge the reading, and keep the evidence."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from decimal import Decimal
from operator import itemgetter
from time import monotonic
from typing import TYPE_CHECKING, Any

from perdure import system
from perdure.checks import answers, descriptions, expectations, matchers, permissions, pins, references, selection
from perdure.checks.base import KINDS, Check
from perdure.checks.reading import (
    NotUnderstood,
    Opened,
    Place,
    Reading,
    Unreadable,
    as_data,
    of_bytes,
    of_value,
)
from perdure.records import Evidence
from perdure.structs import Struct, from_fields, replace
from perdure.system import clock, secrets, threads, tracing, values
from perdure.system.locks import polls
from perdure.system.text import error_text

if TYPE_CHECKING:
    from perdure.checks.effects import Effect
    from perdure.checks.habits import Shows

_ZERO = Decimal(0)
_PUBLIC = ("check", "outcome", "expected", "seen", "digest")
_public_of = itemgetter(*_PUBLIC)
Stored = dict[str, Any]  # evidence as the store keeps it


class Finding(Struct, kw_only=False):
    """One run of a check. `check` has `{result.…}` filled in; `value` is what a fact would keep."""

    check: Check
    evidence: Stored
    value: Any = None
    file: tuple[Opened, str] | None = None  # with the hash of its bytes, if they are all that the finding rests on
    seen: Any = None  # all that was read, unmasked
    effect: Effect | None = None  # of a derived check

    @property
    def held(self) -> bool:
        return bool(self.evidence["outcome"] == "held")

    @property
    def readable(self) -> bool:
        """Whether it read a value, or that there is none."""
        return self.evidence["digest"] is not None and "malformed" not in self.evidence


def public(stored: Stored) -> Evidence:
    fields = dict(zip(_PUBLIC, _public_of(stored), strict=True), at=clock.moment(stored["at"]))
    return from_fields(Evidence, fields)


def read(check: Check, place: Place) -> Reading:
    return check.read(place) if check.kind in KINDS else _read_with_plugin(check, place)


def _outcome(found: Finding) -> tracing.Attributes:
    outcome = found.evidence["outcome"]
    return {"perdure.status": outcome, "error.type": outcome if outcome == "unreadable" else None}


@tracing.traced("check", lambda check: {"perdure.check.kind": check.kind}, _outcome)
def run(
    check: Check,
    place: Place,
    *,
    before: Stored | None = None,
    result: Any = references.NO_RESULT,
    reader: Callable[[Check, Place], Reading] = read,
    for_action: bool = False,
) -> Finding:
    """Run a check once. Never raises: whatever goes wrong is `unreadable`. `before` is its baseline, if it has one.

    An action has no use for the `value` of a check that names no fact.
    """
    known = [os.environ[name] for name in check.spec.get("hides", ()) if os.environ.get(name)]
    try:
        if is_located := check.needs_result:
            check = check.locate(result, place)
        if "confined" in check.spec:
            place = permissions.narrow(permissions.refreshed(check, place), place)
        # A file that is found in the workspace shows that the workspace is here, and saves asking.
        is_inside = check.kind == "file" and not place.pins and not system.is_absolute(check.target)
        if not is_inside:
            _require_workspace(check, place)
        broken = place.pins and pins.broken(check, place)
        if not broken:
            ready = check.with_env(lambda reference: references.read_env(reference, known))
            reading = whole = reader(ready, place)
            if check.shows is not None:
                again = None if before or is_located else lambda: reader(ready, place)
                return _judge_derived(check, check.shows, reading, before, again)
            if reading.is_western and not reading.flawed:
                expectations.require_ungarbled(ready, reading)
            if is_inside and reading.absent:
                _require_workspace(check, place)
            if check.reads_a_document:
                reading = selection.narrow(ready, reading)
            elif not check.reads_only_files:
                reading = answers.screened(ready, reading)
            broken = place.pins and pins.broken(check, place)  # the command may have edited them meanwhile
        if broken:
            return _pin_failure(check, broken)
        found = _judge(check, ready, reading, before, known)
        found.seen = reading.value
        if not for_action or "fact" in check.spec:
            found.value = descriptions.keepable(check, reading.value, known)
            found.file = (whole.opened, whole.sha256) if whole.opened and whole.sha256 and not known else None
        return found
    except TimeoutError:
        why = f"no answer in {check.timeout:g} seconds"
    except NotUnderstood as error:
        return Finding(
            check, _evidence(check, "unreadable", descriptions.excerpt(str(error), known)) | {"misfit": True}
        )
    except Unreadable as error:
        why = str(error)
    except Exception as error:
        why = error.strerror if isinstance(error, OSError) and error.strerror else error_text(error)
    return not_run(check, descriptions.excerpt(why, known))


def _require_workspace(check: Check, place: Place) -> None:
    if check.needs_workspace and not os.path.isdir(place.workspace.parent):
        raise Unreadable("its workspace is not on this host")  # which is no proof that a file in it is gone
    if check.needs_workspace and place.in_worktree and not os.path.isdir(place.workspace):
        raise Unreadable("its worktree was removed, or lacks its workspace")


def _read_with_plugin(check: Check, place: Place) -> Reading:
    """Code that is not perdure's may hang, or give what no matcher and no store could take."""
    from copy import deepcopy  # at the top, every hook would wait for it

    own = deepcopy(check)  # an option that `read` pops or sets must not change what is expected
    given = threads.within(check.timeout, lambda: own.read(place))
    if not isinstance(given, Reading):
        raise Unreadable(f"the `read` of the plugin `{check.kind}` returned {type(given).__name__}, not a Reading")
    if given.absent:
        return replace(given, value=values.plain(given.value, "the value"))
    if isinstance(given.value, bytes):
        return replace(of_bytes(given.value), shown=given.shown)
    plain = of_value(as_data(given.value, "the value"))
    return replace(given, value=plain.value, absent=plain.absent, state=given.state or plain.state, opened=None)


def _pin_failure(check: Check, what_broke: str) -> Finding:
    return Finding(check, _evidence(check, "failed", descriptions.excerpt(what_broke)) | {"pin": True})


def broken_pin(check: Check, place: Place) -> Finding | None:
    """The check's failure, if one of its pins is known to be broken. Its probe is not run."""
    try:
        broken = pins.broken(check, place)
    except (Unreadable, OSError):
        return None
    return _pin_failure(check, broken) if broken else None


def not_run(check: Check, why: str) -> Finding:
    return Finding(check, _evidence(check, "unreadable", why))


def run_all(
    checks: Sequence[Check],
    place: Place,
    *,
    baseline: Sequence[Stored | None] | None = None,
    result: Any = references.NO_RESULT,
    began: float | None = None,
) -> list[Finding]:
    """Run checks, each until it holds or its `within` has passed: from now, or since the monotonic time `began`."""

    def run_one(index: int) -> Finding:
        before = baseline[index] if baseline else None
        return run(checks[index], place, before=before, result=result, for_action=bool(baseline))

    started, waited = (monotonic(), 0.0) if began is None else (began, monotonic() - began)
    findings = [run_one(index) for index in range(len(checks))]
    waiting = [index for index, found in enumerate(findings) if _may_yet_hold(found, waited, result)]
    if not waiting:
        return findings
    pauses = polls(max(checks[index].within for index in waiting) - waited, first=0.02, longest=0.5)
    next(pauses)
    while waiting:
        next(pauses, None)
        elapsed, latest = monotonic() - started, waiting
        for index in latest:
            findings[index] = run_one(index)
        waiting = [index for index in latest if _may_yet_hold(findings[index], elapsed, result)]
    # After a wait, what was read before it is stale, and a verdict is about one moment.
    return [run_one(index) if index not in latest else found for index, found in enumerate(findings)]


def _may_yet_hold(found: Finding, elapsed: float, result: Any) -> bool:
    if found.held or "pin" in found.evidence or elapsed >= found.check.within:
        return False
    return not (result is references.NO_RESULT and found.check.needs_result)


def _evidence(check: Check, outcome: str, seen: str, digest: str | None = None, focus: int = 0) -> Stored:
    return {
        "check": descriptions.excerpt(str(check)),
        "outcome": outcome,
        "expected": descriptions.expected(check, focus),
        "seen": seen,
        "digest": digest,
        "at": clock.now(),
    }


def _judge_derived(
    check: Check, shows: Shows, reading: Reading, before: Stored | None, again: Callable[[], Reading] | None
) -> Finding:
    from perdure.checks import effects  # at the top, every hook would wait for it

    effect = effects.of(shows, reading, before, again)
    view = (reading.shown or "no such row") if effect.view is None else secrets.mask_value(effect.view)
    evidence = _evidence(check, "held" if effect.held else "failed", descriptions.excerpt(effect.said or view))
    evidence |= {"digest": effect.digest, **effect.kept}
    value = None if again and "asked" in shows else descriptions.keepable(check, effect.view, ())
    return Finding(check, evidence, value, seen=effect.view, effect=effect)


def _judge(check: Check, ready: Check, reading: Reading, before: Stored | None, known: list[str]) -> Finding:
    spec, digest = ready.spec, reading.digest()
    if reading.malformed and before and "malformed" in before:
        raise Unreadable(f"{reading.shown}, before and after")  # as likely a dialect that perdure does not know
    amount = expectations.amount_of(check, reading, before) if "changes_by" in spec else None
    start = amount if before is None else matchers.number(before.get("number"))
    focus = 0
    raw = reading.sha256 if "sha256" in spec else None  # the digest is of the text, whatever its line ends
    if (earlier := spec.get("reads_as")) is not None:
        if amount is not None and "number" in earlier:
            held = matchers.moved_by(Decimal(earlier["number"]), amount, _ZERO)
        else:
            held = (digest, raw) == (earlier["digest"], earlier.get("raw"))
    elif reading.flawed:
        held = False
    else:
        held, focus = (
            (expectations.holds_when_absent(ready, reading), 0)
            if reading.absent
            else expectations.matches(ready, reading)
        )
        if "changes_by" in spec:
            if start is None and amount is not None:
                raise Unreadable("no number was read before the attempt to measure the change from")
            wanted = matchers.number(spec["changes_by"]) or _ZERO
            held = held and start is not None and amount is not None and matchers.moved_by(start, amount, wanted)
    if reading.partial and not (held and expectations.finds_something(check)):
        raise Unreadable(f"only a part was read: {reading.partial}")
    evidence = _evidence(
        check, "held" if held else "failed", descriptions.seen(check, reading, known, focus), digest, focus
    )
    if reading.malformed:
        evidence["malformed"] = True
    if raw:
        evidence["raw"] = raw
    if amount is not None:
        evidence["number"] = str(amount)
        if before is not None and start is not None and "reads_as" not in spec:
            evidence["expected"] += f" from {start}"
    return Finding(check, evidence)
