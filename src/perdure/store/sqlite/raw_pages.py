"""Rows read straight from a SQLite file's pages, for when SQLite itself refuses the file.

It follows https://www.sqlite.org/fileformat2.html, trusts no pointer, and needs neither the schema nor a tree's root.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from perdure import system

_TABLE_LEAF = 0x0D
_LOG_MAGIC = {0x377F0682: "<", 0x377F0683: ">"}  # and the byte order of the log's checksums
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}


def rows(database: Path, page_size: int) -> Iterator[tuple[int, list[Any]]]:
    """The rowid and the values of every row that can still be decoded, of whichever table."""
    with ExitStack() as stack:
        main, log = (
            stack.enter_context(open(path if path.is_file() else os.devnull, "rb"))
            for path in (database, Path(f"{database}-wal"))
        )
        pages = _Pages(main, log, page_size)
        for number in range(2, pages.count + 1):
            page = pages.read(number)
            if len(page) == page_size and page[0] == _TABLE_LEAF:
                for place in range(min(int.from_bytes(page[3:5]), page_size // 4)):
                    try:
                        yield pages.cell(page, int.from_bytes(page[8 + 2 * place : 10 + 2 * place]))
                    except (IndexError, ValueError, KeyError, struct.error):
                        continue


class _Pages:
    """The database as of the last whole commit in its log."""

    def __init__(self, main: BinaryIO, log: BinaryIO, size: int) -> None:
        self._main, self._log, self._size = main, log, size
        self._logged: dict[int, int] = {}
        self.count = os.fstat(main.fileno()).st_size // size
        self._read_log()

    def _read_log(self) -> None:
        header = self._log.read(32)
        order = _LOG_MAGIC.get(int.from_bytes(header[:4]))
        if order is None or len(header) < 32:
            return
        sums = struct.unpack(">II", header[24:])
        uncommitted: dict[int, int] = {}
        while len(frame := self._log.read(24 + self._size)) == 24 + self._size and frame[8:16] == header[16:24]:
            first, second = sums
            for left, right in struct.iter_unpack(order + "II", frame[:8] + frame[24:]):
                first = (first + left + second) & 0xFFFFFFFF
                second = (second + right + first) & 0xFFFFFFFF
            if (sums := (first, second)) != struct.unpack(">II", frame[16:24]):
                return
            number, pages_after_commit = struct.unpack(">II", frame[:8])
            uncommitted[number] = self._log.tell() - self._size
            if pages_after_commit:
                self._logged |= uncommitted
                self.count, uncommitted = pages_after_commit, {}

    def read(self, number: int) -> bytes:
        if number in self._logged:
            return system.read_at(self._log.fileno(), self._size, self._logged[number])
        return (
            system.read_at(self._main.fileno(), self._size, (number - 1) * self._size)
            if 0 < number <= self.count
            else b""
        )

    def cell(self, page: bytes, offset: int) -> tuple[int, list[Any]]:
        length, offset = _varint(page, offset)
        rowid, offset = _varint(page, offset)
        if length > self.count * self._size:
            raise ValueError("longer than the file")
        most, least = self._size - 35, (self._size - 12) * 32 // 255 - 23
        local = length if length <= most else least + (length - least) % (self._size - 4)
        local = least if local > most else local
        payload = bytearray(page[offset : offset + local])
        following = page[offset + local : offset + local + 4]
        while len(payload) < length:
            if len(overflow := self.read(int.from_bytes(following))) < self._size:
                raise ValueError("its overflow is lost")
            following = overflow[:4]
            payload += overflow[4:]
        return rowid, _record(bytes(payload[:length]))


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for place in range(offset, offset + 8):
        value = value << 7 | data[place] & 0x7F
        if data[place] < 0x80:
            return value, place + 1
    return value << 8 | data[offset + 8], offset + 9


def _record(payload: bytes) -> list[Any]:
    header_end, offset = _varint(payload, 0)
    values: list[Any] = []
    start = header_end
    while offset < header_end:
        kind, offset = _varint(payload, offset)
        size = 0 if kind in (0, 8, 9) else 8 if kind == 7 else (kind - 12) // 2 if kind >= 12 else _INTEGER_SIZES[kind]
        data, start = payload[start : start + size], start + size
        if kind >= 12:
            values.append(data.decode() if kind % 2 else data)
        elif kind == 7:
            values.append(struct.unpack(">d", data)[0])
        else:
            values.append(None if kind == 0 else kind - 8 if kind >= 8 else int.from_bytes(data, signed=True))
    if start != len(payload):
        raise ValueError("its values do not fill it")
    return values
