"""A power cut, worked out from a trace of system calls.

A file keeps the bytes that it had at its last fsync, and a folder the names that it had at its own. That is the least
that POSIX promises. Torn or reordered sectors, and a disk that lies about a flush, are not simulated.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from perdure.errors import Error, MissingExtra

_CALLS = (
    "openat,write,pwrite64,ftruncate,fsync,fdatasync,?rename,?renameat,renameat2,?unlink,unlinkat,?mkdir,mkdirat,?rmdir"
)
_LINE = re.compile(r"\d+ +(\w+)\((.*)\) += (\d+)")
_HEX = r"((?:\\x[0-9a-f]{2})*)"
_OPEN_FILE, _TEXT = re.compile(f"<{_HEX}>"), re.compile(f'"{_HEX}"')
_NAME = re.compile(f'(?:<{_HEX}>, )?"{_HEX}"')


class _File:
    def __init__(self, data: bytes = b"") -> None:
        self.now, self.synced = bytearray(data), data

    def sync(self) -> None:
        self.synced = bytes(self.now)

    def resize(self, size: int) -> None:
        self.now = self.now[:size].ljust(size, b"\0")

    def write(self, data: bytes, at: int) -> None:
        if at > len(self.now):
            self.resize(at)
        self.now[at : at + len(data)] = data


class _Folder:
    def __init__(self, names: dict[str, _File | _Folder]) -> None:
        self.now = names
        self.sync()

    def sync(self) -> None:
        self.synced = dict(self.now)


def _read(folder: Path) -> _Folder:
    return _Folder({path.name: _read(path) if path.is_dir() else _File(path.read_bytes()) for path in folder.iterdir()})


def _walk(folder: _Folder, at: Path, *, synced: bool) -> Iterator[tuple[Path, bytes | None]]:
    for name, node in (folder.synced if synced else folder.now).items():
        if isinstance(node, _Folder):
            yield at / name, None
            yield from _walk(node, at / name, synced=synced)
        else:
            yield at / name, node.synced if synced else bytes(node.now)


def _bytes(spelled: str) -> bytes:
    return bytes.fromhex(spelled.replace("\\x", ""))


def require_strace() -> str:
    if (program := shutil.which("strace")) is None:
        raise MissingExtra("the insult `lost_writes` needs strace, on Linux; install it, or name others with --only")
    return program


class Disk:
    """All that is in `root` now counts as synced. Run one command under `tracer`, in `cwd`, then `cut_power`."""

    def __init__(self, root: Path, cwd: Path, trace: Path) -> None:
        self._root, self._cwd, self._trace, self._top = root, cwd, trace, _read(root)
        # Every child, only the calls that succeeded, a path for each descriptor, and all text whole and in hex.
        self.tracer = [require_strace(), "-fqqzyxx", "-s", str(2**24), "-e", f"trace={_CALLS}", "-o", str(trace)]

    def cut_power(self) -> None:
        with self._trace.open() as lines:
            for call in filter(None, map(_LINE.match, lines)):
                self._replay(call[1], call[2], int(call[3]))
        replayed, real = (dict(_walk(top, self._root, synced=False)) for top in (self._top, _read(self._root)))
        # SQLite writes its index of the log through a memory map, never syncs it, and rebuilds it after a crash.
        for path in replayed.keys() | real.keys():
            if replayed.get(path, False) != real.get(path, False) and not path.name.endswith("-shm"):
                raise Error(f"the trace does not account for {path.name}, so a power cut cannot be simulated")
        shutil.rmtree(self._root)
        self._root.mkdir()
        for path, data in _walk(self._top, self._root, synced=True):
            if data is None:
                path.mkdir(mode=0o700)
            else:
                path.write_bytes(data)

    def _find(self, path: Path) -> _File | _Folder | None:
        node: _File | _Folder | None = self._top if path.is_relative_to(self._root) else None
        for name in path.parts[len(self._root.parts) :]:
            node = node.now.get(name) if isinstance(node, _Folder) else None
        return node

    def _path(self, *parts: str) -> Path:
        return Path(os.path.normpath(self._cwd.joinpath(*(os.fsdecode(_bytes(part)) for part in parts))))

    def _replay(self, call: str, arguments: str, returned: int) -> None:
        if call not in ("write", "pwrite64", "ftruncate", "fsync", "fdatasync"):
            self._rearrange(call, arguments, [self._path(*parts) for parts in _NAME.findall(arguments)])
            return
        opened = _OPEN_FILE.search(arguments)
        node, last = opened and self._find(self._path(opened[1])), arguments.rpartition(" ")[2]
        if node and call.endswith("sync"):
            node.sync()
        elif isinstance(node, _File) and call == "ftruncate":
            node.resize(int(last))
        elif isinstance(node, _File) and (text := _TEXT.search(arguments)):
            # A plain write is taken to append. If one did not, the comparison with the real files shows it.
            node.write(_bytes(text[1])[:returned], int(last) if call == "pwrite64" else len(node.now))

    def _rearrange(self, call: str, arguments: str, paths: list[Path]) -> None:
        if not paths or not isinstance(parent := self._find(paths[0].parent), _Folder):
            return
        name = paths[0].name
        if call == "openat":
            if "O_CREAT" in arguments:
                parent.now.setdefault(name, _File())
            if "O_TRUNC" in arguments and isinstance(file := parent.now.get(name), _File):
                file.resize(0)
        elif call.startswith("mkdir"):
            parent.now[name] = _Folder({})
        else:
            node, target = parent.now.pop(name, None), self._find(paths[-1].parent)
            if node and call.startswith("rename") and isinstance(target, _Folder):
                target.now[paths[-1].name] = node
