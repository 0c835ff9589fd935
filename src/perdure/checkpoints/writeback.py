"""Putting a workspace back to a snapshot.

Every path is reached a folder at a time without following links, so nothing is written outside the workspace. Nothing
is replaced or removed unless it still is exactly what the undo snapshot holds.
"""

from __future__ import annotations

import contextlib
import hashlib
import stat
from collections.abc import Iterator
from pathlib import Path

from perdure.checkpoints import scan
from perdure.checkpoints.snapshot import Difference, Entry, Snapshot
from perdure.store.tables import blobs
from perdure.system import crash, durable
from perdure.system.folders import Folder

# One name, so that a restore run again clears what a killed one left. Snapshots skip it, as they do a store.
_DRAFT = ".perdure-restoring"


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
def _parent(root: Path, path: str, then: Snapshot, *, create: bool) -> Iterator[tuple[Folder, str]]:
    *folders, name = parts = path.removesuffix("/").split("/")
    if any(part in ("", ".", "..") or scan.is_never_touched(part) for part in parts):
        raise _Refused("it is not a path that a restore may write")
    with contextlib.ExitStack() as opened:
        folder = opened.enter_context(Folder.at(root))
        for depth, part in enumerate(folders, 1):
            if create and folder.status(part) is None:
                saved = then.folder("/".join(folders[:depth]) + "/")
                folder.make_folder(part, (saved.mode if saved else 0o755) | 0o700)
            folder = opened.enter_context(folder.enter(part))
        with folder.writable():
            yield folder, name


def _require_saved(folder: Folder, name: str, difference: Difference, undo: Snapshot) -> None:
    if (status := folder.status(name)) is None:
        return
    found = None
    if stat.S_ISLNK(status.st_mode):
        found = Entry("link", 0, folder.read_link(name))
    elif stat.S_ISREG(status.st_mode):
        with open(folder.open(name), "rb") as file:
            found = Entry("file", stat.S_IMODE(status.st_mode), hashlib.file_digest(file, "sha256").hexdigest())
    if found is None or found.as_kept() not in [one.as_kept() for one in (difference.now, difference.then) if one]:
        why = undo.reason_skipped(difference.path)
        raise _Refused(f"what is there could not be saved ({why})" if why else "what is there now is not saved")


def _remove(folder: Folder, name: str, difference: Difference, undo: Snapshot) -> None:
    if difference.path.endswith("/"):
        folder.remove_folder(name)  # fails, as it should, if it holds anything that was not saved
    else:
        _require_saved(folder, name, difference, undo)
        folder.remove(name)


def _put(folder: Folder, name: str, difference: Difference, undo: Snapshot) -> None:
    entry = difference.then
    assert entry is not None
    if entry.kind == "folder":
        if folder.status(name) is None:
            folder.make_folder(name, 0o700)
        return
    with contextlib.suppress(FileNotFoundError):
        folder.remove(_DRAFT)
    try:
        if entry.kind == "link":
            folder.make_link(_DRAFT, entry.content)
        else:
            with open(folder.create(_DRAFT, entry.mode), "wb") as draft:
                draft.writelines(blobs.read(undo.store, entry.content))
                draft.flush()
                durable.set_mode(draft.fileno(), entry.mode)
                durable.flush(draft.fileno())
        _require_saved(folder, name, difference, undo)
        # A rename is whole or not at all, and does not write through a hard link.
        folder.rename(_DRAFT, name)
    finally:
        with contextlib.suppress(FileNotFoundError):
            folder.remove(_DRAFT)


def _set_mode(folder: Folder, name: str, difference: Difference, undo: Snapshot) -> None:
    assert difference.then is not None
    with folder.enter(name) as inner:
        inner.set_mode(difference.then.mode)
