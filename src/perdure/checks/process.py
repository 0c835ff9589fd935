"""`process`: whether the process that a pid file names is running."""

from __future__ import annotations

from typing import Any, Unpack

from perdure.checks import reading
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.system import children, processes
from perdure.system.text import decode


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
        if (started_at := processes.started_at(pid)) is None:
            if children.is_the_shells(pid, self.timeout):
                raise Unreadable(f"{pid} is sh's own number for a process; write that of Windows, /proc/$!/winpid")
            return reading.missing(f"no process {pid}", value="false")
        if started_at > status.st_mtime + processes.CLOCK_SLACK_SECONDS:
            why = f"a process {pid} that seems younger than the file"
            if self.spec.get("exists") is False or "equals" in self.spec:  # a guess must not verify anything
                raise Unreadable(f"{why}: it is another one, or the clock was stepped")
            return reading.missing(why, value="false")
        return Reading(value="true", shown=f"process {pid} running")
