"""Where a call comes from: its worktree, branch, commit and session. Records keep the last three."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path

from perdure.system import limits, worktrees
from perdure.system.text import one_line, storable

_SESSION_VARIABLES = ("PERDURE_SESSION", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID")


class Origin:
    """Nothing is read until it is needed. Every scoped view of an agent shares one."""

    def __init__(self, workspace: Path, store: Path) -> None:
        self._workspace, self._store = workspace, store
        self.session: str | None = None  # a hook is told it; other callers inherit it
        self._known: tuple[list[str], list[object], dict[str, str]] | None = None

    @cached_property
    def worktree(self) -> worktrees.Linked | None:
        """The linked worktree that the workspace is in, unless the store is that worktree's own."""
        tree = worktrees.linked(worktrees.checkout_of(self._workspace))
        return None if tree is None or tree.holds(self._store) else tree

    @cached_property
    def _inherited_session(self) -> str | None:
        return next(filter(None, map(os.environ.get, _SESSION_VARIABLES)), None)

    def now(self) -> dict[str, str] | None:
        """An agent may stay open across commits, so git's files are read again once they have changed."""
        known = self._known
        if known is None or [*map(worktrees.status_of, known[0])] != known[1]:
            known = self._known = self._read()
        return dict(known[2]) or None

    def _read(self) -> tuple[list[str], list[object], dict[str, str]]:
        from perdure.system import git  # at the top, a hook that stores no record would wait for it

        line, watched = None, [f"{self._workspace}/.git"]
        if checkout := worktrees.checkout_of(self._workspace):
            watched = [f"{checkout.own}/HEAD"]
        # Before the reading, so that a switch meanwhile shows the next time.
        statuses: list[object] = [*map(worktrees.status_of, watched)]
        if checkout and (line := git.line_of(self._workspace)):
            refs = ["reftable"] if os.path.isdir(f"{checkout.common}/reftable") else [f"refs/heads/{line.branch}"]
            watched += [f"{checkout.common}/{name}" for name in refs]
            if worktrees.status_of(watched[-1]) is None:
                watched.append(f"{checkout.common}/packed-refs")
            statuses += map(worktrees.status_of, watched[1:])
        session = self.session or self._inherited_session
        found = {"branch": line and line.branch, "commit": line and line.commit, "session": session}
        return watched, statuses, {name: _kept(text) for name, text in found.items() if isinstance(text, str)}


def _kept(text: str) -> str:
    return one_line(storable(text), limits.NAME_CHARS)


def described(origin: dict[str, str] | None) -> str:
    parts = {**(origin or {}), "commit": (origin or {}).get("commit", "")[:10]}
    return ", ".join(f"{name} {parts[name]}" for name in ("branch", "commit", "session") if parts.get(name))


def fields(origin: dict[str, str] | None) -> dict[str, str | None]:
    """As a `Memory` and an `Action` have them."""
    return {name: origin.get(name) if origin else None for name in ("branch", "commit", "session")}
