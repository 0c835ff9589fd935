"""`link`: where a symbolic link points."""

from __future__ import annotations

import errno
import os
from typing import Unpack

from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import Place, Reading, missing
from perdure.system.text import storable

_NOT_A_LINK = 4390  # as Windows says it


class Link(Check):
    """The text of the symbolic link at `path`, as `readlink` gives it."""

    kind = "link"
    reads_only_files = True

    def __init__(self, path: PathLike, /, **options: Unpack[Options]) -> None:
        super().__init__(path, **options)

    def read(self, place: Place) -> Reading:
        try:
            return Reading(value=storable(os.readlink(place.path(self.target).rstrip("/") or "/")))
        except (FileNotFoundError, NotADirectoryError):
            return missing("no such link")
        except OSError as error:
            if error.errno != errno.EINVAL and getattr(error, "winerror", 0) != _NOT_A_LINK:
                raise
            return Reading(absent=True, shown="a file or folder that is not a link", state="not a link")
