"""A copy of a store that is in use."""

from __future__ import annotations

import shutil
from contextlib import closing
from pathlib import Path

import apsw

from perdure.errors import BadInput
from perdure.store import folder, moving
from perdure.store.base import Store
from perdure.store.sqlite import SqliteStore
from perdure.system import ids


def back_up(store: Store, target: Path) -> Path:
    """`target` becomes a SQLite store of its own, as of one moment. It appears whole or not at all."""
    if target.is_relative_to(store.folder) or (target.exists() and any(target.iterdir())):
        raise BadInput(f"a backup needs a new or empty folder outside the store, and {target} is not one")

    def copy(path: Path) -> None:
        # A connection of its own, so that this process's other threads need not wait.
        with (
            closing(apsw.Connection(str(store.folder / folder.DATABASE))) as source,
            closing(apsw.Connection(str(path))) as made,
        ):
            source.set_busy_timeout(60_000)
            with made.backup("main", source, "main") as copying:
                copying.step()

    draft = target.with_name(f"{target.name}-{ids.random('draft')}")
    try:
        if isinstance(store, SqliteStore):
            folder.prepare(draft, copy)
            folder.copy_companions(store.folder, draft)
        else:
            with closing(SqliteStore(draft)) as made:
                moving.copy(store, made)
        draft.rename(target)
    except (apsw.Error, OSError) as error:
        raise BadInput(f"cannot write the backup {target}: {getattr(error, 'strerror', None) or error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target
