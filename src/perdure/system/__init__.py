"""The machine under perdure: processes, locks, the clock, text and the secret screen.

All that differs between Linux, macOS and Windows is in this package. This module has the paths and the open files, and
`locks`, `durable`, `children`, `processes`, `pipes` and `folders` have the rest. A path that is stored, compared or
matched is spelled with `/` on every system.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator

LINUX = sys.platform == "linux"
WINDOWS = sys.platform == "win32"
AnyPath = str | os.PathLike[str]


class NotStarted(OSError):
    """The program could not be run at all."""


if sys.platform == "win32":
    from perdure.system.windows import files as _files
    from perdure.system.windows import paths as _paths

    BINARY, MODE_BITS = os.O_BINARY, 0o200
    slashed, normal, relative, is_absolute = _paths.slashed, _paths.normal, _paths.relative, _paths.is_absolute
    real, locate, from_shell, program_name = _paths.real, _paths.locate, _paths.from_shell, _paths.program_name
    for_listing = _paths.for_listing
    open_to_read, read_at, write_at = _files.open_to_read, _files.read_at, _files.write_at
    stat, lstat, fstat, replace = _files.stat, _files.lstat, _files.fstat, _files.replace
    remove, statuses, prepare_stream = _files.remove, _files.statuses, _files.prepare_stream
else:
    BINARY = 0  # for `os.open`, or Windows would translate line ends
    MODE_BITS = 0o7777  # those that a file keeps
    slashed = for_listing = os.fspath
    normal = os.path.normpath
    relative = os.path.relpath  # on Windows, the whole path if it is on another drive
    is_absolute = os.path.isabs
    real = os.path.realpath  # the one name of a file that has many
    read_at, write_at = os.pread, os.pwrite
    stat, lstat, fstat = os.stat, os.lstat, os.fstat  # `st_ctime_ns` is the time of the last change of any kind
    replace, remove = os.replace, os.unlink
    from_shell: Callable[[str], str] = str  # a path as a host's shell spells it
    program_name = os.path.basename

    def open_to_read(path: AnyPath, *, follow_link: bool = True) -> int:
        """Opening never waits, even for a pipe."""
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow_link else os.O_NOFOLLOW))

    def statuses(folder: str) -> Iterator[tuple[str, os.stat_result]]:
        """The name and the `lstat` of each thing in a folder."""
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(descriptor):
                try:
                    yield name, os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
        finally:
            os.close(descriptor)

    def prepare_stream(stream: object) -> None:
        """On Windows, make standard output take any text and colours, as it does here."""

    def locate(folder: AnyPath, path: str) -> str:
        """The full path. Raises OSError where finding nothing there would not prove that there is nothing."""
        if path[1:3] in (":/", ":\\") and path[0].isalpha() and not os.path.isdir(f"{folder}/{path[:2]}"):
            raise OSError(22, "it is a path on a Windows drive, which this system does not have")
        return path if path.startswith("/") else f"{folder}/{path}"


def folded(name: str) -> str:
    """Equal for names that may be one file. The usual disks of macOS and Windows ignore case, and macOS's the form."""
    if LINUX:
        return name
    import unicodedata

    return unicodedata.normalize("NFC", name.casefold())


def below(folder: AnyPath, path: AnyPath) -> str | None:
    """`path` from `folder`, or None if it is outside. Both are absolute, and no link is followed."""
    above, parts = normal(folder).rstrip("/").split("/"), normal(path).rstrip("/").split("/")
    is_inside = folded("/".join(parts[: len(above)])) == folded("/".join(above))
    return "/".join(parts[len(above) :]) or "." if is_inside else None


def leads_out(path: str) -> bool:
    """Whether a path that `normal` or `relative` gave is outside the folder that it starts from."""
    return is_absolute(path) or path.partition("/")[0] == ".."


def user_id() -> int:
    """0 for root. Windows has no such number."""
    return -1 if sys.platform == "win32" else os.geteuid()


def why_not_here(feature: str, *, macos: bool = False) -> str | None:
    """For what needs Linux, or with `macos` either of the two."""
    if LINUX or (macos and not WINDOWS):
        return None
    return f"{feature} needs Linux{' or macOS' * macos}, such as {'WSL 2' if WINDOWS else 'a container'}"
