"""The operator's side of the daemon's socket."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from perdure.errors import Busy, Forbidden, WrongState
from perdure.service.daemon import protocol
from perdure.service.daemon.paths import DaemonFiles
from perdure.system import limits
from perdure.system.locks import polls

_ANSWER_SECONDS = 15.0


class NoDaemon(WrongState):
    """Nothing listens on the store's socket."""


def ask(files: DaemonFiles, op: str, *, patience: float | None = _ANSWER_SECONDS, **fields: Any) -> protocol.Message:
    try:
        with protocol.connect(files.socket, patience) as link, link.makefile("rb") as replies:
            link.sendall(protocol.encode(op=op, **fields))
            line = replies.readline()
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        line = b""
    except (TimeoutError, BlockingIOError):
        raise Busy(f"the daemon of the store {files.place} does not answer") from None
    except PermissionError:
        raise Forbidden(f"the daemon of the store {files.place} belongs to another user") from None
    if not line:
        raise NoDaemon(f"no daemon runs on the store {files.place}")
    return protocol.accepted(json.loads(line))


def close(files: DaemonFiles, *, force: bool) -> int | None:
    """Stop the daemon, and return its pid once it has let go of the store. None if none ran."""
    try:
        pid = int(ask(files, "close", force=force)["pid"])
    except NoDaemon:
        return None
    for _ in polls(limits.SECONDS):
        if not _runs(pid):
            break
    return pid


def _runs(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except (OSError, IndexError):
        return False
