"""Time since an event, as another process can measure it, and with no regard for the wall clock.

A steady clock can be read only on its own host, and only until that restarts. So an event has a mark on each clock that
has learnt of it, and each clock counts from its own mark. That can only make the time seem shorter than it was.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import cache
from hashlib import blake2b

Marks = dict[str, float]


@cache
def _clock() -> str:
    name = os.uname().nodename
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        name = boot.read()
        name += os.readlink("/proc/self/ns/time")
    return blake2b(name.encode(), digest_size=6).hexdigest()


def _now() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def elapsed(marks: Marks | None) -> float | None:
    """None if this clock has no mark."""
    mark = (marks or {}).get(_clock())
    return None if mark is None or (seconds := _now() - mark) < 0 else seconds


def marked(marks: Marks | None = None) -> Marks:
    """`marks`, with one made now if this clock has none."""
    return marks if marks and elapsed(marks) is not None else (marks or {}) | {_clock(): _now()}
