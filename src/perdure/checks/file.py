"""`file`: a file's text, or a value inside it."""

from __future__ import annotations

import os
from time import monotonic, time_ns
from typing import Any, Self, Unpack

from perdure.checks import reading, references
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.system import limits


class File(Check):
    """The text of the file at `path`, or with `at` a value inside it."""

    kind = "file"
    result_options = ("file",)
    reads_only_files = True

    def __init__(self, path: PathLike, /, **options: Unpack[Options]) -> None:
        super().__init__(path, **options)

    def locate(self, result: Any, place: Place) -> Self:
        fixed = self.target[: self.target.index("{result")]
        folder = os.path.realpath(place.path(os.path.dirname(fixed)))
        target = references.fill_result(self.target, result)
        if "\0" in target or not os.path.realpath(place.path(target)).startswith(os.path.join(folder, "")):
            raise Unreadable(f"the result points outside {os.path.dirname(fixed) or 'the workspace'}")
        return self.with_options(file=target)

    def read(self, place: Place) -> Reading:
        path = place.path(self.target)
        # Closing any descriptor of a database drops this process's locks on it.
        if (
            "store.db" in path
            and place.store
            and os.path.normpath(path).startswith(os.path.join(place.store, "store.db"))
        ):
            raise Unreadable("it is the store's own database")
        try:
            read_ns = time_ns()
            with reading.regular_file(path) as (descriptor, status):
                if status.st_size <= limits.READ_BYTES:
                    data = os.read(descriptor, status.st_size + 1)
                    if len(data) != status.st_size:  # it is growing, or its size means nothing, as under /proc
                        data += reading.read_up_to(descriptor, limits.READ_BYTES + 1)
                    if len(data) <= limits.READ_BYTES:
                        content = reading.of_bytes(data)
                        content.opened = status, read_ns
                        return content
        except (FileNotFoundError, NotADirectoryError):
            return reading.missing("no such file")
        except IsADirectoryError:
            return Reading(value="a folder", state="folder", flawed=bool({*self.matchers} - {"exists"}))
        return self._large(path, status)

    def is_served_by(self, shared: Reading) -> bool:
        return shared.state != "folder"  # whether that is a flaw depends on the matchers

    def _large(self, path: str, status: os.stat_result) -> Reading:
        summary = Reading(value=f"{status.st_size:,} bytes", oversize=True)
        if "sha256" in self.spec:
            summary.sha256 = reading.file_sha256(path, monotonic() + self.timeout)
            summary.value += f", sha256 {summary.sha256}"
        else:
            summary.state = status.st_mtime_ns
        return summary
