"""What no database may hold: sites' sessions, packets' sensitive values, and the key of their digests.

They are files in a folder that only their owner can read, and that no backup, bundle, checkpoint or handoff takes. Each
but the key has the id of the document that stands for it, and is erased with that document.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.saved_agents import manage as saved_agents
from perdure.store.tables.documents import DocumentRow
from perdure.system import durable, ids, settings
from perdure.system.text import os_faults


def _folder(ctx: Context) -> Path:
    return ctx.store.folder / settings.PRIVATE_FOLDER


def _write(ctx: Context, name: str, data: bytes) -> Path:
    with os_faults(f"cannot write in {_folder(ctx)}"):
        _folder(ctx).mkdir(mode=0o700, parents=True, exist_ok=True)
        (_folder(ctx) / ".gitignore").write_text("*\n")
        with durable.replacing(path := _folder(ctx) / name, private=True) as file:
            file.write(data)
    return path


def key(ctx: Context) -> str:
    """A digest made with it gives nothing away to one who has only the database."""
    if not (path := _folder(ctx) / "key").exists():
        draft = _write(ctx, ids.random("k"), os.urandom(32).hex().encode())
        with suppress(FileExistsError):  # another process was first
            os.link(draft, path)
        draft.unlink()
    return path.read_text()


def has(ctx: Context, row: DocumentRow) -> bool:
    return (_folder(ctx) / row.id).exists()


def read(ctx: Context, row: DocumentRow) -> dict[str, Any]:
    """Empty where the file is not, as in a restored store or on another machine."""
    try:
        return dict(json.loads((_folder(ctx) / row.id).read_bytes()))
    except FileNotFoundError:
        return {}


def write(ctx: Context, row: DocumentRow, content: dict[str, Any]) -> None:
    """Only once the document is committed: until then, any process would take the file for one that was left over."""
    _write(ctx, row.id, json.dumps(content).encode())
    sweep(ctx)


def sweep(ctx: Context) -> None:
    """Erase the files whose documents are gone."""
    saved_agents.drop_ended_private_files(ctx)
