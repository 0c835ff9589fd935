"""Whether the files at a store's path are still the ones that a connection has open.

A file that is renamed into place has another inode. One that is copied over the old one keeps it, so each database also
has a random *serial* in its header: the high bits of SQLite's count of schema changes, which may start anywhere.
"""

from __future__ import annotations

import os
import struct
from pathlib import Path

import apsw

from perdure import system
from perdure.errors import StoreError
from perdure.store import migrations
from perdure.store.sqlite.folder import DATABASE, LOG

_CHANGE_BITS = 12
_HEADER = struct.Struct(">16s12xI8xI24xI")  # its magic, its pages, its schema changes and its application


def give_serial(connection: apsw.Connection) -> None:
    """For a new file, which nothing else has open."""
    connection.pragma("schema_version", (int.from_bytes(os.urandom(3)) % (2**19 - 2) + 1) << _CHANGE_BITS)


def _progress(connection: apsw.Connection) -> tuple[int, int] | None:
    """The schema changes and the pages of the file itself, whatever its log holds. As a pair they only grow."""
    # Read through SQLite, since closing a descriptor of our own would drop this process's locks on the file.
    magic, pages, changes, application = _HEADER.unpack(connection.read("main", 0, 0, _HEADER.size)[1])
    return (changes, pages) if (magic, application) == (b"SQLite format 3\0", migrations.APPLICATION_ID) else None


def serial(connection: apsw.Connection) -> int | None:
    """None if the header is not a store's."""
    return progress[0] >> _CHANGE_BITS if (progress := _progress(connection)) else None


def _inode(path: bytes) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


class Identity:
    """Of the database that a store first opened. It outlasts the connection, which a fork closes."""

    def __init__(self, folder: Path, connection: apsw.Connection) -> None:
        self._path, self._log = bytes(folder / DATABASE), bytes(folder / LOG)
        self._inode, self._log_inode = _inode(self._path), _inode(self._log)
        self._progress = _progress(connection) or (0, 0)
        self.examined: tuple[int, int, int] | None = None  # the last state in which it was found to be the same

    def adopt_log(self) -> None:
        """After connecting again, since a log lasts only as long as some connection does."""
        self._log_inode = _inode(self._log)

    def state(self) -> tuple[int, int, int] | None:
        """It changes with any swap, but also whenever the log is folded into the file."""
        try:
            status = system.stat(self._path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    def is_in_place(self) -> bool:
        return _inode(self._path) == self._inode

    def has_its_log(self) -> bool:
        return _inode(self._log) == self._log_inode

    def was_overwritten(self, connection: apsw.Connection) -> bool:
        if (now := _progress(connection)) == self._progress:
            return False
        if now is None or now < self._progress or now[0] >> _CHANGE_BITS != self._progress[0] >> _CHANGE_BITS:
            return True
        self._progress = now
        return False


def replaced(folder: Path) -> StoreError:
    return StoreError(
        f"the store {folder} was deleted, moved or replaced while this process had it open, so this write was refused. "
        "Open the agent again, or restart the program"
    )
