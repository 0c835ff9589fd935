"""Hashes of the files under a folder, bounded in number and in time. Links are recorded, never followed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from time import monotonic

from perdure.checks.reading import Place, Unreadable, file_sha256
from perdure.system import limits, settings
from perdure.system.text import storable


def entries(root: str, place: Place, deadline: float, enter: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """The name under `root` and the path of everything there, but for stores and folders not to `enter`."""
    pending, seen = [("", root)], 0
    store = place.store and os.path.realpath(place.store)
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
