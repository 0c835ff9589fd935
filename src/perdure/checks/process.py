"""`process`: whether the process that a pid file names is running."""

from __future__ import annotations

import os
import time
from typing import Any, Unpack

from perdure.checks import reading
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.system.text import decode

# A process that is younger than its pid file only has the same number. But both ages are on the wall clock, and within
# this long, a step of that clock is far more likely than the same number again.
_CLOCK_SLACK_SECONDS = 1800


class Process(Check):
    """Holds when the process whose id is in `pid_file` runs. `exists=False` expects it not to."""

    kind = "process"
    reads_this_disk = True

    def __init__(self, pid_file: PathLike, /, **options: Unpack[Options]) -> None:
        super().__init__(pid_file, **options)

    def source(self) -> dict[str, Any]:
        return super().source() | {name: self.spec.get(name) for name in ("exists", "equals")}

    def own_expectations(self) -> list[str]:
        return [] if self.matchers else ["a running process"]

    def read(self, place: Place) -> Reading:
        try:
            with reading.regular_file(place.path(self.target)) as (descriptor, status):
                words = (decode(reading.read_up_to(descriptor, 4096)) or "").split()
        except (FileNotFoundError, NotADirectoryError):
            return reading.missing("no pid file", value="false")
        if not words or not words[0].isdecimal() or not 0 < int(words[0]) < 2**31:
            return reading.missing("a file with no process id in it", value="false")
        pid = int(words[0])
        if (started_at := _started_at(pid)) is None:
            return reading.missing(f"no process {pid}", value="false")
        if started_at > status.st_mtime + _CLOCK_SLACK_SECONDS:
            why = f"a process {pid} that seems younger than the file"
            if self.spec.get("exists") is False or "equals" in self.spec:  # a guess must not verify anything
                raise Unreadable(f"{why}: it is another one, or the clock was stepped")
            return reading.missing(why, value="false")
        return Reading(value="true", shown=f"process {pid} running")


def _started_at(pid: int) -> float | None:
    """The earliest time that it is known to have run, or 0 if there is no telling. None if it does not run."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
            first_seen = os.fstat(stat.fileno()).st_mtime  # as the clock read then, whatever it has done since
    except OSError:
        return 0
    if fields[0] in (b"Z", b"X"):  # a zombie has ended
        return None
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return min(time.time() - age, first_seen)
