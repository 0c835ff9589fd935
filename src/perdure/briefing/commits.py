"""What was committed since a handover, by whom, and which of it touches what the agent knows."""

from __future__ import annotations

import re
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.briefing import format as lines
from perdure.memory import anchors
from perdure.system import git, ids, secrets
from perdure.system.text import count, quoted

_READ = 50
_SHOWN = 4
_PATHS = 500
_MEMORIES = 50
_SECONDS = 1.0


class _Commit(NamedTuple):
    name: str
    author: str
    subject: str
    paths: list[str]


def since(ctx: Context, line: git.Line | None, old: str | None) -> list[str]:
    if line is None:
        return []
    if line.under_way:
        return [lines.note(f"A {line.under_way} is under way, so the files may be between two states.")]
    if not old or not line.commit or old == line.commit or not re.fullmatch("[0-9a-f]{40,64}", old):
        return []
    commits = _log(ctx.workspace, old, line.commit)
    if commits is None:
        why = "this clone may be shallow, its history rewritten, or git missing"
        return [lines.note(f"git could not list the commits since the handover's, {old[:8]}: {why}.")]
    if not commits:
        return [lines.note(f"HEAD is at {line.commit[:8]}, with no new work since the handover's commit, {old[:8]}.")]
    authors = Counter(commit.author for commit in commits[:_READ]).most_common()
    names = ", ".join(f"{_quoted(name, 60)} ({times})" for name, times in authors[:4]) + " and others" * (
        len(authors) > 4
    )
    number = f"more than {_READ} commits" if len(commits) > _READ else count(len(commits), "commit")
    known = _known(ctx, commits)
    first = sorted(commits, key=lambda commit: not known.keys() & commit.paths)[:_SHOWN]
    return [lines.note(f"Since the handover: {number}, by {names}."), *(_told(commit, known) for commit in first)]


@lru_cache(4)  # a wake drafts its briefing before it renders it
def _log(folder: Path, old: str, new: str) -> list[_Commit] | None:
    words = ("log", f"-{_READ + 1}", "--no-merges", "--no-renames", "--relative", "--name-only", "-z")
    printed = git.run(folder, *words, "--format=%x01%h%x00%aN%x00%s", f"{old}..{new}", "--", seconds=_SECONDS)
    if printed is None:
        return None
    fields = (entry.split("\0") for entry in printed.split("\x01")[1:])
    return [
        _Commit(one[0], one[1], one[2], [path.removeprefix("\n") for path in one[3:] if path])
        for one in fields
        if len(one) > 2 and re.fullmatch("[0-9a-f]+", one[0])
    ]


def _known(ctx: Context, commits: list[_Commit]) -> dict[str, list[str]]:
    """For each path, the memories that are about it."""
    paths = [*dict.fromkeys(path for commit in commits for path in commit.paths)][:_PATHS]
    known: dict[str, list[str]] = {}
    for row in anchors.about(ctx, paths, _MEMORIES):
        for item in (row.anchors or {}).get("items", ()):
            known.setdefault(item.get("path"), []).append(ids.short(row.id))
    return known


def _told(commit: _Commit, known: dict[str, list[str]]) -> str:
    text = f"Commit {commit.name} by {_quoted(commit.author, 60)}: {_quoted(commit.subject, 100)}"
    if touched := [path for path in commit.paths if path in known][:3]:
        memories = [*dict.fromkeys(one for path in touched for one in known[path])][:4]
        text += f"; it changed {', '.join(_quoted(path, 80) for path in touched)}, known from {', '.join(memories)}"
    return lines.note(text + ".")


def _quoted(text: str, limit: int) -> str:
    return quoted(secrets.mask(text[:1000]), limit)
