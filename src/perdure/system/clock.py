"""Time: stored as seconds since the epoch, handed out as aware datetimes."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

from perdure.errors import BadInput
from perdure.system import limits

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
SKEW_SECONDS = 1.0  # by which two hosts' clocks may differ

Duration = float | str | timedelta
Moment = datetime | date | str


def now() -> float:
    # Whole microseconds survive the round trip through a datetime, which `as_of` relies on.
    return int(time.time() * 1e6) / 1e6


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def maybe_moment(at: float | None) -> datetime | None:
    return None if at is None else moment(at)


def stamp(at: float) -> str:
    return moment(at).strftime("%Y-%m-%d %H:%M:%S UTC")


def instant(value: Moment, name: str) -> float:
    """Seconds since the epoch for a datetime, a date or ISO 8601 text. A time with no zone is UTC."""
    try:
        when = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        if not isinstance(when, datetime):
            when = datetime(when.year, when.month, when.day)
        at = round((when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp(), 6)
        moment(at)
    except (ValueError, AttributeError, OverflowError):
        raise BadInput(f"`{name}` must be a datetime or ISO 8601 text like 2025-05-31, not {value!r:.80}") from None
    return at


def through(value: Moment, name: str) -> float:
    """As `instant`, but a date with no time is the last moment of that day."""
    at = instant(value, name)
    try:
        day = date.fromisoformat(value.strip()) if isinstance(value, str) else value
    except ValueError:
        return at
    return at if isinstance(day, datetime) else round(at + _UNITS["d"] - 1e-6, 6)


def from_now(value: Moment | Duration, name: str, sign: int, read: Callable[[Any, str], float]) -> float:
    """A moment as `read` takes it, or a duration: into the future, or with a `sign` of -1 into the past."""
    with suppress(BadInput):
        return read(value, name)
    with suppress(BadInput):
        return round(now() + sign * seconds(value, name), 6)
    raise BadInput(f"`{name}` must be a time like 2025-05-31, or a duration like 24h or 7d, not {value!r:.80}")


def seconds(value: object, name: str) -> float:
    """Seconds for a number, a timedelta or text such as `90`, `15m`, `24h` or `7d`."""
    amount = -1.0
    try:
        if isinstance(value, timedelta):
            amount = value.total_seconds()
        elif isinstance(value, str):
            text = value.strip()
            amount = float(text[:-1]) * _UNITS[text[-1]] if text[-1:] in _UNITS else float(text)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            amount = float(value)
    except (ValueError, OverflowError):
        pass
    if not 0 <= amount <= limits.SECONDS:
        raise BadInput(f"`{name}` must be a duration from 0 to ten years, like 30, 15m, 24h or 7d, not {value!r:.80}")
    return amount


def time_limit(value: object, name: str) -> float:
    """As `seconds`, for what could never be done in none."""
    if not (amount := seconds(value, name)):
        raise BadInput(f"`{name}` must be more than 0")
    return amount


def span(length: float) -> str:
    """A length of time in its largest whole unit: `42s`, `3h`, `12d`."""
    unit = next((unit for unit in "dhm" if length >= _UNITS[unit]), "s")
    return f"{max(0, int(length // _UNITS[unit]))}{unit}"


def since(at: float) -> float:
    """Seconds that have passed. A time in the future shows that the clock was set back, so any number may have."""
    elapsed = now() - at
    return elapsed if elapsed >= -SKEW_SECONDS else float("inf")


def age(at: float) -> str:
    if (elapsed := now() - at) < -60:  # the clock was set back
        return f"on {moment(at):%Y-%m-%d}"
    return "just now" if elapsed < 60 else f"{span(elapsed)} ago"
