"""When a task is due. A schedule is plain data, so that any scheduler can follow it."""

from __future__ import annotations

import contextlib
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from difflib import get_close_matches
from itertools import dropwhile, islice, takewhile
from typing import TYPE_CHECKING, Any

from perdure.errors import BadInput, MissingExtra
from perdure.system import clock
from perdure.system.extras import needing
from perdure.system.text import required

if TYPE_CHECKING:
    from cronsim import CronSim

_SHORTEST_SECONDS = 0.1
_MOST_COUNTED = 1_000
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """At most one of `every`, in seconds, and `cron`, in five fields. With neither, a task is due once."""

    every: float | None = None
    cron: str | None = None
    timezone: str = "UTC"
    on_message: bool = True

    @property
    def repeats(self) -> bool:
        return self.every is not None or self.cron is not None

    def __str__(self) -> str:
        if self.every is None:
            return f"cron {self.cron} ({self.timezone})" if self.cron else "once"
        exact = clock.seconds(whole := clock.span(self.every), "every") == self.every
        if not exact and not self.every % 60:
            return f"every {self.every // 60:.0f}m"
        return f"every {whole}" if exact else f"every {self.every:.10g}s"

    def after(self, moment: float) -> float | None:
        """The first due time after a run that began at `moment`."""
        if self.every is not None:
            return moment + self.every
        return next(self._cron_times(moment), None)

    def catch_up(self, due: float, now: float) -> tuple[float, int]:
        """For a run that begins now: the time to count on from, and how many later due times it stands for."""
        if self.every is None:
            return now, len([*islice(takewhile(lambda at: at <= now, self._cron_times(due)), _MOST_COUNTED)])
        on_time = now - due < self.every / 10  # then the moments that starting takes do not add up
        return due if on_time else now, int((now - due) // self.every)

    def parsed(self, moment: float) -> CronSim:
        """Its `cron`, as the times after `moment` and the values of each field."""
        assert self.cron is not None
        with needing("serve"):
            from cronsim import CronSim, CronSimError
        try:
            return CronSim(self.cron, datetime.fromtimestamp(moment, _zone(self.timezone)))
        except CronSimError as error:
            raise BadInput(f"`cron` is not valid: {str(error).lower()} in {self.cron!r:.80}") from None

    def _cron_times(self, moment: float) -> Iterator[float]:
        if self.cron is None:
            return iter(())
        times = self.parsed(moment)
        # In the hour that autumn repeats, a later reading of the clock can be an earlier moment.
        return dropwhile(lambda at: at <= moment, (one.timestamp() for one in times))


def every(value: Any) -> float:
    if (seconds := clock.seconds(value, "every")) < _SHORTEST_SECONDS:
        raise BadInput(f"`every` must be at least {_SHORTEST_SECONDS} seconds")
    return seconds


def cron(value: Any) -> str:
    text = " ".join(required(value, "`cron`", 200).split())
    if len((text := _NICKNAMES.get(text.lower(), text)).split()) != 5:
        raise BadInput(
            f'`cron` needs five fields (minute, hour, day, month, weekday), like "0 9 * * MON-FRI", not {text!r:.80}'
        )
    with contextlib.suppress(MissingExtra):  # `perdure run` follows no schedule, so it needs no extra
        if Schedule(cron=text).after(clock.now()) is None:
            raise BadInput(f"`cron` names no day that will ever come: {text!r:.80}")
    return text


def timezone(value: Any) -> str:
    _zone(name := required(value, "`timezone`", 100))
    return name


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        near = get_close_matches(name.title(), zoneinfo.available_timezones(), 1, 0.55)
        mend = f"did you mean `{near[0]}`?" if near else "write a name like Europe/Paris"
        raise BadInput(f"`timezone` names no time zone that this machine knows: {name!r:.80}; {mend}") from None
