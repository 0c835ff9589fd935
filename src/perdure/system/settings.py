"""Where the store is, and who is calling, when the caller does not say."""

from __future__ import annotations

import os
from pathlib import Path

from perdure.errors import BadInput

STORE_FOLDER = ".perdure"


def find_store(store: str | os.PathLike[str] | None = None, *, start: Path | None = None) -> Path:
    """The store named, else `PERDURE_STORE`, else the nearest `.perdure` from `start` upward, else one in `start`."""
    named = os.environ.get("PERDURE_STORE") or None if store is None else store
    if named is None:
        start = start or Path.cwd()
        nearest = (folder / STORE_FOLDER for folder in (start, *start.parents))
        return next((folder for folder in nearest if os.path.isdir(folder)), start / STORE_FOLDER)
    if isinstance(named, str) and "://" in named:
        raise BadInput(f"the store must be a folder; this version cannot open a {named.partition('://')[0]} URL")
    return folder_path(named, "the store")


def folder_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise BadInput(f"{what} must be the path of a folder, not {path!r:.80}")
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    if os.path.exists(absolute) and not os.path.isdir(absolute):
        raise BadInput(f"{what} must be a folder, and {absolute} is a file")
    return absolute
