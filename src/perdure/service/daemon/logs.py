"""The daemon's logs. They rotate, and none is held open, so hundreds of tasks cost no descriptors."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from perdure.system import clock, limits, secrets
from perdure.system.text import one_line

FILE_BYTES = limits.MIB
OLDER_FILES = 4
_LINE_CHARS = 4_000


def _generations(path: Path) -> list[Path]:
    return [path, *(path.with_name(f"{path.name}.{number}") for number in range(1, OLDER_FILES + 1))]


def write(path: Path, text: str, lead: str = "") -> str:
    """Append `text`, masked and stamped, and return what was appended. A full disk loses lines, and stops nothing."""
    stamp = clock.moment(clock.now()).strftime("%Y-%m-%dT%H:%M:%SZ")
    lines = secrets.mask(text).splitlines()
    entry = "".join(f"{stamp} {lead}{one_line(line.expandtabs(4), _LINE_CHARS)}\n" for line in lines)
    data = entry.encode(errors="replace")
    with contextlib.suppress(OSError):
        if path.exists() and path.stat().st_size + len(data) > FILE_BYTES:
            files = _generations(path)
            for newer, older in reversed([*pairwise(files)]):
                with contextlib.suppress(FileNotFoundError):
                    newer.replace(older)
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(data)
    return entry


def tail(path: Path, lines: int) -> list[str]:
    found: list[str] = []
    for one in _generations(path):
        if len(found) >= lines:
            break
        with contextlib.suppress(FileNotFoundError):
            found[:0] = one.read_text(encoding="utf-8", errors="replace").splitlines()
    return found[max(0, len(found) - lines) :]


def follow(path: Path) -> Iterator[str]:
    """Each line that is written from now on, across rotations."""
    from_the_end = path.exists()
    while True:
        try:
            with path.open(encoding="utf-8", errors="replace") as file:
                file.seek(0, os.SEEK_END if from_the_end else os.SEEK_SET)
                is_current = True
                while is_current:
                    time.sleep(0.1)
                    is_current = path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat())
                    yield from file.read().splitlines()
        except FileNotFoundError:
            time.sleep(0.1)
        from_the_end = False
