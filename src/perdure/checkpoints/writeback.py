"""Putting a workspace back to a snapshot.

Every path is reached a folder at a time without following links, so nothing is written outside the workspace. Nothing
is replaced or removed unless it still is exactly what the undo snapshot holds.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from perdure.checkpoints import scan
from perdure.checkpoints.snapshot import Difference, Entry, Snapshot
from perdure.store.tables import blobs
from perdure.system import crash

# One name, so that a restore run again clears what a killed one left. Snapshots skip it, as they do a store.
_DRAFT = ".perdure-restoring"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class _Refused(Exception):
    pass


def write_back(root: Path, then: Snapshot, undo: Snapshot, differences: list[Difference]) -> dict[str, str]:
    """Undo these differences. Returns the paths that were left as they are, each with the reason."""
    left: dict[str, str] = {}
    # Removals come first and deepest first, which clears the way where a folder has become a file or the reverse.
    steps = [(_remove, one) for one in reversed(differences) if one.then is None]
    steps += [(_put, one) for one in differences if one.then is not None]
    steps += [(_set_mode, one) for one in reversed(differences) if one.then is not None and one.then.kind == "folder"]
    for step, difference in steps:
        if difference.path in left:
            continue
        try:
            with _parent(root, difference.path, then, create=step is _put) as (folder, name):
                step(folder, name, difference, undo)
        except _Refused as refusal:
            left[difference.path] = str(refusal)
        except OSError as error:
            left[difference.path] = error.strerror or str(error)
        crash.point("restore.file")
    return left


@contextlib.contextmanager
def _parent(root: Path, path: str, then: Snapshot, *, create: bool) -> Iterator[tuple[int, str]]:
    *folders, name = parts = path.removesuffix("/").split("/")
    if any(part in ("", ".", "..") or scan.is_never_touched(part) for part in parts):
        raise _Refused("it is not a path that a restore may write")
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for depth, part in enumerate(folders, 1):
            if create and _status(descriptor, part) is None:
                saved = then.folder("/".join(folders[:depth]) + "/")
                os.mkdir(part, (saved.mode if saved else 0o755) | 0o700, dir_fd=descriptor)
            descriptor, above = os.open(part, _FOLDER, dir_fd=descriptor), descriptor
            os.close(above)
        mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
        if not mode & stat.S_IWUSR:
            os.fchmod(descriptor, mode | stat.S_IWUSR)
        try:
            yield descriptor, name
        finally:
            if not mode & stat.S_IWUSR:
                os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


def _status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _require_saved(folder: int, name: str, difference: Difference, undo: Snapshot) -> None:
    if (status := _status(folder, name)) is None:
        return
    found = None
    if stat.S_ISLNK(status.st_mode):
        found = Entry("link", 0, os.readlink(name, dir_fd=folder))
    elif stat.S_ISREG(status.st_mode):
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            found = Entry("file", stat.S_IMODE(status.st_mode), hashlib.file_digest(file, "sha256").hexdigest())
    if found is None or found not in (difference.now, difference.then):
        why = undo.reason_skipped(difference.path)
        raise _Refused(f"what is there could not be saved ({why})" if why else "what is there now is not saved")


def _remove(folder: int, name: str, difference: Difference, undo: Snapshot) -> None:
    if difference.path.endswith("/"):
        os.rmdir(name, dir_fd=folder)  # fails, as it should, if it holds anything that was not saved
    else:
        _require_saved(folder, name, difference, undo)
        os.unlink(name, dir_fd=folder)


def _put(folder: int, name: str, difference: Difference, undo: Snapshot) -> None:
    entry = difference.then
    assert entry is not None
    if entry.kind == "folder":
        if _status(folder, name) is None:
            os.mkdir(name, 0o700, dir_fd=folder)
        return
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_DRAFT, dir_fd=folder)
    try:
        if entry.kind == "link":
            os.symlink(entry.content, _DRAFT, dir_fd=folder)
        else:
            with open(os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as draft:
                draft.writelines(blobs.read(undo.store, entry.content))
                draft.flush()
                os.fchmod(draft.fileno(), entry.mode)
                os.fsync(draft.fileno())
        _require_saved(folder, name, difference, undo)
        # A rename is whole or not at all, and does not write through a hard link.
        os.rename(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(_DRAFT, dir_fd=folder)


def _set_mode(folder: int, name: str, difference: Difference, undo: Snapshot) -> None:
    assert difference.then is not None
    descriptor = os.open(name, _FOLDER, dir_fd=folder)
    try:
        os.fchmod(descriptor, difference.then.mode)
    finally:
        os.close(descriptor)
