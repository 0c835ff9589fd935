"""Both ends of the daemon's socket: one JSON object a line, each way, with a peer that the kernel names.

Nothing that a caller sends counts towards who it is.
"""

from __future__ import annotations

import json
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from perdure import errors
from perdure.errors import Busy, Forbidden, Unbound, WrongState
from perdure.service.daemon.files import DaemonFiles
from perdure.system import limits
from perdure.system.locks import polls

LINE_BYTES = limits.MIB
Message = dict[str, Any]
_CREDENTIALS = struct.Struct("iII")
_ANSWER_SECONDS = 15.0


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What a bound worker is told. It has no other way to learn its agent."""

    store: str
    agent: str
    beat: float  # seconds between heartbeats
    task: str | None = None  # None for upkeep
    scope: str | None = None
    resume: str | None = None  # the run that is open. If it has ended meanwhile, no other begins
    leave: str | None = None  # a run that failed, which is not to be resumed
    fresh: bool = False
    is_overdue: bool = False  # the next run has come due while this one waits for a person
    spaces: tuple[int, ...] = ()
    recheck: float = 0
    model: str | None = None  # with no task: consolidate the spaces' chats with this, in place of upkeep
    budget: int = 0


@dataclass(frozen=True, kw_only=True)
class Ending:
    """`follows` is what the daemon does next: nothing (`done`, `failed`), `wait` for a person, `retry` or `resume`."""

    status: str
    follows: str
    reason: str | None = None
    run: str | None = None
    waits_on: tuple[str, float] | None = None  # an action, and when it last changed


def encode(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def refusal(error: errors.Error) -> bytes:
    return encode(error={"code": error.code, "message": str(error)})


def accepted(reply: Message) -> Message:
    """The reply, unless it is a refusal: that is raised as the error that it was."""
    if (error := reply.get("error")) is None:
        return reply
    kinds = (one for one in vars(errors).values() if isinstance(one, type) and issubclass(one, errors.Error))
    raise next((kind for kind in kinds if kind.code == error["code"]), errors.Error)(error["message"])


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """A socket's address holds about 100 bytes, which many paths exceed. This one goes by way of its open folder."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def connect(path: Path, timeout: float | None) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    try:
        link.settimeout(timeout)
        with short_address(path) as address:
            link.connect(address)
    except BaseException:
        link.close()
        raise
    return link


class Peer(NamedTuple):
    pid: int
    uid: int

    @classmethod
    def of(cls, link: Any) -> Peer:
        pid, uid, _ = _CREDENTIALS.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        return cls(pid, uid)

    def require_operator(self) -> None:
        """All that the daemon starts stays below it, even after `setsid`, so none of it can pass for the operator."""
        if self.uid not in (os.getuid(), 0):
            raise Unbound("this daemon belongs to another user")
        ancestor = self.pid
        try:
            while ancestor not in (0, os.getpid()):
                ancestor = int(Path(f"/proc/{ancestor}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            # A hardened /proc hides other users' processes, such as the login that a shell descends from.
            if ancestor == self.pid or not _is_anothers(ancestor):
                raise Unbound("the daemon cannot tell which process is calling") from None
            return
        if not self.pid:
            raise Unbound("the caller is outside the daemon's container, where it cannot be identified")
        if ancestor:
            raise Unbound("the daemon started this process, and takes orders only from its operator")


def _is_anothers(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


class NoDaemon(WrongState):
    """Nothing listens on the store's socket."""


def ask(files: DaemonFiles, op: str, *, patience: float | None = _ANSWER_SECONDS, **fields: Any) -> Message:
    try:
        with connect(files.socket, patience) as link, link.makefile("rb") as replies:
            link.sendall(encode(op=op, **fields))
            line = replies.readline()
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        line = b""
    except (TimeoutError, BlockingIOError):
        raise Busy(f"the daemon of the store {files.place} does not answer") from None
    except PermissionError:
        raise Forbidden(f"the daemon of the store {files.place} belongs to another user") from None
    if not line:
        raise NoDaemon(f"no daemon runs on the store {files.place}")
    return accepted(json.loads(line))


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
