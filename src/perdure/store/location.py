"""Where a store is, and opening it."""

from __future__ import annotations

import os
from pathlib import Path

from perdure import system
from perdure.errors import BadInput
from perdure.store.base import WAIT_SECONDS, Store
from perdure.store.sqlite import folder as files
from perdure.store.sqlite.store import SqliteStore
from perdure.system import settings, worktrees
from perdure.system.extras import needing
from perdure.system.screen import own_patterns


class Location:
    """A store that may not exist yet. As text it shows no password."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.address: Path | str = folder

    def __str__(self) -> str:
        return str(self.address)

    def exists(self, wait: float = WAIT_SECONDS) -> bool:
        return files.is_store(self.folder)

    def open(self, *, read_only: bool = False, wait: float = WAIT_SECONDS, home: Path | None = None) -> Store:
        """Creates the store if it is new. `wait` bounds each wait for a store that is locked or out of reach.

        `home` is where the paths in a new store start from, if it has no folder of its own to say so.
        """
        own_patterns.load(self.folder)
        return SqliteStore(self.folder, read_only=read_only, wait=wait)

    def workspace(self, store: Store, asker: str | Path | None = None) -> Path:
        """The workspace of a caller who names none, in the worktree of the folder `asker`, or of the current one."""
        return worktrees.seen_from(asker, self._home(store))

    def _home(self, store: Store) -> Path:
        return self.folder.parent

    def with_home(self, home: Path) -> Location:
        """This store, for a host on which its relative paths start from `home`."""
        raise BadInput(f"the store {self} is a folder, which only this host can use")


class _Database(Location):
    """A store in PostgreSQL. `folder` is where a store would be if none were named."""

    def __init__(self, text: str, folder: Path) -> None:
        from perdure.system.database_url import DatabaseUrl

        if why := system.why_not_here("a store in PostgreSQL", macos=True):
            raise BadInput(f"{why}; a store in a folder works here")
        self.folder, self._url = folder, DatabaseUrl.parse(text)
        self.address = str(self._url.without("passfile"))

    def exists(self, wait: float = WAIT_SECONDS) -> bool:
        with needing("fleet"):
            from perdure.store.postgres.store import exists
        return exists(self._url, wait)

    def open(self, *, read_only: bool = False, wait: float = WAIT_SECONDS, home: Path | None = None) -> Store:
        with needing("fleet"):
            from perdure.store.postgres.store import PostgresStore
        store = PostgresStore(self._url, home or self.folder.parent, read_only=read_only, wait=wait)
        try:
            own_patterns.load(store.folder)  # only the open store knows its home
        except BadInput:
            store.close()
            raise
        return store

    def _home(self, store: Store) -> Path:
        """The store's home for a caller who is in it, as if the store were a folder there."""
        home = store.folder.parent
        return home if "home" in self._url.options or self.folder.is_relative_to(home) else self.folder.parent

    def with_home(self, home: Path) -> Location:
        moved = _Database(str(self.address), self.folder)
        moved._url = self._url._replace(options=self._url.options | {"home": str(home)})
        return moved


Named = str | os.PathLike[str] | Location


def find(store: Named | None = None, *, start: Path | None = None) -> Location:
    """The store named, else `PERDURE_STORE`, else the nearest `.perdure` from `start` upward, else one in `start`."""
    if isinstance(store, Location):
        return store
    named = os.environ.get("PERDURE_STORE") or None if store is None else store
    if settings.is_database_url(named):
        return _Database(str(named), settings.nearest_store(start))
    return at_folder(settings.find_store(named, start=start))


def at_folder(folder: Path) -> Location:
    return Location(folder)
