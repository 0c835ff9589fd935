"""The files in which coding agents keep their sessions: finding them, and reading their lines."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from perdure import BadInput
from perdure.integrations.importers import json_records
from perdure.integrations.importers.entries import Entries, tallied
from perdure.integrations.importers.source import Record, Rejected, Skipped, Source

Reader = Callable[[str, dict[str, Any]], Entries]  # of one file's records, in their order


@contextmanager
def unpacked(packed: IO[bytes]) -> Iterator[Path]:
    """A private copy on disk, since telling a file's encoding and shape takes more than one pass."""
    with tempfile.TemporaryDirectory(prefix="perdure-import-") as folder:
        with (path := Path(folder, "unpacked")).open("wb") as file:
            shutil.copyfileobj(packed, file)
        yield path


def records(source: Source, path: Path) -> Generator[Record | Rejected, None, None]:
    if path.suffix != ".zst":
        is_a_list = path == source.path and re.match(r"\s*\[\s*\{", source.head())  # as `jq -s` writes them
        yield from json_records.records(source) if is_a_list else json_records.lines(source, path)
        return
    import zstandard

    try:
        with zstandard.open(path, "rb") as packed, unpacked(packed) as copy:
            yield from json_records.lines(Source(copy, encoding=source.encoding), copy)
    except (zstandard.ZstdError, OSError) as error:
        raise BadInput(f"cannot unpack {path}: {error}") from None


def found(source: Source, pattern: str, usual: Sequence[str]) -> list[Path]:
    """In a host's own home, only its `usual` folders: the rest holds logs and plugins."""
    if not source.path.is_dir():
        return [source.path]
    roots = [source.path / name for name in usual if (source.path / name).is_dir()] or [source.path]
    if not (paths := sorted(path for root in roots for path in root.rglob(pattern))):
        raise BadInput(f"{source.path} has no transcripts: no file is named like {pattern}")
    return paths


def read(source: Source, paths: Sequence[Path], reader_for: Callable[[Path], Reader]) -> Entries:
    def entries() -> Entries:
        for path in source.counting(paths) if source.path.is_dir() else paths:
            name, reader = source.name_of(path), reader_for(path)
            if path != source.path and os.path.islink(path):
                yield Skipped(name, "links are not followed")
                continue
            try:
                for record in records(source, path):
                    if isinstance(record, Rejected):
                        yield Rejected(f"{name}, {record.where}", record.reason)
                    else:
                        yield from reader(f"{name}, {record[0]}", record[1])
            except BadInput as error:
                if path == source.path:
                    raise
                yield Rejected(name, str(error))

    return tallied(entries())
