"""Reading a workspace into a snapshot, and what that leaves out.

A scan only reads there, and opens no file that the last scan vouches for.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import stat
import time
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from perdure.checkpoints.snapshot import Snapshot, encode
from perdure.checks import reading, stamps
from perdure.store.base import Store
from perdure.store.tables import blobs, checkpoints
from perdure.system import limits, secrets, settings
from perdure.system.text import decode, os_faults

# For each .gitignore on the way down: the length of its folder's path, and its text.
Ignores = tuple[tuple[int, str], ...]
CREDENTIALS = "may hold credentials"
Status = tuple[str, int, int, int, int, int]  # name, mode, size, mtime, ctime, inode

_MARSHAL = 2  # the last version that writes equal values as equal bytes


def is_never_touched(name: str) -> bool:
    return name.lower() == ".git" or name.startswith(settings.STORE_FOLDER)


def with_file(ignores: Ignores, folder: str, path: str) -> Ignores:
    """The rules so far, and those in the file at `path`, which applies from `folder` down."""
    with contextlib.suppress(OSError, reading.Unreadable), reading.regular_file(path) as (descriptor, _):
        return (*ignores, (len(folder), decode(reading.read_up_to(descriptor, limits.MIB)) or ""))
    return ignores


@lru_cache(maxsize=256)
def _spec(text: str) -> GitIgnoreSpec:
    valid = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError, re.error):  # git passes over a pattern that makes no sense
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)


def reason_to_skip(path: str, ignores: Ignores, *, is_folder: bool) -> str | None:
    name = os.path.basename(path)
    if is_never_touched(name):
        return "git's own" if name.lower() == ".git" else "the store"
    # A folder of code may well be called `credentials`.
    if secrets.is_secret_file(name) and (not is_folder or name[0] == "."):
        return CREDENTIALS
    for start, text in reversed(ignores):  # the nearest file that has a say decides
        if (ignored := _spec(text).check_file(path[start:] + "/" * is_folder).include) is not None:
            return "ignored" if ignored else None
    return None


def skips(root: str, path: str) -> bool:
    """Whether the rules leave out one file, or a folder above it."""
    ignores, folder = with_file((), "", f"{root}/.git/info/exclude"), ""
    for name in path.split("/"):
        ignores = with_file(ignores, folder, f"{root}/{folder}.gitignore")
        if reason_to_skip(folder + name, ignores, is_folder=folder + name != path):
            return True
        folder += name + "/"
    return False


class Caps(NamedTuple):
    file: int
    total: int


class Scan:
    def __init__(self, store: Store, root: Path, caps: Caps, writer: blobs.Writer) -> None:
        self.snapshot = Snapshot(store)
        self._store, self._caps, self._writer = store, caps, writer
        self._root = os.path.join(os.path.realpath(root), "")
        self._name = sha256(os.fsencode(self._root)).hexdigest()[:16]
        self._own_folder = os.path.realpath(store.folder)
        self._last = checkpoints.last_scan(store, self._name)
        self._changed: dict[str, tuple[bytes, bytes, bytes]] = {}
        self._started = time.time_ns()
        with os_faults(f"cannot read the workspace {root}"):
            self._walk(os.stat(self._root).st_mode)

    def save(self) -> None:
        """Keep what was seen for the next scan. Call it in the transaction that stores the snapshot."""
        checkpoints.save_scan(self._store, self._name, self._changed, self._last.keys() - self.snapshot.folders.keys())

    def _walk(self, root_mode: int) -> None:
        pending = [("", stat.S_IMODE(root_mode), with_file((), "", self._root + ".git/info/exclude"))]
        while pending:
            folder, mode, ignores = pending.pop()
            try:
                statuses = _statuses(self._root + folder)
            except OSError as error:
                if not folder:
                    raise
                self.snapshot.skipped[folder] = f"unreadable: {error.strerror}"
                continue
            if any(status[0] == ".gitignore" for status in statuses):
                ignores = with_file(ignores, folder, f"{self._root}{folder}.gitignore")
            listing, files, size, skipped, below = self._summary(folder, statuses, ignores)
            self.snapshot.folders[folder] = [mode, listing]
            self.snapshot.skipped.update(skipped)
            self.snapshot.files += files
            self.snapshot.bytes += size
            pending += [(path, mode, ignores) for path, mode in below]

    def _summary(self, folder: str, statuses: list[Status], ignores: Ignores) -> Any:
        signature = sha256(marshal.dumps((statuses, ignores, self._caps.file), _MARSHAL)).digest()
        known_signature, known = self._last.get(folder, (None, b""))
        if signature == known_signature:
            summary = marshal.loads(known)
            if self.snapshot.bytes + summary[2] <= self._caps.total:
                return summary
        vouched = marshal.loads(checkpoints.scanned_files(self._store, self._name, folder) or b"0") if known else None
        reader = _FolderReader(self, folder, vouched or {})
        for status in sorted(statuses):
            reader.take(status, ignores)
        digest = self._writer.add(encode(reader.listing).encode())
        if not self._writer.keep:
            self.snapshot.listings[digest] = reader.listing
        summary = (digest, len(reader.listing), reader.bytes, reader.skipped, reader.below)
        self._changed[folder] = (
            signature if reader.is_settled else b"",
            marshal.dumps(summary),
            marshal.dumps(reader.vouched),
        )
        return summary


def _statuses(path: str) -> list[Status]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        statuses = []
        for name in os.listdir(descriptor):
            try:
                found = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            if stat.S_ISDIR(mode := found.st_mode):  # its own scan sees what changes inside it
                statuses.append((name, mode, 0, 0, 0, 0))
            else:
                statuses.append((name, mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino))
        return statuses
    finally:
        os.close(descriptor)


class _FolderReader:
    def __init__(self, scan: Scan, folder: str, vouched: dict[Status, str]) -> None:
        self._scan, self._folder, self._known = scan, folder, vouched
        self.listing: dict[str, Any] = {}
        self.skipped: dict[str, str] = {}
        self.below: list[tuple[str, int]] = []
        self.vouched: dict[Status, str] = {}
        self.bytes = 0
        self.is_settled = True  # whether the same statuses next time prove the same contents

    def take(self, status: Status, ignores: Ignores) -> None:
        name, mode = status[:2]
        path, is_folder = self._folder + name, stat.S_ISDIR(mode)
        reason = reason_to_skip(path, ignores, is_folder=is_folder)
        if is_folder and self._scan._root + path == self._scan._own_folder:
            reason = "the store"
        try:
            reason = reason or self._keep(path, status)
        except (OSError, reading.Unreadable) as error:
            reason, self.is_settled = f"unreadable: {getattr(error, 'strerror', error)}", False
        if reason:
            self.skipped[path + "/" * is_folder] = reason

    def _keep(self, path: str, status: Status) -> str | None:
        """Returns the reason if it cannot be kept."""
        scan, (name, mode, size, _, changed_at, _) = self._scan, status
        if stat.S_ISDIR(mode):
            self.below.append((path + "/", stat.S_IMODE(mode)))
            return None
        is_settled = stamps.is_settled(changed_at, scan._started)
        self.is_settled &= is_settled
        if stat.S_ISLNK(mode):
            self.listing[name] = ["link", 0, os.readlink(scan._root + path)]
            return None
        if not stat.S_ISREG(mode):
            return "not a file, a link or a folder"
        if size > scan._caps.file:
            return f"over the cap of {scan._caps.file:,} bytes for a file"
        if scan.snapshot.bytes + self.bytes + size > scan._caps.total:
            self.is_settled = False
            return f"over the cap of {scan._caps.total:,} bytes in all"
        digest = self._known.get(status) or read_file(scan._root + path, scan._writer)
        self.listing[name] = ["file", stat.S_IMODE(mode), digest]
        self.bytes += size
        if is_settled:
            self.vouched[status] = digest
        return None


def read_file(path: str, writer: blobs.Writer) -> str:
    with reading.regular_file(path) as (descriptor, status):
        # No further than its size at the start, since a file that keeps growing would never end.
        sizes = (min(blobs.PART_BYTES, status.st_size - start) for start in range(0, status.st_size, blobs.PART_BYTES))
        if status.st_size <= blobs.PART_BYTES:
            return writer.add(os.read(descriptor, status.st_size))
        return writer.add_parts(os.read(descriptor, size) for size in sizes)
