"""Where the store is when the caller does not say, and the settings file that it may hold."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from perdure.errors import BadInput
from perdure.system import worktrees
from perdure.system.text import NOT_TEXT, decode, storable, suggest

STORE_FOLDER = ".perdure"
FILE_NAME = "settings.toml"
PRIVATE_FOLDER = "private"  # in a store's folder; no backup copies it
_SECTIONS = ("policy", "model", "browser", "mcp", "screen")


def find_store(store: str | os.PathLike[str] | None = None, *, start: Path | None = None) -> Path:
    """The folder named, else `PERDURE_STORE`, else the nearest `.perdure` from `start` upward, else one in `start`."""
    named = os.environ.get("PERDURE_STORE") or None if store is None else store
    if named is None:
        return _spelled_in_utf8(nearest_store(start), "the store")
    if isinstance(named, str | os.PathLike) and is_database_url(os.fspath(named)):
        raise BadInput("give a PostgreSQL URL as text, not as a path")
    if isinstance(named, str) and ("://" in named or "password=" in named):
        raise BadInput("the store must be a folder, or a URL like postgresql://USER@HOST:PORT/DATABASE")
    return folder_path(named, "the store")


def nearest_store(start: Path | None) -> Path:
    """A repository has one store, so a linked worktree that has none of its own looks in the main one."""
    start = start or Path.cwd()
    folders = [start, *start.parents]
    if tree := worktrees.linked(worktrees.checkout_of(start)):
        inside = [folder for folder in folders if tree.holds(folder)]
        in_main = [folder for folder in map(tree.to_main, inside) if folder.is_dir()] or [tree.main]
        start, folders = in_main[0], [*inside, *in_main, *folders[len(inside) :], *tree.main.parents]
    nearest = (folder / STORE_FOLDER for folder in folders)
    return next((folder for folder in nearest if os.path.isdir(folder)), start / STORE_FOLDER)


def is_database_url(text: object) -> bool:
    """Whether it is meant as a PostgreSQL URL, well formed or not."""
    scheme, colon, _ = text.lstrip().lower().partition(":") if isinstance(text, str) else ("", "", "")
    return bool(colon) and scheme.partition("+")[0] in ("postgres", "postgresql")


def folder_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise BadInput(f"{what} must be the path of a folder, not {path!r:.80}")
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    if os.path.exists(absolute) and not os.path.isdir(absolute):
        raise BadInput(f"{what} must be a folder, and {absolute} is a file")
    return _spelled_in_utf8(absolute, what)


def _spelled_in_utf8(path: Path, what: str) -> Path:
    if (shown := storable(str(path))) != str(path):
        raise BadInput(f"{what} is at a path that is not UTF-8, which no record could hold: {shown}")
    return path


@contextmanager
def section(store: Path, name: str) -> Iterator[Any]:
    """One table of the store's settings, empty if there is none. Bad input inside the block is laid to that file."""
    import tomllib

    path = store / FILE_NAME
    try:
        if (text := decode(path.read_bytes()) if path.exists() else "") is None:
            raise BadInput(f"it holds {NOT_TEXT}")
        table = tomllib.loads(text)
        if unknown := next((key for key in table if key not in _SECTIONS), None):
            raise BadInput(f"there is no section `{unknown:.80}`; {suggest(unknown, _SECTIONS)}")
        yield table.get(name, {})
    except (OSError, ValueError) as error:
        raise BadInput(f"{path}: {error}") from None


def given_by_a_task() -> tuple[str, ...]:
    """In a task's round, these options of an installed hook or server give way to the round's own variables."""
    is_in_a_round = os.environ.get("PERDURE_ROUND") and os.environ.get("PERDURE_AGENT")
    return ("agent", "scope", *["store"] * bool(os.environ.get("PERDURE_STORE"))) if is_in_a_round else ()
