"""How a value that was seen is compared with what a check expects."""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from perdure.checks import digests
from perdure.system import values
from perdure.system.text import comparable, unix_lines

NAMES = ("equals", "contains", "matches", "sha256", "at_least", "at_most", "exists", "changes_by", "count")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?")


class Numeral(str):
    """A number with the text that it was written as. Against text it is text, and against a number a number."""

    amount: Any

    @classmethod
    def of(cls, text: str, amount: Any) -> Numeral:
        made = cls(text)
        made.amount = amount
        return made

    def plain(self) -> Any:
        """A number only if that is written the same, so that `3.10` does not become 3.1."""
        return self.amount if str(self.amount) == self else str(self)


def only_asks_if_it_is_there(spec: dict[str, Any]) -> bool:
    """A check with no matcher does, and `exists=True` spells that out."""
    return all(name == "exists" and spec[name] for name in spec.keys() & NAMES)


def number(value: Any) -> Decimal | None:
    """The number that `value` is or spells. A boolean is none."""
    if type(value) is int:
        return Decimal(value)
    if isinstance(value, Numeral):
        value = value.amount
    if isinstance(value, bool):
        return None
    if isinstance(value, int | float):
        return Decimal(str(value))
    if isinstance(value, str) and len(value) < 1000 and _NUMBER.fullmatch(text := comparable(value).strip()):
        try:
            return Decimal(text)
        except InvalidOperation:
            return None
    return None


def same(left: Any, right: Any) -> bool:
    """Text against text is exact; text against anything else is parsed first; `true` is never `1`."""
    if digests.is_digest(right) or digests.is_digest(left):
        return digests.stands_for(right, left) if digests.is_digest(right) else digests.stands_for(left, right)
    if isinstance(left, str) and isinstance(right, str):
        return comparable(left) == comparable(right)
    if isinstance(right, str):
        left, right = right, left
    if isinstance(right, bool) or right is None:
        return comparable(left).strip().lower() == json.dumps(right) if isinstance(left, str) else left is right
    if isinstance(right, int | float):
        return number(left) == number(right)
    if isinstance(left, str):
        try:
            left = values.plain(json.loads(comparable(left)), "the text")
        except (ValueError, RecursionError):
            return False
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    return False


def contains(seen: Any, wanted: Any) -> bool:
    """A part of text, an item of a list, or a key or some entries of a table, or of one in a list. Text may be JSON."""
    if isinstance(seen, str) and isinstance(wanted, dict):
        with suppress(ValueError, RecursionError):
            seen = values.plain(json.loads(comparable(seen)), "the text")
    if isinstance(seen, list):
        # A query of one column gives rows of one cell each.
        has_entries = isinstance(wanted, dict) and bool(wanted)
        return any(
            contains(item, wanted)
            if has_entries and isinstance(item, dict)
            else same(item, wanted) or same(item, [wanted])
            for item in seen
        )
    if isinstance(seen, dict):
        if isinstance(wanted, dict):
            return all(key in seen and same(seen[key], item) for key, item in wanted.items())
        return values.as_text(wanted) in seen
    if digests.is_digest(wanted):
        return digests.times_in(wanted, unix_lines(values.as_text(seen))) > 0
    return seen is not None and unix_lines(values.as_text(wanted)) in unix_lines(values.as_text(seen)) + "\n"


def compile_pattern(pattern: str) -> Any:
    from perdure.system import patterns

    return patterns.compiled(pattern, "`matches`")


def search(seen: Any, pattern: str, timeout: float) -> int | None:
    """Where the pattern is first found, or None."""
    found = compile_pattern(pattern).search(unix_lines(values.as_text(seen)), timeout=timeout)
    return None if found is None else int(found.start())


def moved_by(before: Decimal, after: Decimal, wanted: Decimal) -> bool:
    if before + wanted == after:
        return True
    # A fraction that a program added in binary floating point is off in its last digits.
    whole = all(amount == amount.to_integral_value() for amount in (before, after, wanted))
    error = abs(float(before + wanted - after))
    return not whole and error <= 8 * math.ulp(float(max(abs(before), abs(after), abs(wanted)))) < math.inf
