"""Whether a reading is what a check expects, given all its matchers."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

from perdure.checks import answers, descriptions, matchers
from perdure.checks.base import Check
from perdure.checks.paths import Matches
from perdure.checks.reading import NotUnderstood, Reading, Unreadable, too_large, value_digest
from perdure.system import values
from perdure.system.text import NOT_TEXT, garbled_word

_ZERO = Decimal(0)
# Only a plain count: the 0 of `min(stock)` or of `count(*) = 0` does not say that there is no row.
_COUNT = r"(?is)\s*select\s+count\s*\(\s*[*1]\s*\)\s*(?:as\s+\w+\s+)?from\b.*"


def amount_of(check: Check, reading: Reading, before: dict[str, Any] | None) -> Decimal | None:
    """What is not there yet counts from zero. A number that was there and is now gone is not zero."""
    if "where" in check.spec:
        return Decimal(len(reading.value or ()))
    if not reading.absent and (reading.value is not None or reading.flawed):
        return matchers.number(_sole(reading))
    is_a_sum_of_nothing = check.kind == "sql" and not reading.absent
    # An undo is measured against the reading that it must bring back, which may well be an absence.
    earlier = check.spec.get("reads_as", before)
    if (
        earlier
        and matchers.number(earlier.get("number"))
        and earlier["digest"] != reading.digest()
        and not is_a_sum_of_nothing
    ):
        if "reads_as" in check.spec:
            return None
        raise Unreadable(f"a number was there, and now there is {reading.shown or 'none'}")
    return _ZERO


def finds_something(check: Check) -> bool:
    """Whether more rows or pages could not turn a check that holds into one that fails."""
    return (
        set(check.matchers) <= {"contains", "matches", "exists"}
        and check.spec.get("exists", True)
        and "reads_as" not in check.spec
    )


def _sole(reading: Reading) -> Any:
    """The value for matchers. Where a pattern found one thing, that thing."""
    value = reading.value if reading.parsed is None else reading.parsed
    return value[0] if isinstance(value, Matches) and len(value) == 1 else value


def _is_a_search(check: Check) -> bool:
    """A plain address may be checked only to see that it answers, and so may a command."""
    if check.kind == "http":
        return "?" in check.target or "json" in check.spec
    return check.kind in ("custom", "mcp", "tools") or (check.kind == "command" and "at" in check.spec)


def _is_nothing(check: Check, reading: Reading) -> bool:
    """A service that is asked for a thing and answers `null`, or with an empty list, has not got it."""
    if check.kind == "file":
        return False
    value, has_path = reading.value, "at" in check.spec
    if has_path and value is None:
        return True
    if set(check.matchers) - {"exists"}:
        return False
    if check.kind == "sql":
        return value == 0 and re.fullmatch(_COUNT, check.spec["query"]) is not None
    if not _is_a_search(check):
        return False
    if has_path:
        return isinstance(value, list | dict) and answers.lists_nothing(value)
    if (check.kind == "http" and value == "null") or answers.lists_nothing(value):
        return True
    if check.spec.get("exists") is False:  # a blank is no sign of the thing, nor that it is gone: a file may be empty
        return False
    if check.kind in ("mcp", "tools"):  # a reply is often text
        return values.as_text(value).strip().lower() in ("", "{}", "null", "none", "false")
    return value in (({}, "") if check.kind == "custom" else ("{}",))


def holds_when_absent(check: Check, reading: Reading) -> bool:
    counts_rows = "where" in check.spec or "count" in check.spec
    if counts_rows and check.matchers and set(check.matchers) <= {"count", "at_least", "at_most", "changes_by"}:
        return matches(check, Reading(value=[]))[0]
    if check.matchers == ["equals"] and (reading.value is not None or reading.shown is None):
        return matchers.same(reading.value, check.spec["equals"])  # a closed port is false, and no rows are []
    return check.spec.get("exists") is False or check.matchers == ["changes_by"]


def _contains(reading: Reading, wanted: Any) -> bool:
    is_text = isinstance(reading.value, str) and not isinstance(wanted, dict | list)
    seen = reading.value if is_text or reading.parsed is None else reading.parsed
    if (
        isinstance(seen, list)
        and seen
        and all(isinstance(row, dict) for row in seen)
        and answers.as_json(wanted) is None
        and not isinstance(wanted, dict)
    ):
        raise NotUnderstood("`contains` has a plain value, and the list holds tables; use `where`, or `at` with [*]")
    if matchers.contains(seen, answers.as_json(wanted) or wanted if isinstance(seen, list) else wanted):
        return True
    table = (answers.as_json(seen) or seen) if isinstance(wanted, dict) else None
    for name, inner in table.items() if isinstance(table, dict) and not wanted.keys() <= table.keys() else ():
        if isinstance(inner, list | dict) and matchers.contains(inner, wanted):
            raise Unreadable(f"what `contains` names is one step further in; add `{name:.80}` to `at`")
    return False


def require_ungarbled(check: Check, reading: Reading) -> None:
    named = [check.spec.get(name) for name in ("equals", "contains", "matches", "at", "where")]
    if word := garbled_word(json.dumps(named, ensure_ascii=False), reading.value):
        raise Unreadable(f"it is {NOT_TEXT}: it has `{word:.40}` in another encoding")


def matches(check: Check, reading: Reading) -> tuple[bool, int]:
    """Whether the matchers but `changes_by` hold for a target that is there, and where in its text to look."""
    names = check.matchers
    held, focus, value = bool(names) or not _is_nothing(check, reading), 0, reading.value
    for name in names:
        wanted = check.spec[name]
        if name == "exists":
            held &= wanted != _is_nothing(check, reading)
        elif name == "sha256":
            held &= wanted == (reading.sha256 or value_digest(value))
        elif reading.is_foreign:
            raise Unreadable(f"it is {NOT_TEXT}")
        elif reading.binary:
            held = False
        elif reading.oversize:
            raise Unreadable(too_large("the file"))
        elif name == "count":
            held &= len(value) == wanted
        elif name == "equals" and reading.parsed is not None and not reading.sha256:
            held &= matchers.same(
                value if isinstance(wanted, dict) and isinstance(value, dict) else reading.parsed, wanted
            ) or matchers.same(_sole(reading), wanted)
        elif name == "equals":
            # Text that was read from bytes has lost its final newline already, and must not lose a second.
            held &= matchers.same(value + "\n" if reading.sha256 else value, wanted)
            focus = descriptions.first_difference(value, wanted)
        elif name == "contains":
            held &= _contains(reading, wanted)
            focus = value.find(wanted) if isinstance(value, str) and isinstance(wanted, str) else 0
        elif name == "matches":
            found = None if value is None else matchers.search(value, wanted, check.timeout)
            held, focus = held and found is not None, found or 0
        elif name in ("at_least", "at_most"):
            amount = matchers.number(len(value) if "where" in check.spec else _sole(reading))
            bound = matchers.number(wanted)
            held &= (
                amount is not None
                and bound is not None
                and (amount >= bound if name == "at_least" else amount <= bound)
            )
    return held, focus
