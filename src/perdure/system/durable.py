"""Writing a file so that it is whole or as it was, and outlasts a power cut once the call returns."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from perdure import system
from perdure.system import ids


def flush(descriptor: int) -> None:
    """On macOS `fsync` only hands the data to the drive, which may keep it in its cache."""
    if not system.LINUX and sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError, AttributeError):  # as on a network share, where `fsync` is all there is
            fcntl.fcntl(descriptor, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """A file's name is on disk only once its folder is."""
    if sys.platform == "win32":
        from perdure.system.windows import files

        files.flush_path(folder)
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_NONBLOCK)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def set_mode(descriptor: int, mode: int) -> None:
    """Windows takes all that it keeps of a mode as a file is made."""
    if sys.platform != "win32":
        os.fchmod(descriptor, mode)


def free_bytes(folder: Path) -> int:
    if sys.platform == "win32":
        import shutil

        return shutil.disk_usage(folder).free
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def sync_path(path: Path, top: Path) -> None:
    """Flush a file that another program wrote or removed, with its folders up to `top`, as far as that is allowed."""
    for one in (path, path.parent, *(folder for folder in path.parents[1:] if folder.is_relative_to(top))):
        with contextlib.suppress(OSError):
            if one.is_dir() or one.is_file():  # opening a device can have an effect
                sync_folder(one)  # which works for a file too


def make_folders(folder: Path) -> None:
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False, tag: str | None = None) -> Iterator[BinaryIO]:
    """Unless it is `private`, a file keeps its owner and mode. A write with a `tag` clears what a kill left of one."""
    draft = path.with_name(f".perdure-{tag or ids.random('')}")
    draft.unlink(missing_ok=True)
    try:
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | system.BINARY, 0o600 if private else 0o666), "wb"
        ) as file:
            if not private and sys.platform != "win32" and path.exists():
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), path.stat().st_uid, path.stat().st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            flush(file.fileno())
        system.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
