"""What can be known of a lease's holder without the database: on its own host, whether it is still there.

A *mark* names a host and a lock that the holder keeps on it. Processes are on one host when they share that file of
locks, a running kernel and a view of each other's pids. Any others could be anywhere.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from functools import cache
from hashlib import blake2b

from perdure import system
from perdure.errors import StoreError
from perdure.system.locks import Lock, NativeLock, PooledLock


@cache
def _place(temporary: str) -> tuple[str, str]:
    folder = os.path.join(temporary, f"perdure-{system.user_id()}")
    from perdure.system import processes  # only a store in PostgreSQL comes here

    return folder, processes.view()


def _here() -> tuple[str, str]:
    """The folder of locks, and this host's name. A cleaner may remove the file, and then this is another host."""
    folder, kernel = _place(os.environ.get("TMPDIR") or "/tmp")
    anchor = folder + "/ranges"
    try:
        try:
            file = os.stat(anchor)
        except FileNotFoundError:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            os.close(os.open(anchor, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600))
            file = os.stat(anchor)
        home = os.lstat(folder)
    except OSError as error:
        raise StoreError(f"cannot keep locks in {folder}: {error.strerror}; set TMPDIR to another folder") from None
    if not stat.S_ISDIR(home.st_mode) or home.st_uid != system.user_id() or home.st_mode & 0o022:
        raise StoreError(f"{folder} is not this user's alone, so it cannot hold locks; set TMPDIR to another folder")
    return folder, blake2b(f"{kernel} {file.st_dev} {file.st_ino}".encode(), digest_size=8).hexdigest()


def lock(name: str, wait: float = 0) -> Lock | None:
    return NativeLock.take(_here()[0], name, wait)


def new_mark() -> tuple[str, Callable[[], None]]:
    """A mark, and what to call when its holder lets go."""
    folder, host = _here()
    while not (held := PooledLock(folder, token := os.urandom(8).hex())).acquire():
        pass
    return f"{host}-{token}", held.release


def _is_shown(mark: str) -> bool | None:
    folder, here = _here()
    host, _, token = mark.partition("-")
    return PooledLock(folder, token).is_held() if host == here and token.isalnum() else None


def is_here(mark: str) -> bool:
    """True only where it is certain that the holder is on this host, and has not let go."""
    return _is_shown(mark) is True


def has_ended(mark: str) -> bool:
    """True only where it is certain that the holder has let go or died."""
    return _is_shown(mark) is False
