"""The days that a query names, in English or in figures: "8 May", "2023-05-08", "last week"."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

MARK = "@"  # starts a date's term; no word has it
ANY_YEAR = 2000  # stands in for a year that is not named; it has a 29 February
_MOST = 4  # in one query
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_COUNTS = "a one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}
_MONTH = "|".join([*_MONTHS, "sept", *(name[:3] for name in _MONTHS)])
_DAY, _YEAR = r"[0-3]?\d(?!\d)", r"(?:19|20)\d\d(?!\d)"
_COUNT, _UNIT = rf"\d{{1,3}}|{'|'.join(_COUNTS)}|(?:a )?couple of|(?:a )?few", "|".join(_DAYS_IN)
# Each is compiled only for a query that may have one.
_SPOKEN = (
    rf"(?ai)\b(?:(?P<day>{_DAY})(?:st|nd|rd|th)?\s?(?:of\s)?)?(?P<month>{_MONTH})(?![a-z])\.?"
    rf"(?:\s(?P<day_after>{_DAY})(?:st|nd|rd|th)?)?(?:,?\s?(?:of\s)?(?P<year>{_YEAR}))?"
)
_NUMERIC = rf"(?a)(?<!\d)({_YEAR})(?:[-/年]([01]?\d)(?!\d)(?:[-/月]({_DAY})日?)?)?"
_RELATIVE = (
    rf"(?ai)\b(?:(?P<near>today|tonight|this (?:morning|afternoon|evening)|yesterday|last night)"
    rf"|(?P<which>this|last|past|on) (?P<what>weekend|week|month|year|{'|'.join(_WEEKDAYS)})(?! of\b)"
    rf"|(?:last|past) (?P<many>{_COUNT}) (?P<units>{_UNIT})s|(?P<count>{_COUNT}) (?P<unit>{_UNIT})s? ago)\b"
)


class Span(NamedTuple):
    first: date
    last: date
    at: tuple[int, int]  # where the query says it
    is_sure: bool = True  # a year alone may be any number
    has_year: bool = True

    def days_from(self, day: date) -> int:
        day = day if self.has_year else day.replace(year=ANY_YEAR)
        return max((self.first - day).days, (day - self.last).days, 0)

    def terms(self) -> list[str]:
        """As few as cover it."""
        found, day, year = [], self.first, self.has_year
        while day <= self.last:
            if year and (day.month, day.day) == (1, 1) and day.replace(month=12, day=31) <= self.last:
                parts, day = [day.year], day.replace(month=12, day=31)
            elif day.day == 1 and _end_of_month(day) <= self.last:
                parts, day = [day.year, day.month], _end_of_month(day)
            else:
                parts = [day.year, day.month, day.day]
            found.append(_term(*parts) if year else _term("", *parts[1:]))
            day += timedelta(days=1)
        return found


def _term(*parts: object) -> str:
    return MARK + "-".join(map(str, parts))


def terms_of(day: date) -> list[str]:
    """A memory is found by its year, its month and its day, and by the last two in any year."""
    spans = [
        (day.year,),
        (day.year, day.month),
        (day.year, day.month, day.day),
        ("", day.month),
        ("", day.month, day.day),
    ]
    return [_term(*parts) for parts in spans]


def day_in(terms: str) -> date | None:
    """That of a memory's terms, which end with those of its day."""
    whole = terms.rsplit(" ", 3)[-3:][0]
    return date(*map(int, whole[1:].split("-"))) if whole[:1] == MARK else None


def _end_of_month(day: date) -> date:
    return (day.replace(day=28) + timedelta(days=4)).replace(day=1) - timedelta(days=1)


def _calendar(year: int, month: int, day: int, at: tuple[int, int]) -> Iterator[Span]:
    with suppress(ValueError):
        first = date(year or ANY_YEAR, month or 1, day or 1)
        last = first if day else _end_of_month(first) if month else first.replace(month=12, day=31)
        yield Span(first, last, at, is_sure=bool(month), has_year=bool(year))


def _named(query: str) -> Iterator[Span]:
    for found in re.finditer(_SPOKEN, query):
        name, day = found["month"].lower(), found["day"] or found["day_after"]
        # Alone, "may" and "march" are usually verbs, and "Jan" a name.
        is_plain = name in _MONTHS and name not in ("may", "march")
        if day or found["year"] or is_plain or re.search(r"\b(in|of|during|since|last) $", query[: found.start()][-9:]):
            month = next(number for number, full in enumerate(_MONTHS, 1) if full.startswith(name))
            yield from _calendar(int(found["year"] or 0), month, int(day or 0), found.span())


def _count(words: str) -> int:
    return (
        int(words) if words.isdecimal() else max(1, _COUNTS.index(words)) if words in _COUNTS else 2 + ("few" in words)
    )


def _relative(said: re.Match[str], today: date) -> tuple[int, int] | None:
    """In days before today. People mean either the calendar's last week or the last seven days, so it has both."""
    which, what = said["which"], said["what"]
    if said["near"]:
        return (0, 0) if said["near"][0] == "t" else (1, 1)
    if said["many"]:
        return _count(said["many"]) * _DAYS_IN[said["units"]], 0
    if said["count"]:
        ago, slack = _count(said["count"]) * _DAYS_IN[said["unit"]], _DAYS_IN[said["unit"]] // 2
        return ago + slack, ago - slack
    if what in _WEEKDAYS or what == "weekend":
        ago = (today.weekday() - _WEEKDAYS.index("saturday" if what == "weekend" else what)) % 7
        ago += 7 * (which == "last" and ago <= (what == "weekend"))
        return ago, max(0, ago - (what == "weekend"))
    into = {"week": today.weekday(), "month": today.day - 1, "year": today.timetuple().tm_yday - 1}[what]
    if which == "last":
        return into + _DAYS_IN[what] + (what != "week"), 1 if what == "week" else into + 1
    return {"this": (into, 0), "past": (_DAYS_IN[what], 0)}.get(which)


def in_query(query: str, today: date) -> list[Span]:
    lower = query.lower()
    spans = [*_named(query)] if any(name[:3] in lower for name in _MONTHS) else []
    for found in re.finditer(_NUMERIC, query) if "19" in query or "20" in query else ():
        if len(spans) < _MOST and not any(start <= found.start() < end for start, end in (one.at for one in spans)):
            spans += _calendar(int(found[1]), int(found[2] or 0), int(found[3] or 0), found.span())
    may_be_relative = len(lower) == len(query) and any(
        word in lower for word in ("day", "this", "ast ", " ago", "tonight")
    )
    for found in re.finditer(_RELATIVE, lower) if may_be_relative else ():
        if ago := _relative(found, today):
            spans.append(Span(today - timedelta(days=ago[0]), today - timedelta(days=ago[1]), found.span()))
    return spans[:_MOST]
