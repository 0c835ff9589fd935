"""Reading a store whose files this process cannot write, without adding a file to it.

SQLite's readers and writers agree through an index of the log, which exists only while some program has the store open.
Without it a reader takes no locks, so it must notice for itself that a writer has come.
"""

from __future__ import annotations

import os
from pathlib import Path

import apsw

from perdure import system
from perdure.errors import StoreError
from perdure.store.sqlite.folder import DATABASE, INDEX, LOG

_WITHOUT_LOCKS = "win32-none" if system.WINDOWS else "unix-none"
State = tuple[tuple[int, int, int] | None, ...]


def can_write(folder: Path) -> bool:
    paths = (folder, folder / DATABASE, folder / LOG, folder / INDEX)
    return all(os.access(path, os.W_OK) or not os.path.exists(path) for path in paths)


def state(folder: Path) -> State:
    """It changes with any write."""

    def of(name: str) -> tuple[int, int, int] | None:
        try:
            status = os.stat(folder / name)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return of(DATABASE), of(LOG), of(INDEX)


def connect(folder: Path) -> tuple[apsw.Connection, State | None]:
    """With the state that the files must keep for it to be right, if it takes no locks."""
    _, log, index = found = state(folder)
    how = "readonly_shm=1" if log and index else f"vfs={_WITHOUT_LOCKS}" if log else "immutable=1"
    uri = f"{(folder / DATABASE).absolute().as_uri()}?{how}"
    connection = apsw.Connection(uri, flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    if log and not index:
        connection.pragma("locking_mode", "exclusive")  # which keeps the index in memory
    return connection, None if log and index else found


def changed(folder: Path) -> StoreError:
    return StoreError(f"another process wrote to the store {folder} while it was being read; try again")
