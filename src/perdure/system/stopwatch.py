"""Time since an event, as another process can measure it, and with no regard for the wall clock.

A steady clock can be read only on its own host, and only until that restarts. So an event has a mark on each clock that
has learnt of it, and each clock counts from its own mark. That can only make the time seem shorter than it was.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from functools import cache
from hashlib import blake2b

from perdure import system

Marks = dict[str, float]


@cache
def _clock() -> str:
    if sys.platform == "win32":
        return blake2b(_windows_clock().encode(), digest_size=6).hexdigest()
    name = os.uname().nodename + ("" if system.LINUX else _mac())
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        name = boot.read()
        name += os.readlink("/proc/self/ns/time")
    return blake2b(name.encode(), digest_size=6).hexdigest()


# These two name a machine and not one start of it. A mark from before a restart can only make the time seem shorter.
def _mac() -> str:
    """Many Macs have the same name."""
    import ctypes

    identity = ctypes.create_string_buffer(16)
    with suppress(AttributeError):
        ctypes.CDLL(None).gethostuuid(identity, (ctypes.c_long * 2)(1, 0))
    return identity.raw.hex()


if sys.platform == "win32":

    def _windows_clock() -> str:
        import winreg

        name = os.environ.get("COMPUTERNAME", "") + time.get_clock_info("monotonic").implementation
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Microsoft\Cryptography") as key:
            name += winreg.QueryValueEx(key, "MachineGuid")[0]
        return name


def _now() -> float:
    if sys.platform == "win32":
        return time.monotonic()
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def elapsed(marks: Marks | None) -> float | None:
    """None if this clock has no mark."""
    mark = (marks or {}).get(_clock())
    return None if mark is None or (seconds := _now() - mark) < 0 else seconds


def marked(marks: Marks | None = None) -> Marks:
    """`marks`, with one made now if this clock has none."""
    return marks if marks and elapsed(marks) is not None else (marks or {}) | {_clock(): _now()}
