"""`tree`: a digest of a folder's names and contents."""

from __future__ import annotations

import os
from time import monotonic
from typing import Unpack

from perdure.checks import base, reading
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import Place, Reading, missing
from perdure.system import values
from perdure.system.text import count


class Tree(Check):
    """A digest of the names and contents under `folder`. `same_as` expects it to equal another folder's."""

    kind = "tree"
    own_options = {"same_as": base.text}
    reads_only_files = True

    def __init__(self, folder: PathLike, /, *, same_as: PathLike | None = None, **options: Unpack[Options]) -> None:
        super().__init__(folder, same_as=same_as, **options)

    @property
    def paths(self) -> list[str]:
        return [self.spec[name] for name in ("tree", "same_as") if name in self.spec]

    def own_expectations(self) -> list[str]:
        return [f"the same as {self.spec['same_as']}"] if "same_as" in self.spec else []

    def read(self, place: Place) -> Reading:
        deadline = monotonic() + self.timeout
        ours = _contents(self.target, place, deadline)
        if ours is None:
            return missing("no such folder")
        digest = values.digest(ours)
        found = Reading(value=digest, sha256=digest, shown=f"{count(len(ours), 'entry', 'entries')}, digest {digest}")
        if "same_as" in self.spec and (theirs := _contents(self.spec["same_as"], place, deadline)) != ours:
            found.flawed, found.state = True, values.digest(theirs)
            found.shown = f"no folder {self.spec['same_as']}" if theirs is None else _difference(ours, theirs)
        return found


def _contents(folder: str, place: Place, deadline: float) -> dict[str, str] | None:
    root = place.path(folder)
    try:
        os.scandir(root).close()
    except (FileNotFoundError, NotADirectoryError):
        return None
    found = reading.entries(root, place, deadline, enter=lambda _: True)
    return {name: reading.fingerprint(path, deadline) for name, path in found}


def _difference(ours: dict[str, str], theirs: dict[str, str]) -> str:
    names = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
    told = [
        f"{name} {'missing' if name not in ours else 'changed' if name in theirs else 'extra'}" for name in names[:3]
    ]
    return ", ".join(told) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
