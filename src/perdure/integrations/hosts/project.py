"""The store of the repository that a host works in. One in a folder above it belongs to some other work."""

from __future__ import annotations

import os
from pathlib import Path

from perdure.system import git, settings

HERE = "--here"
# Their hooks may run in whatever folder the agent has moved to.
_STARTED_IN = {"claude-code": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR", "cursor": "CURSOR_PROJECT_DIR"}


def _holds_the_home(folder: Path) -> bool:
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(os.path.realpath(folder))


def repository_of(folder: Path) -> git.Line | None:
    """A home folder that is kept in git is no project."""
    line = git.line_of(folder)
    return line if line and not _holds_the_home(line.root) else None


def with_a_store(folder: Path) -> Path | None:
    """The nearest folder that has a store: in the repository's worktrees, or outside git anywhere below the home."""
    upward = [folder, *folder.parents]
    if line := repository_of(folder):
        inside = [one.relative_to(line.root) for one in upward if one.is_relative_to(line.root)]
        upward = [root / one for root in (line.root, line.main) for one in inside]
    found = (one for one in upward if os.path.isdir(one / settings.STORE_FOLDER))
    return next((one for one in found if line or not _holds_the_home(one)), None)


def store_to_install(folder: Path) -> Path:
    """A new one goes in the repository's first worktree, which outlasts the others."""
    line = repository_of(folder)
    same = line.main / folder.relative_to(line.root) if line else folder
    return (with_a_store(folder) or (same if same.is_dir() else folder)) / settings.STORE_FOLDER


def around(folder: Path) -> Path | None:
    """The project for an entry that names none. None outside a repository, unless a store is there already."""
    return with_a_store(folder) or (line.main if (line := repository_of(folder)) else None)


def spelled_out(words: list[str]) -> list[str] | None:
    """A hook's words with the project in the place of `--here`. None if there is no project to work for."""
    named = next((os.environ.get(variable) for host, variable in _STARTED_IN.items() if host in words), None)
    try:
        project = around(Path(os.path.abspath(named or os.getcwd())))
    except OSError:  # the folder was removed
        return None
    if project is None:
        return None
    store = [] if os.environ.get("PERDURE_STORE") else ["--store", str(project / settings.STORE_FOLDER)]
    return [*store, "--workspace", str(project), *(word for word in words if word != HERE)]
