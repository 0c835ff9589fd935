"""Processes that are not this one's children: whether one runs, since when, and which descend from a command.

Linux is asked through /proc, and the others through psutil.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from perdure import system

# A process that is younger than its pid file only has the same number. But both ages are on the wall clock. On Linux,
# within this long, a step of that clock is far more likely than the same number again. The others use a number again
# much sooner, and keep the time of a start as the clock read then.
CLOCK_SLACK_SECONDS = 1800 if system.LINUX else 2
_LAUNCHD = 1


def view() -> str:
    """The same for processes that share a running kernel and see each other's pids."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return boot.read() + os.readlink("/proc/self/ns/pid")
    return os.uname().nodename


def started_at(pid: int) -> float | None:
    """The earliest time that it is known to have run, or 0 if there is no telling. None if it does not run."""
    if not system.LINUX:
        return _started_by_psutil(pid)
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


def _started_by_psutil(pid: int) -> float | None:
    import psutil

    try:
        process = psutil.Process(pid)
        has_ended = not psutil.pid_exists(pid) if system.WINDOWS else process.status() == psutil.STATUS_ZOMBIE
        return None if has_ended else float(process.create_time())
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied:
        return 0


def marked(variable: str, mark: str) -> list[int]:
    """The other processes that have `mark` among the words of an environment variable."""
    if not system.LINUX:
        return _marked_by_psutil(variable, mark)
    found = []
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) != os.getpid():
            with suppress(OSError), open(f"/proc/{name}/environ", "rb") as environ:
                words = (b"\0" + environ.read()).partition(f"\0{variable}=".encode())[2].partition(b"\0")[0]
                if mark.encode() in words.split():
                    found.append(int(name))
    return found


def _marked_by_psutil(variable: str, mark: str) -> list[int]:
    """macOS hides the environment of some programs. A command has sessions of its own, so all in one of them count."""
    import psutil

    sessions, found = {}, set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError, SystemError):  # the last is how psutil 7.2.2 can say that it was denied
            if pid and pid != os.getpid() and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                sessions[pid] = os.getsid(pid)
                if mark in process.environ().get(variable, "").split():
                    found.add(pid)
    # An application that `open` starts has the mark too, but is in launchd's session with all the user's others.
    theirs = {sessions[pid] for pid in found} - {os.getsid(0), _LAUNCHD}
    return [pid for pid, session in sessions.items() if pid in found or session in theirs]
