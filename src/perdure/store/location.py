"""Where a store is, and opening it."""

from __future__ import annotations

import os
from pathlib import Path

from perdure.store import folder as files
from perdure.store.base import WAIT_SECONDS, Store
from perdure.store.sqlite import SqliteStore
from perdure.system import settings


class Location:
    """A store that may not exist yet. As text it shows no password."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.address: Path | str = folder

    def __str__(self) -> str:
        return str(self.address)

    def exists(self) -> bool:
        return files.is_store(self.folder)

    def open(self, *, read_only: bool = False, wait: float = WAIT_SECONDS) -> Store:
        """Creates the store if it is new. `wait` bounds each wait for a store that is locked or out of reach."""
        return SqliteStore(self.folder, read_only=read_only, wait=wait)

    def workspace(self, store: Store) -> Path:
        """The workspace of a caller who names none."""
        return self.folder.parent


Named = str | os.PathLike[str] | Location


def find(store: Named | None = None, *, start: Path | None = None) -> Location:
    """The store named, else `PERDURE_STORE`, else the nearest `.perdure` from `start` upward, else one in `start`."""
    if isinstance(store, Location):
        return store
    return Location(settings.find_store(store, start=start))
