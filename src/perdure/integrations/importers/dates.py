"""Dates as people and programs spell them. One that can be read two ways is an error, never a guess."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone

from perdure import BadInput

ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_OF = {name[:size]: number for number, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
_NOTHING = ("", "-", "n/a", "na", "#n/a", "nan", "nat", "none", "null", "\\n")
_FILLER = re.compile(r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|of|at|the)\b|(?<=\d)(?:st|nd|rd|th)\b")
_TIME = re.compile(
    r"t?(?<![\d:])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?(?: ?(?:z|utc|gmt)\b)?"
    r"(?: ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?: utc| \([a-z ]+\))?)?"
)


class Ambiguous(BadInput):
    pass


def parse(value: object, order: str | None) -> datetime | None:
    """The moment, or None for a blank. A time with no zone is UTC."""
    spelled = "" if value is None else " ".join(str(value).split()).removeprefix("'")
    if spelled.lower() in _NOTHING:
        return None
    found: set[datetime] = set()
    if len(spelled) <= 80:
        with suppress(ValueError, OverflowError, OSError):
            found = _readings(spelled, order)
    if len(found) > 1:
        days = " or ".join(f"{one.day} {_MONTHS[one.month - 1].title()} {one.year}" for one in sorted(found))
        raise Ambiguous(f"the date {spelled!r} could be {days}; settle it with --date-order dmy, mdy or ymd")
    if not found:
        mend = f" in the order {order}" if order else ""
        raise BadInput(f"cannot read {spelled!r:.82} as a date{mend}; write it like 2026-11-02 or 2026-11-02T09:15Z")
    when = found.pop()
    return when if when.tzinfo else when.replace(tzinfo=UTC)


def _readings(spelled: str, order: str | None) -> set[datetime]:
    if number := re.fullmatch(r"(\d{5}|\d{9,10}|\d{12,13}|\d{16}|\d{19})(?:[.,]\d+)?", spelled):
        amount, digits = float(spelled.replace(",", ".")), len(number[1])
        if digits == 5:  # a spreadsheet's count of days
            return {datetime(1899, 12, 30) + timedelta(seconds=round(amount * 86_400))}
        if digits != 12:  # that many are a compact date and time as often as they are milliseconds
            return {datetime.fromtimestamp(amount / 1000 ** ((digits - 8) // 3), UTC)}
        return set()
    with suppress(ValueError):
        return {datetime.fromisoformat(spelled)}
    text, clock = spelled.lower(), time()
    if found := _TIME.search(text):
        text, clock = f"{text[: found.start()]} {text[found.end() :]}", _time(found)
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub("[年月日년월일]", " ", _FILLER.sub(" ", text)))
    return {datetime.combine(day, clock) for day in _days(parts, order)} if len(parts) == 3 else set()


def _time(found: re.Match[str]) -> time:
    hour = int(found["hour"])
    if found["half"] and hour <= 12:
        hour = hour % 12 + 12 * (found["half"] == "p")
    offset = timedelta(hours=int(found["hours"] or 0), minutes=int(found["minutes"] or 0))
    microsecond = int((found["fraction"] or "").ljust(6, "0")[:6])
    zone = timezone(-offset if found["sign"] == "-" else offset)
    return time(hour, int(found["minute"]), int(found["second"] or 0), microsecond, zone)


def _days(parts: list[str], order: str | None) -> set[date]:
    if len(parts[0]) == 4 and parts[0].isdigit():
        orders: tuple[str, ...] = ("ymd",)
    elif parts[0] in _MONTH_OF:
        orders = ("mdy",)
    elif parts[1] in _MONTH_OF:  # spreadsheets write 2-Nov-26
        orders = ("ymd",) if order == "ymd" and len(parts[2]) < 4 else ("dmy",)
    else:
        orders = (order,) if order else ORDERS
    days = set()
    for one in orders:
        year, month, day = (parts[one.index(letter)] for letter in "ymd")
        with suppress(ValueError):
            if len(year) in (2, 4):
                century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000
                days.add(date(century + int(year), _MONTH_OF.get(month) or int(month), int(day)))
    return days
