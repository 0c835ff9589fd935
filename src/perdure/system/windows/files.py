"""Files on Windows: opening, locking, replacing and flushing them, and their times."""

import _winapi
import ctypes
import errno
import msvcrt
import os
import stat as modes
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from perdure.system.windows import api, paths

assert sys.platform == "win32"

AnyPath = str | os.PathLike[str]
_READ, _WRITE, _LIST, _ATTRIBUTES = 0x80000000, 0x40000000, 0x1, 0x80
_SHARE_ALL, _SHARE_BUT_DELETE = 7, 3
_FOLDERS_TOO, _NOT_THROUGH_LINKS = 0x02000000, 0x00200000
_REPLACE_AND_FLUSH = 0x1 | 0x8
_AT_ONCE, _EXCLUSIVE = 0x1, 0x2
_LOCK_VIOLATION, _IN_USE = 33, (5, 32)
_EPOCH = 116_444_736_000_000_000  # 1970, in tenths of a microsecond since 1601
_ESCAPES = 0x4
_PATIENCE_SECONDS = 2.0


def _open(path: AnyPath, access: int, flags: int = 0, share: int = _SHARE_ALL) -> int:
    if "\0" in os.fspath(path):
        raise ValueError("embedded null byte")
    try:
        return api.create_file(paths.verbatim(path), access, share, None, _winapi.OPEN_EXISTING, flags, None)
    except OSError as error:
        error.filename = os.fspath(path)
        raise


@contextmanager
def _opened(path: AnyPath, access: int, flags: int = 0, share: int = _SHARE_ALL) -> Iterator[int]:
    handle = _open(path, access, _FOLDERS_TOO | flags, share)
    try:
        yield handle
    finally:
        _winapi.CloseHandle(handle)


def open_to_read(path: AnyPath, *, follow_link: bool = True) -> int:
    """Others may rename or delete the file meanwhile, which `os.open` would deny them."""
    if not follow_link and os.path.islink(path):
        raise OSError(errno.ELOOP, "it is a link", os.fspath(path))
    return msvcrt.open_osfhandle(_open(path, _READ, _FOLDERS_TOO), os.O_RDONLY | os.O_NOINHERIT)


@contextmanager
def holding_folder(path: str) -> Iterator[None]:
    """Nobody can rename it meanwhile, so its path stays true. A link, a junction or a short name is refused."""
    with _opened(path, _LIST, _NOT_THROUGH_LINKS, _SHARE_BUT_DELETE):
        is_its_name = os.path.normcase(os.path.realpath(path)) == os.path.normcase(path)
        if not (is_its_name and modes.S_ISDIR(lstat(path).st_mode)):
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory", path)
        yield


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, offset, os.SEEK_SET)
    try:
        return os.read(descriptor, size)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


def write_at(descriptor: int, data: bytes, offset: int) -> int:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.write(descriptor, data)


