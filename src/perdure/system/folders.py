"""Changing what is in a folder without following a link, so that nothing is written outside it."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from perdure import system

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | system.BINARY

if sys.platform == "win32":
    from perdure.system.windows import files, paths

    class Folder:
        def __init__(self, path: str) -> None:
            self._path = path

        @classmethod
        @contextmanager
        def at(cls, path: system.AnyPath) -> Iterator[Folder]:
            yield cls(os.path.realpath(path))

        def _of(self, name: str) -> str:
            if why := paths.why_not_a_name(name):
                raise OSError(errno.EINVAL, why)
            return paths.verbatim(os.path.join(self._path, name))

        @contextmanager
        def enter(self, name: str) -> Iterator[Folder]:
            with files.holding_folder(self._of(name)):
                yield Folder(self._of(name))

        @contextmanager
        def writable(self) -> Iterator[None]:
            yield

        def set_mode(self, mode: int) -> None:
            """A folder has none."""

        def status(self, name: str) -> os.stat_result | None:
            with suppress(FileNotFoundError):
                return files.lstat(self._of(name))
            return None

        def read_link(self, name: str) -> str:
            return os.readlink(self._of(name))

        def open(self, name: str) -> int:
            return files.open_to_read(self._of(name), follow_link=False)

        def create(self, name: str, mode: int) -> int:
            return os.open(self._of(name), _NEW, mode)

        def make_folder(self, name: str, mode: int) -> None:
            os.mkdir(self._of(name))  # with 0o700, it would not inherit who may use the workspace

        def make_link(self, name: str, target: str) -> None:
            os.symlink(target, self._of(name), os.path.isdir(os.path.join(self._path, target)))

        def rename(self, old: str, new: str) -> None:
            files.replace(self._of(old), self._of(new))

        def remove(self, name: str) -> None:
            files.remove(self._of(name))

        def remove_folder(self, name: str) -> None:
            with self.enter(name):  # `rmdir` would take a junction too
                pass
            os.rmdir(self._of(name))

else:

    class Folder:
        """Its methods take the name of something directly in it."""

        def __init__(self, descriptor: int) -> None:
            self._descriptor = descriptor

        @classmethod
        @contextmanager
        def at(cls, path: system.AnyPath, flags: int = 0, above: int | None = None) -> Iterator[Folder]:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | flags, dir_fd=above)
            try:
                yield cls(descriptor)
            finally:
                os.close(descriptor)

        @contextmanager
        def enter(self, name: str) -> Iterator[Folder]:
            with self.at(name, os.O_NOFOLLOW, self._descriptor) as inner:
                yield inner

        @contextmanager
        def writable(self) -> Iterator[None]:
            mode = stat.S_IMODE(os.fstat(self._descriptor).st_mode)
            if not mode & stat.S_IWUSR:
                self.set_mode(mode | stat.S_IWUSR)
            try:
                yield
            finally:
                if not mode & stat.S_IWUSR:
                    self.set_mode(mode)

        def set_mode(self, mode: int) -> None:
            os.fchmod(self._descriptor, mode)

        def status(self, name: str) -> os.stat_result | None:
            with suppress(FileNotFoundError):
                return os.lstat(name, dir_fd=self._descriptor)
            return None

        def read_link(self, name: str) -> str:
            return os.readlink(name, dir_fd=self._descriptor)

        def open(self, name: str) -> int:
            return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._descriptor)

        def create(self, name: str, mode: int) -> int:
            """It is private until `durable.set_mode` gives it its mode, once it is written."""
            return os.open(name, _NEW, 0o600, dir_fd=self._descriptor)

        def make_folder(self, name: str, mode: int) -> None:
            os.mkdir(name, mode, dir_fd=self._descriptor)

        def make_link(self, name: str, target: str) -> None:
            os.symlink(target, name, dir_fd=self._descriptor)

        def rename(self, old: str, new: str) -> None:
            os.rename(old, new, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

        def remove(self, name: str) -> None:
            os.unlink(name, dir_fd=self._descriptor)

        def remove_folder(self, name: str) -> None:
            os.rmdir(name, dir_fd=self._descriptor)
