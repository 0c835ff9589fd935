"""What a check expected and what it saw, each as a short, masked, plain line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from perdure.checks.base import Check
from perdure.checks.reading import Reading
from perdure.system import limits, secrets, values
from perdure.system.text import comparable, one_line

_PHRASES = {
    "equals": "{}",
    "contains": "it to contain {}",
    "matches": "it to match {}",
    "sha256": "sha256 {}",
    "at_least": "at least {}",
    "at_most": "at most {}",
    "count": "a count of {}",
    "changes_by": "a change of {}",
}
# Wide enough to hold the label of any credential that an excerpt cuts into.
_MARGIN = 4096
_LEAD = 30


def excerpt(value: Any, known: Sequence[str] = (), *, focus: int = 0, limit: int = limits.EXCERPT_CHARS) -> str:
    """A masked part of a value on one line: its start, or what is around `focus`."""
    text = values.as_text(value)
    if text.isdecimal() and len(text) <= limit and not known:  # the commonest value, and nothing in it to screen
        return text
    if focus < limit - _LEAD:
        shown = secrets.mask(text[: limit + _MARGIN], known)
    else:
        start = max(0, focus - _MARGIN)
        before = len(secrets.mask(text[start:focus], known))
        shown = "…" + secrets.mask(text[start : focus + limit + _MARGIN], known)[max(0, before - _LEAD) :]
    line = one_line(shown, limit)
    return f'"{line}"' if line != line.strip() or not line else line


def first_difference(left: Any, right: Any) -> int:
    if isinstance(left, str) and isinstance(right, str) and left != (right := comparable(right)):
        from bisect import bisect_left

        return bisect_left(range(len(right)), True, key=lambda last: not left.startswith(right[: last + 1]))
    return 0


def expected(check: Check, focus: int = 0) -> str:
    if earlier := check.spec.get("reads_as"):
        return f"{earlier.get('number', earlier['seen'])}, as before"
    if check.shows is not None:
        return "it to show the write" if "asked" in check.shows else "what the write left"
    phrases = check.own_expectations()
    for name in check.matchers:
        wanted = check.spec[name]
        if name == "exists":
            phrases.append("it to exist" if wanted else "it to be absent")
        else:
            phrases.append(_PHRASES[name].format(excerpt(wanted, focus=focus if name == "equals" else 0)))
    return " and ".join(phrases) or ("such a row" if "where" in check.spec else "it to exist")


def seen(check: Check, reading: Reading, known: Sequence[str], focus: int = 0) -> str:
    if reading.shown is not None:
        return excerpt(reading.shown, known)
    if "count" in check.spec and isinstance(reading.value, list):
        return excerpt(f"{len(reading.value):,}: {excerpt(reading.value, known)}")
    if "sha256" in check.spec and reading.sha256:
        return f"sha256 {reading.sha256}"
    return excerpt(masked_by_name(check, reading.value), known, focus=focus)


def keepable(check: Check, value: Any, known: Sequence[str]) -> Any:
    """The value as a fact keeps it: masked, and cut to an excerpt if it is long."""
    value = masked_by_name(check, value)
    if len(text := values.as_text(value)) <= limits.FACT_CHARS:
        return secrets.mask_value(value, known)
    return secrets.mask(text[: limits.FACT_CHARS + _MARGIN], known)[: limits.FACT_CHARS - 1] + "…"


def masked_by_name(check: Check, value: Any) -> Any:
    """A value on its own has no label, but `at=DB_PASSWORD` or a file called `token` says what it is."""
    if isinstance(value, str) and 4 <= len(value) <= _MARGIN:
        spec = check.spec
        file_name = spec["file"].removesuffix(".txt") if check.kind == "file" else None
        for name in (spec.get("at") or file_name, spec.get("fact")):
            if name and secrets.is_named_credential(name, value):
                return secrets.MASK
    return value


def described(check: Check) -> str:
    return f"{excerpt(str(check))}: {expected(check)}"
