"""What a snapshot leaves out, and why."""

from __future__ import annotations

import contextlib
import os
import re
from functools import lru_cache

from pathspec import GitIgnoreSpec

from perdure.checks import reading
from perdure.system import limits, secrets, settings
from perdure.system.text import decode

# For each .gitignore on the way down: the length of its folder's path, and its text.
Ignores = tuple[tuple[int, str], ...]
CREDENTIALS = "may hold credentials"


def is_never_touched(name: str) -> bool:
    return name.lower() == ".git" or name.startswith(settings.STORE_FOLDER)


def with_file(ignores: Ignores, folder: str, path: str) -> Ignores:
    """The rules so far, and those in the file at `path`, which applies from `folder` down."""
    with contextlib.suppress(OSError, reading.Unreadable), reading.regular_file(path) as (descriptor, _):
        return (*ignores, (len(folder), decode(reading.read_up_to(descriptor, limits.MIB)) or ""))
    return ignores


@lru_cache(maxsize=256)
def _spec(text: str) -> GitIgnoreSpec:
    valid = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError, re.error):  # git passes over a pattern that makes no sense
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)


def reason_to_skip(path: str, ignores: Ignores, *, is_folder: bool) -> str | None:
    name = os.path.basename(path)
    if is_never_touched(name):
        return "git's own" if name.lower() == ".git" else "the store"
    # A folder of code may well be called `credentials`.
    if secrets.is_secret_file(name) and (not is_folder or name[0] == "."):
        return CREDENTIALS
    for start, text in reversed(ignores):  # the nearest file that has a say decides
        if (ignored := _spec(text).check_file(path[start:] + "/" * is_folder).include) is not None:
            return "ignored" if ignored else None
    return None


def skips(root: str, path: str) -> bool:
    """Whether the rules leave out one file, or a folder above it."""
    ignores, folder = with_file((), "", f"{root}/.git/info/exclude"), ""
    for name in path.split("/"):
        ignores = with_file(ignores, folder, f"{root}/{folder}.gitignore")
        if reason_to_skip(folder + name, ignores, is_folder=folder + name != path):
            return True
        folder += name + "/"
    return False
