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
from collections.abc import Collection
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from perdure import system
from perdure.checkpoints.snapshot import Snapshot, encode
from perdure.checks import reading, stamps
from perdure.store.base import Store
from perdure.store.tables import blobs, checkpoints
from perdure.system import limits, secrets, settings, worktrees
from perdure.system.text import legible, os_faults

# For each .gitignore on the way down: the length of its folder's path, and its text.
Ignores = tuple[tuple[int, str], ...]
CREDENTIALS = "may hold credentials"
_IGNORED = "ignored"
Status = tuple[str, int, int, int, int, int]  # name, mode, size, mtime, ctime, inode

_MARSHAL = 2  # the last version that writes equal values as equal bytes


def is_never_touched(name: str) -> bool:
    return name.lower() == ".git" or system.folded(name).startswith(settings.STORE_FOLDER)


def with_file(ignores: Ignores, folder: str, path: str) -> Ignores:
    """The rules so far, and those in the file at `path`, which applies from `folder` down."""
    with contextlib.suppress(OSError, reading.Unreadable), reading.regular_file(path) as (descriptor, _):
        return (*ignores, (len(folder), legible(reading.read_up_to(descriptor, limits.MIB)) or ""))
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
            return _IGNORED if ignored else None
    return None


def _excluded(root: str) -> Ignores:
    """The rules that the repository keeps outside its worktrees."""
    checkout = worktrees.checkout_of(root) if os.path.lexists(f"{root}/.git") else None
    return with_file((), "", f"{checkout.common}/info/exclude") if checkout else ()


def skips(root: str, path: str) -> bool:
    """Whether the rules leave out one file, or a folder above it."""
    ignores, folder = _excluded(root), ""
    for name in path.split("/"):
        ignores = with_file(ignores, folder, f"{root}/{folder}.gitignore")
        reason = reason_to_skip(folder + name, ignores, is_folder=folder + name != path)
        if reason and not (reason == _IGNORED and name in worktrees.tracked(root).get(folder, ())):
            return True
        folder += name + "/"
        if worktrees.is_linked_root(f"{root}/{folder}"):
            return True
        ignores = _all_ignored(folder) if reason else ignores
    return False


def _all_ignored(folder: str) -> Ignores:
    """For an ignored folder that is entered only for the tracked files in it."""
    return ((len(folder), "*"),)


class Caps(NamedTuple):
    file: int
    total: int


class Scan:
    def __init__(
        self, store: Store, root: Path, caps: Caps, writer: blobs.Writer, *, with_tracked: bool = True
    ) -> None:
        self.snapshot, self._with_tracked = Snapshot(store), with_tracked
        self._store, self._caps, self._writer = store, caps, writer
        self._root = os.path.join(os.path.realpath(root), "")
        self._name = sha256(os.fsencode(self._root)).hexdigest()[:16]
        self._own_folder = os.path.realpath(store.folder)
        self._last = checkpoints.last_scan(store, self._name)
        self._changed: dict[str, tuple[bytes, bytes, bytes]] = {}
        self._started = time.time_ns()
        with os_faults(f"cannot read the workspace {root}"):
            self._walk(system.stat(self._root).st_mode)

    def save(self) -> None:
        """Keep what was seen for the next scan. Call it in the transaction that stores the snapshot."""
        checkpoints.save_scan(self._store, self._name, self._changed, self._last.keys() - self.snapshot.folders.keys())

    @cached_property
    def _tracked(self) -> dict[str, tuple[str, ...]]:
        """As in git, no rule ignores these."""
        return worktrees.tracked(self._root) if self._with_tracked else {}

    def _walk(self, root_mode: int) -> None:
        pending = [("", stat.S_IMODE(root_mode), _excluded(self._root))]
        while pending:
            folder, mode, ignores = pending.pop()
            try:
                statuses = _statuses(self._root + folder)
            except OSError as error:
                if not folder:
                    raise
                self.snapshot.skipped[folder] = f"unreadable: {error.strerror}"
                continue
            if (
                folder
                and any(status[0] == ".git" for status in statuses)
                and worktrees.is_linked_root(self._root + folder)
            ):
                self.snapshot.skipped[folder] = "another worktree"  # a restore here must not take back the work there
                continue
            if any(status[0] == ".gitignore" for status in statuses):
                ignores = with_file(ignores, folder, f"{self._root}{folder}.gitignore")
            listing, files, size, skipped, below = self._summary(folder, statuses, ignores)
            self.snapshot.folders[folder] = [mode, listing]
            self.snapshot.skipped.update(skipped)
            self.snapshot.files += files
            self.snapshot.bytes += size
            pending += [(path, mode, _all_ignored(path) if is_ignored else ignores) for path, mode, is_ignored in below]

    def _summary(self, folder: str, statuses: list[Status], ignores: Ignores) -> Any:
        tracked = self._tracked.get(folder, ()) if ignores else ()
        signature = sha256(marshal.dumps((statuses, ignores, self._caps.file, tracked), _MARSHAL)).digest()
        known_signature, known = self._last.get(folder, (None, b""))
        if signature == known_signature:
            summary = marshal.loads(known)
            if self.snapshot.bytes + summary[2] <= self._caps.total:
                return summary
        vouched = marshal.loads(checkpoints.scanned_files(self._store, self._name, folder) or b"0") if known else None
        reader = _FolderReader(self, folder, vouched or {})
        names = set(tracked)
        for status in sorted(statuses):
            reader.take(status, ignores, names)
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
    return [
        (name, found.st_mode, 0, 0, 0, 0)  # its own scan sees what changes inside it
        if stat.S_ISDIR(found.st_mode)
        else (name, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
        for name, found in system.statuses(path)
    ]


class _FolderReader:
    def __init__(self, scan: Scan, folder: str, vouched: dict[Status, str]) -> None:
        self._scan, self._folder, self._known = scan, folder, vouched
        self.listing: dict[str, Any] = {}
        self.skipped: dict[str, str] = {}
        self.below: list[tuple[str, int, bool]] = []
        self.vouched: dict[Status, str] = {}
        self.bytes = 0
        self.is_settled = True  # whether the same statuses next time prove the same contents

    def take(self, status: Status, ignores: Ignores, tracked: Collection[str]) -> None:
        name, mode = status[:2]
        path, is_folder = self._folder + name, stat.S_ISDIR(mode)
        reason = reason_to_skip(path, ignores, is_folder=is_folder)
        if is_folder and os.path.normpath(self._scan._root + path) == self._scan._own_folder:
            reason = "the store"
        if is_forced := reason == _IGNORED and name in tracked:
            reason = None
        if is_folder and not reason:
            self.below.append((path + "/", stat.S_IMODE(mode), is_forced))
            return
        try:
            reason = reason or self._keep(path, status)
        except (OSError, reading.Unreadable) as error:
            reason, self.is_settled = f"unreadable: {getattr(error, 'strerror', error)}", False
        if reason:
            self.skipped[path + "/" * is_folder] = reason

    def _keep(self, path: str, status: Status) -> str | None:
        """Returns the reason if it cannot be kept."""
        scan, (name, mode, size, _, changed_at, _) = self._scan, status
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
