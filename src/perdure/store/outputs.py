"""What an attempt's command printed: one bounded file for each action, holding the start and the end."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from perdure.store.base import Store
from perdure.system import limits


def path_of(store: Store, action_id: str) -> Path:
    return store.folder / "output" / f"{action_id}.log"


def tail(store: Store, action_id: str, size: int = 4096) -> str:
    try:
        with open(path_of(store, action_id), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def erase(store: Store, action_id: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path_of(store, action_id).unlink()


class OutputLog:
    """Written as output arrives, so a crash keeps it. A log that cannot be written never stops the attempt."""

    _HALF = limits.OUTPUT_BYTES // 2

    def __init__(self, store: Store, action_id: str) -> None:
        self._path = path_of(store, action_id)
        self._size = 0
        self._end = bytearray()
        with contextlib.suppress(OSError):
            erase(store, action_id)

    def write(self, masked: str) -> None:
        data = masked.encode()
        room = max(0, self._HALF - self._size)
        self._size += len(data)
        self._append(data[:room])
        self._end += data[room:]
        del self._end[: -(self._HALF - 100)]

    def close(self) -> None:
        if (skipped := self._size - self._HALF - len(self._end)) > 0:
            self._append(f"\n[{skipped:,} bytes left out]\n".encode())
        self._append(bytes(self._end))

    def _append(self, data: bytes) -> None:
        if data:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(mode=0o700, exist_ok=True)
                with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                    file.write(data)
