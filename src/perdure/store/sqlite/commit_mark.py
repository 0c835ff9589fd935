"""A few bytes beside the database that name its last commit. SQLite takes a log that was cut short for a whole one.

The mark is written after the commit is on disk, and is not flushed. So a kill or a power cut can leave it behind the
database, or unreadable, but never ahead. One that is ahead proves that acknowledged commits are gone.
"""

from __future__ import annotations

import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perdure import system
from perdure.errors import StoreError
from perdure.store.base import Store
from perdure.store.sqlite.folder import DATABASE, LOG, MARK
from perdure.system import durable

_FIELDS = struct.Struct(">IQQ")


class Mark(NamedTuple):
    serial: int  # of the database that the commit was made in
    agent: int = 0  # whose journal it added to, and which entry; 0 before the first commit
    seq: int = 0

    def is_ahead_of(self, store: Store) -> bool:
        has_it = "SELECT 1 FROM agents WHERE n = ? AND (head_seq >= ? OR deleted_at IS NOT NULL)"
        return bool(self.seq) and not store.scalar(has_it, (self.agent, self.seq))


def read(folder: Path) -> Mark | None:
    try:
        with open(folder / MARK, "rb", buffering=0) as file:
            data = file.read(_FIELDS.size + 4)
    except OSError:
        return None
    fields, checksum = data[: _FIELDS.size], data[_FIELDS.size :]
    return Mark(*_FIELDS.unpack(fields)) if checksum == zlib.crc32(fields).to_bytes(4) else None


class MarkFile:
    """A mark that cannot be written is left out, since it must never stop a commit."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = -1
        with suppress(OSError):
            self._descriptor = os.open(folder / MARK, os.O_WRONLY | os.O_CREAT | system.BINARY, 0o600)

    def write(self, serial: int, agent: int = 0, seq: int = 0, *, flush: bool = False) -> None:
        fields = _FIELDS.pack(serial, agent, seq)
        try:
            system.write_at(self._descriptor, fields + zlib.crc32(fields).to_bytes(4), 0)
            if flush:
                durable.flush(self._descriptor)
        except OSError:
            return

    def exists(self) -> bool:
        """Under whatever name."""
        return self._descriptor >= 0 and os.fstat(self._descriptor).st_nlink > 0

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close


def foreign_log(folder: Path) -> StoreError:
    return StoreError(
        f"{folder / DATABASE} was replaced, and the log beside it is the old database's, which would damage it. "
        f"Stop whatever uses the store, and delete {LOG} and {DATABASE}-shm. "
        f"If the log was copied here with the database, delete {MARK} instead"
    )
