"""Where a store's daemon keeps its socket, its notes and its logs."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from perdure.errors import BadInput, StoreError
from perdure.store.location import Location
from perdure.system import durable, ids
from perdure.system.text import os_faults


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
