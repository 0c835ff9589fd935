"""What an attempt's command printed: one bounded log for each action, holding the start and the end."""

from __future__ import annotations

import contextlib

from perdure.store.base import Store
from perdure.system import limits


def tail(store: Store, action_id: str, size: int = 4096) -> str:
    return store.output(action_id, size).decode(errors="replace")


class OutputLog:
    """Written as output arrives, so a crash keeps it. A log that cannot be written never stops the attempt."""

    _HALF = limits.OUTPUT_BYTES // 2

    def __init__(self, store: Store, action_id: str) -> None:
        self._store, self._action_id = store, action_id
        self._size = 0
        self._end = bytearray()
        with contextlib.suppress(OSError):
            store.erase_output(action_id)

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
            self._store.add_output(self._action_id, data)
