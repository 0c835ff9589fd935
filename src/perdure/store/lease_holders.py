"""What can be known of a lease's holder without the database: on its own host, whether it is still there.

A *mark* names a host and a lock that the holder keeps on it. Processes are on one host when they share that file of
locks, a running kernel and a view of each other's pids. Any others could be anywhere.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import blake2b
from time import monotonic

from perdure.errors import StoreError
from perdure.system import forks, presence
from perdure.system.locks import Lock, NativeLock


@cache
def _place(temporary: str) -> tuple[str, str]:
    folder = os.path.join(temporary, f"perdure-{os.geteuid()}")
    kernel = os.uname().nodename
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        kernel = boot.read() + os.readlink("/proc/self/ns/pid")
    return folder, kernel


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
    if not stat.S_ISDIR(home.st_mode) or home.st_uid != os.geteuid() or home.st_mode & 0o022:
        raise StoreError(f"{folder} is not this user's alone, so it cannot hold locks; set TMPDIR to another folder")
    return folder, blake2b(f"{kernel} {file.st_dev} {file.st_ino}".encode(), digest_size=8).hexdigest()


def lock(name: str, wait: float = 0) -> Lock | None:
    return NativeLock.take(_here()[0], name, wait)


_signs: dict[str, presence.Signs] = {}  # by the host's name


@lru_cache(maxsize=1)
def _signs_for(temporary: str | None, second: int) -> tuple[str, presence.Signs]:
    """Kept for a second. A mark from a host that is no more proves nothing to anyone, which is safe."""
    folder, host = _here()
    with forks.postponed:
        signs = _signs[host] = _signs.get(host) or presence.Signs(folder)
    return host, signs


os.register_at_fork(after_in_child=_signs.clear)
os.register_at_fork(after_in_child=_signs_for.cache_clear)


def new_mark() -> tuple[str, Callable[[], None]]:
    """A mark, and what to call when its holder lets go."""
    host, signs = _signs_for(os.environ.get("TMPDIR"), int(monotonic()))
    token, release = signs.new()
    return f"{host}-{token}", release


def _is_shown(mark: str) -> bool | None:
    folder, here = _here()
    host, _, token = mark.partition("-")
    return presence.is_shown(folder, token) if host == here else None


def is_here(mark: str) -> bool:
    """True only where it is certain that the holder is on this host, and has not let go."""
    return _is_shown(mark) is True


def has_ended(mark: str) -> bool:
    """True only where it is certain that the holder has let go or died."""
    return _is_shown(mark) is False
