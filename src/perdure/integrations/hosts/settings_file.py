"""A host's settings file, written back as it was saved: same encoding, mode and link, and whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
import difflib
import os
import stat
from pathlib import Path

from perdure.errors import BadInput, TooLarge
from perdure.system import durable, limits

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_MOST_BYTES = limits.MIB


class SettingsFile:
    def __init__(self, project: Path, name: str) -> None:
        self.name, self._project, self._path = name, project, project / name
        self._target = Path(os.path.realpath(self._path))
        self._data = self._read()
        data = self._data or b""
        self._mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark, "utf-8")
        try:
            self.before = self.text = data[len(self._mark) :].decode(self._encoding, "surrogateescape")
        except UnicodeError as error:
            raise self.refusal(error) from None

    def _read(self) -> bytes | None:
        try:
            status = self._target.stat()
            if not stat.S_ISREG(status.st_mode):
                raise self.refusal("it is not a file")
            if status.st_size > _MOST_BYTES:
                raise TooLarge(f"{self.name} has {status.st_size:,} bytes; the limit is {_MOST_BYTES:,}")
            return self._target.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self.refusal(error.strerror) from None

    def refusal(self, why: object) -> BadInput:
        return BadInput(f"cannot edit {self.name}: {why}. No file was changed")

    @property
    def change(self) -> str:
        if self.text == self.before:
            return "unchanged"
        is_empty = self.text.strip() in ("", "{}") and not self._path.is_symlink()
        return "created" if self._data is None else "removed" if is_empty else "changed"

    def diff(self) -> str:
        """With no lines of context, which could hold a key."""
        after = "" if self.change == "removed" else self.text
        lines = difflib.unified_diff(
            self.before.splitlines(), after.splitlines(), self.name, self.name, n=0, lineterm=""
        )
        return "\n".join(lines)

    def require_writable(self) -> None:
        nearest = next(path for path in (self._target, *self._target.parents) if path.exists())
        if self.change != "unchanged" and not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222):
            raise self.refusal("it is read-only")

    def save(self) -> None:
        try:
            if self.change != "unchanged" and self._read() != self._data:
                raise BadInput(f"another program changed {self.name} just now; run the command again")
            if self.change == "removed":
                self._path.unlink()
                if self._path.parent != self._project:
                    with contextlib.suppress(OSError):  # it holds other things
                        self._path.parent.rmdir()
            elif self.change != "unchanged":
                self._write(self._mark + self.text.encode(self._encoding, "surrogateescape"))
        except OSError as error:
            raise BadInput(f"cannot write {self.name}: {error.strerror}") from None

    def _write(self, data: bytes) -> None:
        durable.make_folders(self._target.parent)
        with durable.replacing(self._target) as file:
            file.write(data)
