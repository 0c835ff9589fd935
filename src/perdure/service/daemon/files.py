"""Where a store's daemon keeps its socket, its notes and its logs.

Logs rotate, and none is held open, so hundreds of tasks cost no descriptors.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from perdure.errors import BadInput, StoreError
from perdure.store.location import Location
from perdure.system import clock, durable, ids, limits, secrets
from perdure.system.text import one_line, os_faults

FILE_BYTES = limits.MIB
OLDER_FILES = 4
_LINE_CHARS = 4_000


class DaemonFiles:
    """Inside a store that is a folder, so that the sandbox hides it too. Else in the user's state folder."""

    def __init__(self, place: Location) -> None:
        self.place = place
        address = place.address if isinstance(place.address, str) else os.path.realpath(place.address)
        self.mark = ids.derived("d", address, os.getuid())
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._outside = Path(os.path.abspath(state), "perdure", self.mark[1:13])
        self.folder = (self._outside if isinstance(place.address, str) else place.folder) / "daemon"
        self.socket = self.folder / "socket"
        # A link. Logs quote records, so inside the store they would keep what `forget` has erased from it.
        self.logs = self.folder / "logs"

    def prepare(self, logs: Path | None) -> Path:
        """Make the folders, and return the real one of the logs. The caller has the daemon's lease."""
        logs = Path(os.path.abspath(logs or self._outside / "logs"))
        try:
            for folder in (logs, logs / "tasks"):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(logs, os.W_OK):
                raise PermissionError(0, "it cannot be written")
        except OSError as error:
            raise BadInput(f"cannot keep logs in {logs}: {error.strerror}. Name another folder with --logs") from None
        with os_faults(f"cannot use {self.folder}", raising=StoreError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.socket.unlink(missing_ok=True)
            if self.logs.is_symlink():
                self.logs.unlink()
            if not self.logs.exists():  # a copy of the store may have made a folder of the link
                self.logs.symlink_to(logs)
        return self.logs.resolve()

    def log_of(self, task: str | None) -> Path:
        return self.logs / "daemon.log" if task is None else self.logs / "tasks" / f"{task}.log"

    def read(self, name: str) -> Any:
        """None if it was never written."""
        path = self.folder / f"{name}.json"
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise StoreError(f"cannot read {path}: {error}") from None

    def write(self, name: str, value: Any) -> None:
        """Whole or not at all, and on disk before it returns."""
        path = self.folder / f"{name}.json"
        with (
            os_faults(f"cannot write {path}", raising=StoreError),
            durable.replacing(path, private=True, tag="draft") as file,
        ):
            file.write(json.dumps(value).encode())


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
