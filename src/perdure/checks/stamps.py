"""Knowing that a file is as it was, without running its check again."""

from __future__ import annotations

import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from perdure import system
from perdure.checks import reading
from perdure.system import limits, settings

_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_050_000_000  # for file systems that keep whole seconds
_QUICK_BYTES = 64 * limits.KIB
_RULES = "rules "


class Stamp(NamedTuple):
    status: str | None  # its size, times and inode; None if those could stay the same through an edit
    sha256: str  # of its content; for a model's check, `rules_of` the store in its place


def is_settled(changed_ns: int, read_ns: int) -> bool:
    """An edit in the same clock tick as the last one would leave a file's times as they are."""
    return changed_ns < read_ns - (_TICK_NS if changed_ns % 1_000_000_000 else _COARSE_TICK_NS)


def _spelled(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def status_of(path: str) -> str | None:
    try:
        return _spelled(system.stat(path))
    except (OSError, ValueError):
        return None


def of(opened: reading.Opened, sha256: str) -> Stamp:
    status, read_ns = opened
    # A file with no blocks may be one that the kernel makes up at each read, as under /proc.
    return Stamp(_spelled(status) if status.st_blocks and is_settled(status.st_ctime_ns, read_ns) else None, sha256)


def rules_of(store: Path) -> str:
    try:
        return _RULES + hashlib.sha256((store / settings.FILE_NAME).read_bytes()).hexdigest()
    except OSError as error:
        return f"{_RULES}{error.errno}"


def renewed(path: str, stamp: Stamp, rules: str) -> Stamp | None:
    """The file's stamp, if it still has the same content. None if it has not, or if that is not quick to tell.

    A model's check is passed over only for the very same file under the same `rules`: all else is for its policy.
    """
    is_confined = stamp.sha256.startswith(_RULES)
    try:
        if _spelled(status := system.stat(path)) == stamp.status:
            return None if is_confined and stamp.sha256 != rules else stamp
        if is_confined or status.st_size > _QUICK_BYTES:
            return None
        read_ns = time.time_ns()
        with reading.regular_file(path) as (descriptor, status):
            sha256 = hashlib.sha256(reading.read_up_to(descriptor, _QUICK_BYTES + 1)).hexdigest()
    except (OSError, ValueError, reading.Unreadable):
        return None
    return of((status, read_ns), sha256) if sha256 == stamp.sha256 else None
