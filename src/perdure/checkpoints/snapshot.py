"""A snapshot: a list of folders, each with a listing of its files and links. Folders that are alike share a listing.

A folder's path is relative and ends in a slash; the workspace itself is "". Listings and the list are JSON contents.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perdure import system
from perdure.records import Change
from perdure.store.base import Store
from perdure.store.tables import blobs

encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


class Entry(NamedTuple):
    kind: str  # file, link or folder
    mode: int
    content: str  # a file's digest, or where a link points

    def as_kept(self) -> Entry:
        """With only what this system keeps of a mode, or all that came from another would seem changed."""
        return self._replace(mode=self.mode & system.MODE_BITS)


@dataclass
class Snapshot:
    store: Store
    folders: dict[str, Any] = field(default_factory=dict)  # each one's mode and the digest of its listing
    skipped: dict[str, str] = field(default_factory=dict)
    files: int = 0
    bytes: int = 0
    listings: dict[str, dict[str, Any]] = field(default_factory=dict)  # those that are at hand, by digest

    @classmethod
    def load(cls, store: Store, manifest: str) -> Snapshot:
        return cls(store, **json.loads(blobs.whole(store, manifest)))

    def manifest(self) -> str:
        return encode({"folders": self.folders, "skipped": self.skipped})

    def listing(self, folder: str) -> dict[str, Entry]:
        if folder not in self.folders:
            return {}
        digest = self.folders[folder][1]
        if digest not in self.listings:
            self.listings[digest] = json.loads(blobs.whole(self.store, digest))
        return {folder + name: Entry(*entry) for name, entry in self.listings[digest].items()}

    def folder(self, path: str) -> Entry | None:
        return Entry("folder", self.folders[path][0], "") if path in self.folders else None

    def reason_skipped(self, path: str) -> str | None:
        """Why the snapshot says nothing of this path, if it or a folder above it was skipped."""
        path = path.removesuffix("/")
        while path:
            if reason := self.skipped.get(path) or self.skipped.get(path + "/"):
                return reason
            path = path.rpartition("/")[0]
        return None


class Difference(NamedTuple):
    path: str
    then: Entry | None
    now: Entry | None

    def public(self) -> Change:
        return Change(path=self.path, change="added" if not self.then else "modified" if self.now else "removed")


def is_within(path: str, chosen: Collection[str]) -> bool:
    """Give it a set if there may be many."""
    path = path.removesuffix("/")
    while path and path not in chosen:
        path = path.rpartition("/")[0]
    return not chosen or bool(path)


def differences(then: Snapshot, now: Snapshot, chosen: Sequence[str]) -> Iterator[Difference]:
    """In the order of their folders. What `then` skipped was not made since, so it is no difference."""
    wanted = frozenset(chosen)
    for folder in sorted(then.folders.keys() | now.folders.keys()):
        found = [Difference(folder, then.folder(folder), now.folder(folder))] if folder else []
        if then.folders.get(folder, "  ")[1] != now.folders.get(folder, "  ")[1]:
            old, new = then.listing(folder), now.listing(folder)
            found += [Difference(path, old.get(path), new.get(path)) for path in sorted(old.keys() | new.keys())]
        for one in found:
            is_alike = one.then == one.now or (one.then and one.now and one.then.as_kept() == one.now.as_kept())
            if not is_alike and is_within(one.path, wanted) and (one.then or not then.reason_skipped(one.path)):
                yield one
