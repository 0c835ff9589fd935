"""What a probe is given and what it gives back, and reading files and folders within limits."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from perdure import system
from perdure.structs import Record, Struct
from perdure.system import children, limits, settings, values
from perdure.system.sandbox import Sandbox
from perdure.system.text import MARKS, comparable, decode, storable

Opened = tuple[os.stat_result, int]  # a file's status as it was read, and the time just before, in nanoseconds
Reader = Callable[[str, dict[str, Any], float], Any]  # from a tool's name, its arguments and a time limit to its value


class Unreadable(Exception):
    """The world could not be read, so the check neither held nor failed."""


class NotUnderstood(Unreadable):
    """The check does not fit what it reads, so it could never hold. An action with such a check is refused."""


class Place(Record, kw_only=False):
    """Where a check runs."""

    workspace: Path
    store: Path | None = None
    pins: dict[str, dict[str, str]] | None = None  # the hashes that its pinned files must still have
    env: dict[str, str | None] = {}
    sandbox: Sandbox | None = None
    require_host: Callable[[str], None] = lambda _: None  # raises Unreadable for a host that is out of bounds
    in_worktree: bool = False  # a linked one, which may have been removed with all that was done in it

    def capture(self, command: children.CommandLine, env: dict[str, str | None], timeout: float) -> children.Captured:
        if self.sandbox:
            command, env = self.sandbox.launch(command, env)
        return children.capture(command, cwd=self.workspace, env=env, timeout=timeout)

    def path(self, target: str) -> str:
        """The full path of a target that may be relative to the workspace."""
        try:
            return system.locate(self.workspace, target)
        except OSError as error:
            raise Unreadable(error.strerror) from None


class Reading(Struct):
    """What a check read. The matchers judge `value`; `shown`, if given, is what the evidence says was seen."""

    value: Any = None
    absent: bool = False  # the target is not there
    flawed: bool = False  # it is there, and fails an option of the check's own kind
    shown: str | None = None  # what to say was seen, where the value does not say it
    state: object = None  # what was read beside the value: an exit status, a dirty work tree
    sha256: str | None = None  # of the raw bytes, where there are any
    binary: bool = False  # the value is only a summary, and no text equals it
    is_foreign: bool = False  # not read as text, but it may be text in another encoding
    is_western: bool = False  # read a byte to a character, which a word or two of any encoding can pass for
    oversize: bool = False  # the value is only a summary, because the target is past the size limit
    partial: str | None = (
        None  # why this may be only a part of it: what is found there counts, and what is not does not
    )
    parsed: Any = None  # the value as matchers should read it, if that differs: pages joined, numerals as written
    format: str | None = None  # of a value that is text, if its source says
    malformed: bool = False  # a file is not in the format that its name gives, so it has no value
    opened: Opened | None = None  # of a file whose bytes are all that was read
    document: Any = None  # the value once it has been parsed, for the next check that shares this reading
    fingerprint: str | None = None  # what stands for the value, if it can be written in several ways

    def digest(self) -> str:
        """Equal for two readings exactly when the world read the same."""
        if self.absent or self.state is not None:
            return values.digest(["absent", self.state] if self.absent else ["state", self.state, self.value])
        return value_digest(self.fingerprint or self.value)


def value_digest(value: Any) -> str:
    if isinstance(value, str):
        return hashlib.sha256(value.encode(errors="backslashreplace")).hexdigest()
    return values.digest(["typed", value])


def missing(why: str, value: Any = None) -> Reading:
    """The world answered that the thing is not there. `why` says so, and `equals` compares with `value`."""
    return Reading(absent=True, shown=why, value=value)


def as_data(value: Any, name: str) -> Any:
    """What a user's code read, as JSON. Work not yet done, or an error, is no value, and as text would be "there"."""
    if isinstance(value, Iterator | AsyncIterator | Awaitable | BaseException):
        raise Unreadable(f"{name} is of the type {type(value).__name__}, which is not data")
    return values.plain(value, name)


def of_value(value: Any) -> Reading:
    """What a user's code returned. None and False mean "not there", or a bare check of them would hold."""
    return Reading(value=value, absent=value is None or value is False, state=False if value is False else None)


def of_bytes(data: bytes, encoding: str | None = None) -> Reading:
    sha256 = hashlib.sha256(data).hexdigest()
    text = decode(data, encoding)
    if text is None:
        is_foreign = b"\0" not in data or data.startswith(MARKS)
        return Reading(value=f"{len(data):,} bytes, sha256 {sha256}", sha256=sha256, binary=True, is_foreign=is_foreign)
    is_western = not text.isascii() and len(text) + data.count(b"\r\n") == len(data)
    return Reading(value=comparable(text), sha256=sha256, is_western=is_western)


def too_large(what: str, limit: int = limits.READ_BYTES) -> str:
    size = f"{limit // limits.MIB} MiB" if limit >= limits.MIB else f"{limit // limits.KIB} KiB"
    return f"{what} is over the limit of {size}"


class regular_file:
    """Gives an open descriptor and its status. A pipe or a device is refused, since reading one may never end."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> tuple[int, os.stat_result]:
        self._descriptor = system.open_to_read(self._path)
        if stat.S_ISREG((status := system.fstat(self._descriptor)).st_mode):
            return self._descriptor, status
        os.close(self._descriptor)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(21, "Is a directory", self._path)
        raise Unreadable("it is a pipe or a device, not a regular file")

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def read_up_to(descriptor: int, size: int) -> bytes:
    chunks = []
    while size > 0 and (chunk := os.read(descriptor, min(size, 64 * limits.KIB))):
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


def file_sha256(path: str, deadline: float) -> str:
    digest = hashlib.sha256()
    with regular_file(path) as (descriptor, _):
        while chunk := os.read(descriptor, 256 * limits.KIB):
            if monotonic() > deadline:
                raise TimeoutError
            digest.update(chunk)
    return digest.hexdigest()


def entries(root: str, place: Place, deadline: float, enter: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """The name under `root` and the path of everything there, but for stores and folders not to `enter`."""
    pending, seen = [("", system.for_listing(root))], 0
    store = place.store and system.for_listing(os.path.realpath(place.store))
    while pending:
        prefix, folder = pending.pop()
        with os.scandir(folder) as listing:
            for entry in listing:
                if (seen := seen + 1) > limits.WALKED_FILES:
                    raise Unreadable(f"it holds over {limits.WALKED_FILES:,} files, the limit")
                if monotonic() > deadline:
                    raise TimeoutError
                name = prefix + storable(entry.name)
                if entry.is_dir(follow_symlinks=False):
                    if entry.name == settings.STORE_FOLDER or os.path.realpath(entry.path) == store or not enter(name):
                        continue
                    pending.append((name + "/", entry.path))
                yield name, entry.path


def fingerprint(path: str, deadline: float) -> str:
    if os.path.islink(path):
        return "link to " + storable(os.readlink(path))
    if os.path.isfile(path):
        return file_sha256(path, deadline)
    return "folder" if os.path.isdir(path) else "special file"
