"""Named locks that the kernel releases when their holder dies."""

from __future__ import annotations

import fcntl
import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b


def polls(seconds: float, *, first: float = 0.002, longest: float = 0.05) -> Iterator[None]:
    """Yield at once, then after growing pauses, and a last time when `seconds` have passed."""
    deadline = time.monotonic() + seconds
    pause = first
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, longest)
        yield


class Lock:
    """Excludes other threads as well as other processes. A child that is handed `descriptor` keeps it held."""

    descriptor: int

    def __init__(self, folder: str, name: str) -> None:
        raise NotImplementedError

    @classmethod
    def take(cls, folder: str, name: str, wait: float = 0) -> Lock | None:
        for _ in polls(wait):
            lock = cls(folder, name)
            if lock.acquire():
                return lock
        return None

    def acquire(self) -> bool:
        raise NotImplementedError

    def release(self) -> None:
        """Unlocks by hand rather than by closing, because a forked child may hold a copy of the descriptor."""
        raise NotImplementedError

    def is_held(self) -> bool:
        """Whether a live process holds it. Creates nothing."""
        raise NotImplementedError

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class RangeLock(Lock):
    """One byte of a shared file, locked through a descriptor of its own. Linux only; far cheaper than a file each."""

    _FLOCK = struct.Struct("hhqqi4x")

    def __init__(self, folder: str, name: str) -> None:
        self._path = folder + "/ranges"
        self._offset = int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) >> 2

    def _ask(self, command: int, kind: int) -> bytes:
        return fcntl.fcntl(self.descriptor, command, self._FLOCK.pack(kind, os.SEEK_SET, self._offset, 1, 0))

    def acquire(self) -> bool:
        self.descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._ask(fcntl.F_OFD_SETLK, fcntl.F_WRLCK)
        except OSError as error:
            os.close(self.descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        return True

    def release(self) -> None:
        self._ask(fcntl.F_OFD_SETLK, fcntl.F_UNLCK)
        os.close(self.descriptor)

    def is_held(self) -> bool:
        try:
            self.descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return bool(self._FLOCK.unpack(self._ask(fcntl.F_OFD_GETLK, fcntl.F_WRLCK))[0] != fcntl.F_UNLCK)
        finally:
            os.close(self.descriptor)


class FileLock(Lock):
    """A `flock` on a file of its own, for systems other than Linux."""

    def __init__(self, folder: str, name: str) -> None:
        self._path = f"{folder}/{name}"

    def _open_and_lock(self, flags: int, kind: int) -> bool:
        self.descriptor = os.open(self._path, flags, 0o600)
        try:
            fcntl.flock(self.descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self.descriptor)
            return False
        return True

    def acquire(self) -> bool:
        while self._open_and_lock(os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX):
            # The last holder may have unlinked this file between our open and our lock.
            if os.fstat(self.descriptor).st_nlink:
                return True
            os.close(self.descriptor)
        return False

    def release(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        os.close(self.descriptor)

    def is_held(self) -> bool:
        with suppress(FileNotFoundError):
            if not self._open_and_lock(os.O_RDONLY, fcntl.LOCK_SH):
                return True
            os.close(self.descriptor)
        return False


NativeLock: type[Lock] = RangeLock if sys.platform == "linux" else FileLock
