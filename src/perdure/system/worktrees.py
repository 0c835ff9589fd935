"""A repository's worktrees: the same path in each of them, and the files that git tracks there."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path

from perdure import system


class Checkout:
    """Where git keeps what it knows of a worktree. Unlike its branch, that does not change."""

    def __init__(self, root: str, own: str, common: str) -> None:
        self.root = root
        self.own = own  # the folder with its HEAD and its index
        self.common = common  # the folder with the repository's branches

    def has_branch(self, name: str) -> bool:
        from perdure.system import git  # at the top, every hook would wait for it

        ref = f"refs/heads/{name}"
        if os.path.isdir(f"{self.common}/reftable"):
            return git.run(Path(self.root), "show-ref", "--verify", ref) is not None
        return os.path.isfile(f"{self.common}/{ref}") or f" {ref}\n" in _text(f"{self.common}/packed-refs") + "\n"


class Linked:
    """A linked worktree, and the main one of its repository."""

    def __init__(self, root: Path, main: Path) -> None:
        self.root, self.main = root, main

    def holds(self, path: Path) -> bool:
        return _real(path).is_relative_to(self.root)

    def from_main(self, path: Path) -> Path:
        """The same path in this worktree, if it is one of the main worktree's."""
        real = _real(path)
        is_mains = real.is_relative_to(self.main) and not real.is_relative_to(self.root)
        return self.root / real.relative_to(self.main) if is_mains else path

    def to_main(self, path: Path) -> Path:
        return self.main / _real(path).relative_to(self.root) if self.holds(path) else path


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _text(path: str) -> str:
    try:
        with open(system.open_to_read(path), "rb") as file:
            return os.fsdecode(file.read() or b"").strip()
    except (OSError, ValueError):
        return ""


def checkout_of(folder: str | Path) -> Checkout | None:
    """None outside a repository. It works on text, since every hook and every opened agent asks."""
    root = os.fspath(folder)
    while not os.path.lexists(own := os.path.join(root, ".git")):
        if root == (root := os.path.dirname(root)):
            return None
    if os.path.isdir(own):
        return Checkout(root, own, own)
    own = os.path.join(root, _text(own).removeprefix("gitdir: "))
    if not os.path.isdir(own):
        return None
    return Checkout(root, own, os.path.realpath(os.path.join(own, _text(f"{own}/commondir"))))


def linked(checkout: Checkout | None) -> Linked | None:
    """None for a main worktree, a submodule, and a worktree of a bare repository, which has no index."""
    if checkout is None or checkout.own == checkout.common:
        return None
    main, name = os.path.split(checkout.common)
    if name != ".git" or not (os.path.exists(f"{checkout.own}/commondir") and os.path.exists(f"{main}/.git/index")):
        return None
    return Linked(_real(Path(checkout.root)), Path(main))


def is_linked_root(folder: str) -> bool:
    return os.path.isfile(f"{folder}/.git") and linked(checkout_of(folder)) is not None


def seen_from(asker: str | Path | None, workspace: Path) -> Path:
    """A folder of the main worktree, as the worktree that holds `asker` has it. None is the current folder."""
    try:
        tree = linked(checkout_of(os.path.abspath(asker or ".")))
    except (OSError, ValueError):  # the current folder was removed
        return workspace
    if tree is None or (there := tree.from_main(workspace)) == workspace:
        return workspace
    # A worktree or another repository may lie inside the main one, and is no part of it.
    holder = checkout_of(_real(workspace))
    return there if holder and Path(holder.root) == tree.main and there.is_dir() else workspace


def status_of(path: str) -> tuple[int, int] | None:
    """Git replaces its files by renaming, so this differs after each change."""
    try:
        status = system.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_ctime_ns


def tracked(folder: str) -> dict[str, tuple[str, ...]]:
    """For this folder and each below it, the names in it that git tracks or that hold a tracked file."""
    checkout = checkout_of(os.path.normpath(folder))
    index = checkout and status_of(f"{checkout.own}/index")
    return _tracked(folder, index) if index else {}


@lru_cache(maxsize=4)
def _tracked(folder: str, _index: object) -> dict[str, tuple[str, ...]]:
    from perdure.system import git

    names: dict[str, dict[str, None]] = {}
    for path in os.fsdecode(git.output(Path(folder), "ls-files", "-z") or b"").split("\0"):
        while path:
            path, slash, name = path.rpartition("/")
            if name in (known := names.setdefault(path + slash, {})):
                break
            known[name] = None
    return {above: tuple(known) for above, known in names.items()}
