"""`process`: whether the process that a pid file names is running."""

from __future__ import annotations

import os
import time
from typing import Unpack

from perdure.checks import reading
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import Place, Reading
from perdure.system.text import decode

# Allows for a wall clock that was corrected since the file was written.
_CLOCK_SLACK_SECONDS = 60


class Process(Check):
    """Holds when the process whose id is in `pid_file` runs. `exists=False` expects it not to."""

    kind = "process"
    reads_this_disk = True

    def __init__(self, pid_file: PathLike, /, **options: Unpack[Options]) -> None:
        super().__init__(pid_file, **options)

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
        if not _runs(pid, status.st_mtime):
            return reading.missing(f"no process {pid}", value="false")
        return Reading(value="true", shown=f"process {pid} running")


def _runs(pid: int, written_at: float) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
    except OSError:
        return True
    started_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + int(fields[19]) / os.sysconf("SC_CLK_TCK")
    # A zombie has ended, and a process younger than the file only has the same number.
    return fields[0] not in (b"Z", b"X") and started_at < written_at + _CLOCK_SLACK_SECONDS
