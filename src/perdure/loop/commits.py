"""The commits that a round made, and taking them off its branch."""

from __future__ import annotations

from pathlib import Path

from perdure.system import git, secrets
from perdure.system.text import one_line

Head = list[str | None]  # a branch and a commit
_LISTED = 50


def head(workspace: Path) -> Head | None:
    return [line.branch, line.commit] if (line := git.line_of(workspace)) else None


def since(workspace: Path, before: Head | None) -> list[list[str]]:
    """Each one's short hash and subject, oldest first."""
    now = head(workspace)
    if not (before and now and now[1]) or now[1] == before[1]:
        return []
    span = f"{before[1]}..{now[1]}" if before[1] else now[1]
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
    if git.run(workspace, "branch", "--remotes", "--contains", line.commit):
        return "Its commits were left as they are, since they have been pushed."
    ref, quietly = f"refs/perdure/{name}", ("-c", "core.hooksPath=/dev/null")
    for words in (("update-ref", ref, line.commit), ("reset", "-q", "--mixed", before[1], "--")):
        if git.run(workspace, *quietly, *words, seconds=120) is None:
            return "Its commits are still on the branch, since git would not move it."
    return f"Its commits were taken off the branch, and are kept as {ref}."
