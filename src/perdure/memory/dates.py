"""Dates as search terms, so that "in May 2023" finds what occurred then."""

from __future__ import annotations

import re
from datetime import date

MARK = "@"  # no word has it
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join([*_MONTHS, "sept", *(name[:3] for name in _MONTHS)])
_DAY = r"[0-3]?\d(?!\d)"
_YEAR = r"(?:19|20)\d\d(?!\d)"
# Compiled on first use, which only a query makes.
_SPOKEN = (
    rf"(?ai)\b(?:(?P<day>{_DAY})(?:st|nd|rd|th)?\s?(?:of\s)?)?(?P<month>{_MONTH})(?![a-z])\.?"
    rf"(?:\s(?P<day_after>{_DAY})(?:st|nd|rd|th)?)?(?:,?\s?(?:of\s)?(?P<year>{_YEAR}))?"
)
_NUMERIC = rf"(?a)(?<!\d)({_YEAR})(?:[-/年]([01]?\d)(?!\d)(?:[-/月]({_DAY}))?)?"


def _terms(year: int | None, month: int | None, day: int | None) -> list[str]:
    """From the widest span to the narrowest: a near miss still shares some."""
    spans = [(year,), (year, month), (year, month, day)] if year else [("", month), ("", month, day)]
    return [MARK + "-".join(map(str, span)) for span in spans if span[-1]]


def of_day(day: date) -> list[str]:
    return _terms(day.year, day.month, day.day) + _terms(None, day.month, day.day)


def of_query(query: str) -> list[str]:
    terms: list[str] = []
    for found in re.finditer(_SPOKEN, query):
        name, day = found["month"].lower(), found["day"] or found["day_after"]
        # Alone, "may" and "march" are usually verbs, and "Jan" a name.
        ambiguous = name in ("may", "march") or name not in _MONTHS
        if (
            day
            or found["year"]
            or not ambiguous
            or re.search(r"\b(in|of|during|since|last) $", query[: found.start()][-9:])
        ):
            month = next(number for number, full in enumerate(_MONTHS, 1) if full.startswith(name))
            terms += _terms(int(found["year"] or 0), month, int(day or 0))
    for parts in re.findall(_NUMERIC, query):
        terms += _terms(*(int(part or 0) for part in parts))
    return terms
