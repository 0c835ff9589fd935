"""Where a folder stands in git. The usual questions are answered from git's files, as a hook is short of time."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

_UNDER_WAY = {"rebase-merge": "rebase", "rebase-apply": "rebase", "MERGE_HEAD": "merge", "BISECT_LOG": "bisect"}
_SECONDS = 10.0


class Line(NamedTuple):
    """A line of work: a worktree and its branch."""

    root: Path
    main: Path  # the root of the repository's first worktree
    branch: str | None  # None if HEAD is detached
    commit: str | None  # None before the first one
    under_way: str | None  # a rebase, merge or bisect, during which the files may be anyone's


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except (OSError, ValueError):
        return ""


def line_of(folder: Path) -> Line | None:
    """None outside a repository."""
    root = next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), None)
    if root is None:
        return None
    own = root / (_text(root / ".git").removeprefix("gitdir: ") or ".git")
    common = Path(os.path.normpath(own / _text(own / "commondir")))
    if not (head := _text(own / "HEAD")):
        return None
    main = common.parent if common.name == ".git" else root
    under_way = next((what for name, what in _UNDER_WAY.items() if os.path.exists(own / name)), None)
    if not head.startswith("ref: "):
        return Line(root, main, None, head, under_way)
    if (ref := head.removeprefix("ref: ")) == "refs/heads/.invalid":  # its refs are in a table that only git reads
        branch, commit = run(root, "branch", "--show-current"), run(root, "rev-parse", "-q", "--verify", "HEAD")
        return Line(root, main, (branch or "").strip() or None, commit and commit.strip(), under_way)
    commit = _text(common / ref) or _packed(common, ref)
    return Line(root, main, ref.removeprefix("refs/heads/"), commit, under_way)


def _packed(common: Path, ref: str) -> str | None:
    lines = _text(common / "packed-refs").splitlines()
    return next((line.partition(" ")[0] for line in lines if line.endswith(f" {ref}")), None)


def _program() -> str:
    """Windows would run a `git.exe` that lies in the current folder, which may be a model's workspace."""
    if sys.platform == "win32":
        from perdure.system.windows import paths

        return paths.find_program("git", "", paths.absolute_path()) or ""
    return "git"


def output(folder: Path, *words: str, seconds: float = _SECONDS, given: bytes = b"") -> bytes | None:
    """What a git command that only reads prints. None if it fails, takes too long, or there is no git."""
    import subprocess

    # No lock, no fetch of a missing object, and none of the programs that a repository's settings can name.
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_LITERAL_PATHSPECS": "1"}
    command = [
        _program(),
        "-c",
        "core.fsmonitor=false",
        "-c",
        "core.quotepath=false",
        "-c",
        "log.showSignature=false",
        *words,
    ]
    try:
        done = subprocess.run(command, cwd=folder, env=env, input=given, capture_output=True, timeout=seconds)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def run(folder: Path, *words: str, seconds: float = _SECONDS) -> str | None:
    """The same, as text."""
    printed = output(folder, *words, seconds=seconds)
    return None if printed is None else printed.decode(errors="replace")
