"""Who is at the other end of a socket, as the kernel tells it. Nothing that a caller sends counts here."""

from __future__ import annotations

import os
import socket
import struct
from typing import Any, NamedTuple

from perdure.errors import Unbound

_CREDENTIALS = struct.Struct("iII")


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
                with open(f"/proc/{ancestor}/stat", "rb") as stat:
                    ancestor = int(stat.read().rpartition(b")")[2].split()[1])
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
