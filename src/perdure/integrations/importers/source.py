"""The input of one import, as text however its files were saved, and the rows that a reader makes of it."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from perdure import BadInput, TooLarge
from perdure.system import limits
from perdure.system.text import MARKS, NOT_TEXT, encoding_of

MIB = limits.MIB
SAMPLE_BYTES = 64 * limits.KIB
RECORD_CHARS = 16 * MIB
_WESTERN = "perdure.cp1252"
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b")
_NO_SURROGATES = bytes.maketrans(bytes(range(0xD8, 0xE0)), b"\xe9" * 8)
_DEFINED = bytes.maketrans(b"\x81\x8d\x8f\x90\x9d", b"\x83" * 5)  # Windows-1252 lacks these; their lines are reported
UNDECODED = re.compile("[\udc80-\udcff]+")
TEXT = ("text", "memory", "content", "fact", "note", "observation", "body", "message", "notes", "memories")
DATE = ("occurred", "createdat", "created", "date", "timestamp", "datetime", "when", "modified", "updatedat")
SCOPE = ("scope", "userid")
KINDS = ("fact", "observation", "event", "decision", "lesson", "preference")
KNOWN = frozenset([*TEXT, *DATE, *SCOPE, "kind", "speaker", "thread", "meta", "metadata", "id"])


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
        """The codec and its error handler."""
        start = file.read(4)
        named = None if start.startswith(MARKS) else self.encoding  # a folder may hold files of both kinds
        sample = b"" if named else _sample(file)
        encoding = named or encoding_of(sample)
        has_zeros = encoding in ("utf-8", "cp1252") and sample.count(0) > 2 + len(sample) // 50
        if encoding is None or has_zeros or start.startswith(_ARCHIVES):
            mend = "give --encoding, like cp1251 or shift_jis; unpack an archive, and save a spreadsheet as CSV"
            raise BadInput(f"{name} holds {NOT_TEXT}; {mend}")
        if encoding == "cp1252" and not named:
            self.note(f"{name} is not UTF-8, and was read as Windows-1252; --encoding names another")
            return "utf-8-sig", _WESTERN
        codec = codecs.lookup(encoding).name
        if codec.startswith(("utf-16", "utf-32")):
            return codec, "strict"
        return "utf-8-sig" if codec == "utf-8" else codec, "surrogateescape"


def _sample(file: BinaryIO) -> bytes:
    """The parts that show a file's encoding, since a file may not fit in memory."""
    file.seek(0)
    start = file.read(SAMPLE_BYTES)
    if mark := next((mark for mark in (codecs.BOM_UTF32_LE, *MARKS) if start.startswith(mark)), None):
        return mark
    if start.count(0) * 8 > len(start):  # UTF-16 or binary; a character that the cut split must not spoil it
        return start[: len(start) & ~1].translate(_NO_SURROGATES)
    file.seek(0)
    sample = bytearray()
    for text in codecs.iterdecode(iter(lambda: file.read(SAMPLE_BYTES), b""), "utf-8", "surrogateescape"):
        if not text.isascii() and UNDECODED.search(text):
            # Without the UTF-8 around them, or one damaged line would make a whole file foreign.
            sample += re.sub("[^\0-\x7f\udc80-\udcff]", "", text).encode(errors="surrogateescape")
            if len(sample) > 16 * SAMPLE_BYTES:
                break
    return bytes(sample).translate(_DEFINED) or start.decode(errors="ignore").encode()


@dataclass(kw_only=True, slots=True)
class Row:
    """One memory, with its values as the file spelled them. `where` is its place in the input, like `line 3`."""

    where: str
    text: Any
    when: Any = None
    scope: Any = None
    kind: str = "fact"
    speaker: Any = None
    thread: Any = None
    meta: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Rejected:
    """A record that is wrong: its place in the input, and why. The import goes on, and exits with 1."""

    where: str
    reason: str


@dataclass(slots=True)
class Skipped:
    """A record that is no memory by its format's own rules: its place in the input, and why."""

    where: str
    reason: str


Rows = Generator[Row | Rejected | Skipped, None, None]
Record = tuple[str, dict[str, Any]]  # its place, and its fields


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`Created At`, `createdAt` and `created_at` are one name."""
    return re.sub(r"[\W_]+", "", name).casefold()


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def text_names(text_field: str | None) -> tuple[str, ...]:
    return (plain_name(text_field),) if text_field else TEXT


def take(fields: dict[str, Any], names: Iterable[str]) -> Any:
    """Remove and return the first of these fields that has a value."""
    spelled = {plain_name(name): name for name, value in reversed(fields.items()) if not is_blank(value)}
    return next((fields.pop(spelled[name]) for name in names if name in spelled), None)


def as_meta(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that have a value, with those of a nested `metadata` or `meta` table brought up beside them."""
    meta = {name: value for name, value in fields.items() if not is_blank(value)}
    for name in [name for name in meta if plain_name(name) in ("meta", "metadata")]:
        if isinstance(meta[name], dict) and not meta[name].keys() & meta.keys():
            meta |= meta.pop(name)
    return meta


def from_fields(where: str, fields: dict[str, Any], text_field: str | None) -> Row | Rejected:
    """A row by its fields' names. Any other field, `check` and `status` among them, is only metadata."""
    present = set(map(plain_name, fields))
    # Only the first: where `text` is empty, a `note` beside it is not the memory.
    named = [name for name in text_names(text_field) if name in present][:1]
    if (text := take(fields, named)) is None:
        if named:
            return Rejected(where, "the text is empty")
        return Rejected(where, f"it has no field `{text_field or 'text'}`; --text-field names another")
    row = Row(where=where, text=text, when=take(fields, DATE), scope=take(fields, SCOPE))
    row.speaker, row.thread = take(fields, ["speaker"]), take(fields, ["thread"])
    if (kind := take(fields, ["kind"])) is not None and str(kind).strip().lower() in KINDS:
        row.kind, kind = kind.strip().lower(), None
    row.meta = as_meta(fields | {"kind": kind})
    if row.scope is None:
        row.scope = take(row.meta, ["userid"])  # from a nested `metadata`
    return row


def each(records: Iterable[Record | Rejected], read: Callable[[str, dict[str, Any]], Rows]) -> Rows:
    for record in records:
        yield from [record] if isinstance(record, Rejected) else read(*record)
