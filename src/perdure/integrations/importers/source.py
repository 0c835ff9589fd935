"""The input of one import: its files as text, however they were saved, and how far it has been read."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TextIO

from perdure import BadInput, TooLarge
from perdure.system import limits

MIB = limits.MIB
RECORD_CHARS = 16 * MIB
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WESTERN = "perdure.cp1252"
UNDECODED = re.compile("[\udc80-\udcff]+")


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "surrogateescape"), error.end


# Byte by byte, so that a line appended by another program does not spoil the UTF-8 around it.
codecs.register_error(_WESTERN, _as_western)


@dataclass
class Source:
    """The file or folder that is being imported."""

    path: Path
    date_order: str | None = None
    encoding: str | None = None
    text_field: str | None = None
    notes: dict[str, None] = field(default_factory=dict)
    _files_read: float | None = None
    _file: BinaryIO | None = None

    def note(self, text: str) -> None:
        self.notes[text] = None

    def share_read(self) -> float:
        if self._files_read is not None:
            return self._files_read
        if self._file is None or self._file.closed:
            return 1.0
        return self._file.tell() / max(1, os.fstat(self._file.fileno()).st_size)

    def name_of(self, path: Path) -> str:
        return path.name if path == self.path else path.relative_to(self.path).as_posix()

    def counting(self, paths: Sequence[Path]) -> Iterator[Path]:
        for number, path in enumerate(paths):
            self._files_read = number / len(paths)
            yield path

    @contextmanager
    def open(self, path: Path | None = None) -> Iterator[TextIO]:
        """Text with `\\n` line ends and no byte-order mark. Bytes that are not text come as lone surrogates."""
        path = path or self.path
        try:
            if not path.is_file():
                raise BadInput(f"{path} is {'a folder, and this format is one file' if path.is_dir() else 'no file'}")
            with path.open("rb") as self._file:
                encoding, errors = self._encoding_of(self._file, self.name_of(path))
                self._file.seek(0)
                with io.TextIOWrapper(self._file, encoding, errors) as text:
                    yield text
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError as error:
            raise BadInput(f"{path} is damaged, or --encoding is wrong: {error}") from None

    def head(self, path: Path | None = None) -> str:
        """The start of the text, to tell its format by."""
        with self.open(path) as text:
            return text.read(MIB // 4)

    def whole(self, limit: int, path: Path | None = None) -> str:
        with self.open(path) as text:
            if os.fstat(text.fileno()).st_size > limit:
                raise TooLarge(f"{path or self.path} is larger than {limit // MIB} MiB, the limit for its format")
            return text.read()

    def _encoding_of(self, file: BinaryIO, name: str) -> tuple[str, str]:
        start = file.read(4096)
        if marked := next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None):
            return marked, "strict"
        if start.startswith(codecs.BOM_UTF8) or (self.encoding and codecs.lookup(self.encoding).name == "utf-8"):
            return "utf-8-sig", "surrogateescape"
        if self.encoding:
            return self.encoding, "surrogateescape"
        for high, low, encoding in ((start[1::2], start[::2], "utf-16-le"), (start[::2], start[1::2], "utf-16-be")):
            if high.count(0) > len(high) * 0.3 and low.count(0) < len(low) * 0.1:
                return encoding, "strict"
        if start.startswith((b"PK\x03\x04", b"\x1f\x8b")) or start.count(0) > 2 + len(start) // 50:
            raise BadInput(f"{name} holds binary data, not text; unpack an archive, and save a spreadsheet as CSV")
        file.seek(0)
        lengths = [0, 0]  # bytes that are not UTF-8: in short runs, as accents are, and in whole words
        for chunk in codecs.iterdecode(iter(lambda: file.read(MIB), b""), "utf-8", "surrogateescape"):
            for run in () if chunk.isascii() else UNDECODED.findall(chunk):
                lengths[len(run) > 3] += len(run)
        if lengths[1] * 3 > lengths[0]:
            raise BadInput(f"{name} is not UTF-8, UTF-16 or Windows-1252; give --encoding, like cp1251 or shift_jis")
        if lengths[0]:
            self.note(f"{name} is not UTF-8, and was read as Windows-1252; --encoding names another")
        return "utf-8", _WESTERN
