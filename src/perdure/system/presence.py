"""Signs of life that other processes on this host can look at. Each ends when it is released, or with its process.

On Linux all those of a process are bytes of one file, locked through one descriptor. They are locked ahead, in a row,
so the kernel keeps thousands as a few ranges. Elsewhere each is a lock with a descriptor of its own.
"""

from __future__ import annotations

import fcntl
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

from perdure.system import forks
from perdure.system.locks import NativeLock

_FLOCK = struct.Struct("hhqqi4x")
_BYTE = "@"  # starts a token that is a place in the file. Any other is the name of a lock
_AT_A_TIME = 2**20


def _ask(descriptor: int, command: int, kind: int, place: int, size: int = 1) -> int:
    return int(_FLOCK.unpack(fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, place, size, 0)))[0])


class Signs:
    """Those of this process in one folder of locks. A forked child needs its own."""

    def __init__(self, folder: str) -> None:
        self._folder, self._pid = folder, os.getpid()
        self._places = iter(range(0))
        self._descriptor = (
            forks.open_private(folder + "/ranges", os.O_RDWR | os.O_CREAT) if sys.platform == "linux" else None
        )

    def new(self) -> tuple[str, Callable[[], None]]:
        """A token for `is_shown`, and what releases it."""
        if (descriptor := self._descriptor) is None:
            while not (lock := NativeLock(self._folder, token := os.urandom(8).hex())).acquire():
                pass
            return token, lock.release
        while (place := next(self._places, None)) is None:
            with suppress(BlockingIOError):
                _ask(
                    descriptor,
                    fcntl.F_OFD_SETLK,
                    fcntl.F_WRLCK,
                    first := int.from_bytes(os.urandom(8)) >> 2,
                    _AT_A_TIME,
                )
                self._places = iter(range(first, first + _AT_A_TIME))

        def release() -> None:
            if os.getpid() == self._pid:
                _ask(descriptor, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, place)

        return f"{_BYTE}{place}", release


def is_shown(folder: str, token: str) -> bool | None:
    """None for a token that nothing here could have made."""
    if token.isalnum():
        return NativeLock(folder, token).is_held()
    if sys.platform != "linux" or token[:1] != _BYTE or not token[1:].isdecimal() or int(token[1:]) >> 63:
        return None
    try:
        descriptor = os.open(folder + "/ranges", os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        return _ask(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, int(token[1:])) != fcntl.F_UNLCK
    finally:
        os.close(descriptor)
