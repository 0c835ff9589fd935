"""Named locks that the kernel releases when their holder dies. A forked child has no part in its parent's."""

from __future__ import annotations

import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Self

from perdure import system
from perdure.system import forks

if sys.platform == "win32":
    from perdure.system.windows.files import is_byte_locked, lock_byte, unlock_byte
else:
    import fcntl

    _FLOCK = struct.Struct("hhqqi4x")

    def lock_byte(descriptor: int, offset: int) -> None:
        """Raises BlockingIOError if another has it."""
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0))

    def unlock_byte(descriptor: int, offset: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, offset, 1, 0))

    def is_byte_locked(descriptor: int, offset: int) -> bool:
        found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0))
        return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)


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
    """Excludes other threads as well as other processes. A program that is handed `descriptor` keeps it held."""

    descriptor: int

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name

    @classmethod
    def take(cls, folder: str, name: str, wait: float = 0) -> Lock | None:
        for _ in polls(wait):
            lock = cls(folder, name)
            if lock.acquire():
                return lock
        return None

    def acquire(self) -> bool:
        if acquired := self._lock():
            _holders[self] = os.getpid()
        return acquired

    def _lock(self) -> bool:
        raise NotImplementedError

    def release(self) -> None:
        """Does nothing in a process that does not hold it, such as a child that leaves its parent's `with` block."""
        with forks.postponed:
            holder = _holders.pop(self, None)
        if holder == os.getpid():
            self._give_up()

    def _give_up(self) -> None:
        self._unlock()  # by hand, since a program that was handed the descriptor may still have it
        forks.close(self.descriptor)

    def _unlock(self) -> None:
        raise NotImplementedError

    def _move_to(self, new: Self) -> None:
        os.dup2(new.descriptor, self.descriptor, inheritable=False)
        forks.close(new.descriptor)

    def is_held(self) -> bool:
        """Whether a live process holds it. Creates nothing."""
        raise NotImplementedError

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


_holders: dict[Lock, int] = {}  # the process that took each lock that is held


def take_again(folder: str) -> None:
    """For a folder that was deleted and made anew: hold there what this process held in the old one."""
    for lock, holder in [*_holders.items()]:
        if holder == os.getpid() and lock._folder == folder:
            new = type(lock)(folder, lock._name)
            if new._lock():
                with forks.postponed:  # `release` waits for this too
                    if lock in _holders:
                        lock._move_to(new)
                    else:
                        new._give_up()


class RangeLock(Lock):
    """One byte of a shared file, locked through a descriptor of its own. Far cheaper than a file each."""

    def __init__(self, folder: str, name: str) -> None:
        super().__init__(folder, name)
        self._path = folder + "/ranges"
        self._offset = int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) >> 2

    def _lock(self) -> bool:
        self.descriptor = forks.open_private(self._path, os.O_RDWR | os.O_CREAT)
        try:
            lock_byte(self.descriptor, self._offset)
        except OSError as error:
            forks.close(self.descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        return True

    def _unlock(self) -> None:
        unlock_byte(self.descriptor, self._offset)

    def is_held(self) -> bool:
        try:
            self.descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return is_byte_locked(self.descriptor, self._offset)
        finally:
            os.close(self.descriptor)


class _Ranges:
    """An open file of locks, and the bytes that are held through it. The kernel would grant each of those again."""

    def __init__(self, path: str) -> None:
        self.descriptor = forks.open_private(path, os.O_RDWR | os.O_CREAT)
        self.held: set[int] = set()

    def is_at(self, path: str) -> bool:
        """False in a forked child too, where the descriptor leads nowhere."""
        try:
            return os.path.samestat(os.stat(path), os.fstat(self.descriptor))
        except FileNotFoundError:
            return False


_open_ranges: dict[str, _Ranges] = {}


class PooledRangeLock(RangeLock):
    """All those of a process use one descriptor, so it can hold thousands. That descriptor is never handed on."""

    def _lock(self) -> bool:
        with forks.postponed:
            file = _open_ranges.get(self._path)
            if file is None or not file.is_at(self._path):
                file = _open_ranges[self._path] = _Ranges(self._path)
            self._file, self.descriptor = file, file.descriptor
            if self._offset in file.held:
                return False
            file.held.add(self._offset)
            try:
                lock_byte(self.descriptor, self._offset)
            except BaseException as error:
                self._give_up()
                if isinstance(error, BlockingIOError):
                    return False
                raise
            return True

    def _give_up(self) -> None:
        with forks.postponed:
            self._unlock()
            self._file.held.discard(self._offset)
            if not self._file.held:
                if _open_ranges.get(self._path) is self._file:
                    del _open_ranges[self._path]
                forks.close(self.descriptor)

    def _move_to(self, new: Self) -> None:
        self._give_up()
        self._file, self.descriptor = new._file, new.descriptor


_ASKING_SECONDS = 1.0


class FileLock(Lock):
    """A `flock` on a file of its own, for macOS."""

    def __init__(self, folder: str, name: str) -> None:
        super().__init__(folder, name)
        self._path = f"{folder}/{name}"

    def _open_and_lock(self, flags: int, kind: int) -> bool:
        self.descriptor = forks.open_private(self._path, flags)
        try:
            fcntl.flock(self.descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            forks.close(self.descriptor)
            return False
        return True

    def _lock(self) -> bool:
        for _ in polls(_ASKING_SECONDS):
            if self._lock_once():
                return True
            if self.is_held():  # or else it was someone who only asked, as this does
                break
        return False

    def _lock_once(self) -> bool:
        while self._open_and_lock(os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX):
            # The last holder may have unlinked this file between our open and our lock.
            if os.fstat(self.descriptor).st_nlink:
                return True
            forks.close(self.descriptor)
        return False

    def _unlock(self) -> None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), os.fstat(self.descriptor)):  # or its folder was replaced
                os.unlink(self._path)
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def is_held(self) -> bool:
        with suppress(FileNotFoundError):
            if not self._open_and_lock(os.O_RDONLY, fcntl.LOCK_SH):
                return True
            forks.close(self.descriptor)
        return False


_HAS_RANGES = system.LINUX or system.WINDOWS
NativeLock: type[Lock] = RangeLock if _HAS_RANGES else FileLock
PooledLock: type[Lock] = PooledRangeLock if _HAS_RANGES else FileLock  # for one that no child is handed
