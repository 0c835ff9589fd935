"""The files of a store: private to their owner, ignored by git, and never half made."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from perdure import system
from perdure.errors import StoreDamaged, StoreError
from perdure.system import durable, settings
from perdure.system.locks import NativeLock

DATABASE = "store.db"
LOG, INDEX, MARK = DATABASE + "-wal", DATABASE + "-shm", DATABASE + "-mark"
PAGE_SIZE = 2048
# Written after the database exists, so a database that is missing later was lost, not yet to be made.
_MARKER = "README.txt"
_MARKER_TEXT = "This folder is a perdure store. Move or delete it only as a whole.\n"


def is_store(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (DATABASE, LOG)) or _is_marked(folder)


def _is_marked(folder: Path) -> bool:
    try:
        with open(folder / _MARKER, "rb") as marker:
            return marker.read(30) == _MARKER_TEXT.encode()[:30]
    except OSError:
        return False


def damaged(folder: Path, why: object) -> StoreDamaged:
    return StoreDamaged(
        f"the store {folder / DATABASE} is damaged ({why}). It is kept as it is; "
        f"`perdure doctor --store '{folder}'` salvages what it can into a new one"
    )


def prepare(folder: Path, build: Callable[[Path], None], wait: float = 60) -> None:
    """Make the store unless it exists. The database is built aside and renamed, so it appears whole or not at all."""
    if not is_store(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "locks").mkdir(mode=0o700, exist_ok=True)
        lock = NativeLock.take(str(folder / "locks"), "create", wait)
        if lock is None:
            raise StoreError(f"another process has been creating the store {folder} for over {wait:g} seconds")
        with lock:
            if not is_store(folder):
                _create(folder, build)
    if not os.path.exists(folder / DATABASE):
        raise damaged(folder, "the file is missing")
    if not os.path.getsize(folder / DATABASE):
        raise damaged(folder, "the file is empty")


def copy_companions(folder: Path, target: Path) -> None:
    """What a store keeps beside its database: its settings, with its policy, and its commands' output."""
    import shutil

    for path in (folder / settings.FILE_NAME, *folder.glob("output/*")):
        if path.is_file():  # their modes stay behind, or the copy of a read-only store would be read-only
            (copy := target / path.relative_to(folder)).parent.mkdir(mode=0o700, exist_ok=True)
            copy.touch(mode=0o600)
            shutil.copyfile(path, copy)


def _create(folder: Path, build: Callable[[Path], None]) -> None:
    draft = folder / "draft.db"
    for leftover in (*folder.glob("draft.db*"), folder / MARK):
        leftover.unlink(missing_ok=True)
    if set(os.listdir(folder)) <= {"locks", ".gitignore"}:  # a folder that holds other things is not ours to close
        folder.chmod(0o700)
    _write_new(folder / ".gitignore", "*\n")
    _write_new(draft, "")  # SQLite gives its own files the mode of this one
    build(draft)
    system.replace(draft, folder / DATABASE)
    durable.sync_folder(folder)
    durable.sync_folder(folder.parent)
    _write_new(folder / _MARKER, _MARKER_TEXT)


def _write_new(path: Path, text: str) -> None:
    if not path.exists() or not path.stat().st_size:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(text.encode())
