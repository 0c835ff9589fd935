"""The commits that a round made, and taking them off its branch."""

from __future__ import annotations

import re
from pathlib import Path

from perdure.system import git, secrets
from perdure.system.text import one_line

Head = list[str | None]  # a branch, a commit and the newest stash
_LISTED = 50
_QUIETLY = ("-c", "core.hooksPath=/dev/null")


def head(workspace: Path) -> Head | None:
    if (line := git.line_of(workspace)) is None:
        return None
    stash = git.run(workspace, "rev-parse", "-q", "--verify", "refs/stash")
    return [line.branch, line.commit, stash and stash.strip()]


def moved_at(workspace: Path) -> float:
    """When HEAD last did, or 0."""
    logged = git.run(workspace, "log", "-g", "-1", "--date=unix", "--format=%gd", "HEAD", "--")
    found = re.search(r"\d+", logged or git.run(workspace, "log", "-1", "--format=%ct", "HEAD", "--") or "")
    return float(found[0]) if found else 0


def warnings(workspace: Path, before: Head | None, name: str) -> list[str]:
    """Of work that no check would miss. Commits that have left the branch are kept under `name`."""
    if not before or not (now := head(workspace)) or now == before:
        return []
    told = []
    if now[0] != before[0]:
        told.append(f"It went from {before[0] or 'a detached HEAD'} to {now[0] or 'a detached HEAD'}.")
    elif before[1] and now[1] and git.run(workspace, "rev-list", "-1", f"{now[1]}..{before[1]}", "--"):
        is_kept = git.run(workspace, *_QUIETLY, "update-ref", f"refs/perdure/{name}", before[1]) is not None
        told.append(f"It rewrote the branch, which was at {f'refs/perdure/{name}' if is_kept else before[1]}.")
    if before[2:] and now[2] != before[2]:
        told.append("It changed git's stash" + (f", whose top was {before[2]:.12}." if before[2] else "."))
    return [secrets.mask(one) for one in told]


def since(workspace: Path, before: Head | None) -> list[list[str]]:
    """Each one's short hash and subject, oldest first."""
    line = git.line_of(workspace)
    if not (before and line and line.commit) or line.commit == before[1]:
        return []
    span = f"{before[1]}..{line.commit}" if before[1] else line.commit
    printed = git.run(workspace, "log", f"-{_LISTED}", "--reverse", "--format=%h %s", span, "--") or ""
    return [one_line(secrets.mask(line), 130).split(" ", 1) for line in printed.splitlines() if " " in line]


def touch(workspace: Path, before: Head | None, paths: list[str]) -> bool:
    """Whether the commits since then change any of these files."""
    if not (before and before[1]):
        return False
    printed = git.run(workspace, "diff", "--name-only", "--relative", "--no-renames", "-z", before[1], "HEAD", "--")
    return not {*paths}.isdisjoint((printed or "").split("\0"))


def take_back(workspace: Path, before: Head | None, name: str) -> str | None:
    """Move the branch back, and keep its commits under `name`. No file changes. Returns what to tell of it."""
    line = git.line_of(workspace)
    if not (before and line and line.commit) or line.commit == before[1]:
        return None
    if line.branch != before[0] or line.under_way or not before[1]:
        return "Its commits were left as they are, since the branch is not as the round found it."
    own = ("rev-list", "--count", f"{before[1]}..{line.commit}")
    if git.run(workspace, *own, "--") != git.run(workspace, *own, "--not", "--remotes", "--"):
        return "Its commits were left as they are, since they have been pushed."
    ref = f"refs/perdure/{name}"
    for words in (("update-ref", ref, line.commit), ("reset", "-q", "--mixed", before[1], "--")):
        if git.run(workspace, *_QUIETLY, *words, seconds=120) is None:
            return "Its commits are still on the branch, since git would not move it."
    return f"Its commits were taken off the branch, and are kept as {ref}."
