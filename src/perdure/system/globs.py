"""Globs over paths. A glob matches a path that it names, and all that is inside a folder that it names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from perdure import system

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".git"})


def fits(pattern: Sequence[str], parts: Sequence[str], *, or_may_below: bool = False) -> bool:
    """Whether a path matches; or, if asked, whether one below it may."""
    if not pattern:
        return True
    if not parts:
        return or_may_below or all(part == "**" for part in pattern)
    if pattern[0] == "**":
        return or_may_below or any(fits(pattern[1:], parts[skip:]) for skip in range(len(parts) + 1))
    name, wanted = system.folded(parts[0]), system.folded(pattern[0])
    first = name == wanted or fnmatchcase(name, wanted)
    return first and fits(pattern[1:], parts[1:], or_may_below=or_may_below)


def matches(glob: str, path: str) -> bool:
    """A relative glob never matches an absolute path."""
    if system.WINDOWS:
        glob, path = system.slashed(glob), system.slashed(path)
        path = path[2:] if glob.startswith("/") and path[1:2] == ":" else path  # with no drive, it is for any
    is_alike = system.is_absolute(glob) == system.is_absolute(path)
    return is_alike and (glob == "." or fits(glob.split("/"), path.split("/")))


def split(glob: str, root: str | os.PathLike[str]) -> tuple[str, list[str]]:
    """The start of a glob that has no wildcard, and its other parts. What exists under that very name has none."""
    parts = glob.split("/")
    fixed = next((index for index, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
    fixed = len(parts) if os.path.lexists(os.path.join(root, glob)) else fixed
    return "/".join(parts[:fixed]) or ("/" if glob.startswith("/") else ""), parts[fixed:]


def expand(glob: str, root: str | os.PathLike[str], *, to_files: bool = False) -> Iterator[str]:
    """The paths that match: the topmost ones, or with `to_files` every file. Links are not followed."""
    start, pattern = split(glob, root)
    top = os.path.normpath(os.path.join(root, start))

    def visit(path: str, parts: list[str], is_folder: bool) -> Iterator[str]:
        if fits(pattern, parts) and not (to_files and is_folder):
            yield path
        elif is_folder and fits(pattern, parts, or_may_below=True) and not (parts and parts[-1] in CACHES):
            try:
                entries = list(os.scandir(path))
            except OSError:
                return
            for entry in entries:
                yield from visit(entry.path, [*parts, entry.name], entry.is_dir(follow_symlinks=False))

    return visit(top, [], os.path.isdir(top)) if os.path.lexists(top) else iter(())