class _Status:
    """As other systems give it. Python's has the time of creation for `st_ctime`, and modes that anyone may write."""

    def __init__(self, status: os.stat_result, handle: int | None) -> None:
        self._status, times = status, (ctypes.c_int64 * 5)()
        if handle is not None:
            with suppress(OSError):
                api.file_information(handle, 0, times, ctypes.sizeof(times))
        self.st_ctime_ns = (times[3] - _EPOCH) * 100 if times[3] else status.st_mtime_ns  # FAT keeps none
        self.st_ctime = self.st_ctime_ns / 1e9
        self.st_blocks = -(-status.st_size // 512)
        if status.st_reparse_tag == modes.IO_REPARSE_TAG_MOUNT_POINT:
            self.st_mode = 0o755  # a junction: of no kind that is entered or saved
        elif modes.S_ISDIR(status.st_mode):
            self.st_mode = modes.S_IFDIR | 0o755
        else:
            self.st_mode = status.st_mode & ~0o133

    def __getattr__(self, name: str) -> Any:
        return getattr(self._status, name)


def _status(status: os.stat_result, path: AnyPath, flags: int) -> Any:
    with suppress(OSError), _opened(path, _ATTRIBUTES, flags) as handle:
        return _Status(status, handle)
    return _Status(status, None)


def stat(path: AnyPath | bytes) -> Any:
    return _status(os.stat(whole := paths.verbatim(os.fsdecode(path))), whole, 0)


def lstat(path: AnyPath) -> Any:
    return _status(os.lstat(paths.verbatim(path)), path, _NOT_THROUGH_LINKS)


def fstat(descriptor: int) -> Any:
    return _Status(os.fstat(descriptor), msvcrt.get_osfhandle(descriptor))


def statuses(folder: str) -> Iterator[tuple[str, Any]]:
    for name in os.listdir(paths.verbatim(folder)):
        with suppress(FileNotFoundError):
            yield name, lstat(os.path.join(folder, name))


def prepare_stream(stream: Any) -> None:
    stream.reconfigure(newline="\n", encoding=None if os.environ.get("PYTHONIOENCODING") else "utf-8")
    with suppress(OSError):  # it is no console
        api.console_mode(handle := msvcrt.get_osfhandle(stream.fileno()), ctypes.byref(mode := ctypes.c_uint32()))
        api.set_console_mode(handle, mode.value | _ESCAPES)


def _patiently(change: Callable[[], object], path: str) -> None:
    """A read-only file, and one that is open, cannot be replaced or removed. A scanner or an indexer soon lets go."""
    deadline, was_read_only = time.monotonic() + _PATIENCE_SECONDS, False
    while True:
        try:
            change()
            return
        except OSError as error:
            if error.winerror not in _IN_USE or os.path.isdir(path):
                raise
            if not was_read_only and os.path.isfile(path) and not os.access(path, os.W_OK):
                os.chmod(path, 0o666)
                was_read_only = True
            elif time.monotonic() > deadline:
                if was_read_only:
                    os.chmod(path, 0o444)
                raise PermissionError(errno.EACCES, "another program has it open, or access is denied", path) from None
            else:
                time.sleep(0.02)


def replace(source: AnyPath, target: AnyPath) -> None:
    old, new = paths.verbatim(source), paths.verbatim(target)
    if os.path.isdir(old) and os.path.isdir(new):
        os.rmdir(new)  # only an empty one, as elsewhere
    _patiently(lambda: api.move_file(old, new, _REPLACE_AND_FLUSH), new)


def remove(path: AnyPath) -> None:
    whole = paths.verbatim(path)
    _patiently(lambda: os.unlink(whole), whole)


def flush_path(path: AnyPath) -> None:
    """It takes the right to write, and not every file system can flush a folder."""
    with suppress(OSError), _opened(path, _WRITE) as handle:
        api.flush(handle)


def _place(offset: int) -> Any:
    size = ctypes.sizeof(ctypes.c_void_p) // 2  # an OVERLAPPED has two pointers, the offset, and an event
    return (ctypes.c_uint32 * 8)(*[0] * size, offset & 0xFFFFFFFF, offset >> 32)


def _lock(descriptor: int, offset: int, kind: int) -> bool:
    try:
        api.lock_file(msvcrt.get_osfhandle(descriptor), _AT_ONCE | kind, 0, 1, 0, _place(offset))
    except OSError as error:
        if error.winerror != _LOCK_VIOLATION:
            raise
        return False
    return True


def _unlock(descriptor: int, offset: int) -> None:
    with suppress(OSError):  # it was not held
        api.unlock_file(msvcrt.get_osfhandle(descriptor), 0, 1, 0, _place(offset))


# Windows cannot say whether a byte is locked, except by locking it. So each lock has a second byte for those who only
# ask, and their asking never makes the lock itself seem taken.
def lock_byte(descriptor: int, offset: int) -> None:
    if _lock(descriptor, offset & ~1, _EXCLUSIVE):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if _lock(descriptor, offset | 1, _EXCLUSIVE):
                return
            time.sleep(0.001)
        _unlock(descriptor, offset & ~1)
    raise BlockingIOError


def unlock_byte(descriptor: int, offset: int) -> None:
    _unlock(descriptor, offset | 1)
    _unlock(descriptor, offset & ~1)


def is_byte_locked(descriptor: int, offset: int) -> bool:
    if is_free := _lock(descriptor, offset | 1, 0):
        _unlock(descriptor, offset | 1)
    return not is_free
