"""Facts and git's branches. A check that fails on one branch says nothing about the branch that the fact came from."""

from __future__ import annotations

import os
from collections.abc import Iterator

from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.store.tables import memories
from perdure.store.tables.memories import MemoryRow
from perdure.system import git, worktrees
from perdure.system.text import storable

_MOST_STEPS = 20


def line_for(ctx: Context, row: MemoryRow) -> git.Line | None:
    """The line of work that the memory's check reads now. None if it reads nothing that git could change."""
    if row.proof is None:
        return None
    check = Check.stored(row.proof["check"])
    if not check.needs_workspace or (line := git.line_of(ctx.real_path(row.proof["workspace"]))) is None:
        return None
    outside = [path for path in check.paths if os.path.isabs(path) and not path.startswith(f"{line.root.as_posix()}/")]
    return None if outside else line


def branch_of(row: MemoryRow) -> str | None:
    return (row.origin or {}).get("branch")


def is_from_another(row: MemoryRow, line: git.Line) -> bool:
    return branch_of(row) not in (None, line.branch and storable(line.branch))


def excuse(ctx: Context, row: MemoryRow) -> str | None:
    """Why a check that fails here does not refute its memory. Once its branch is deleted, any branch may."""
    if (line := line_for(ctx, row)) is None:
        return None
    if line.under_way:
        return f"a {line.under_way} is under way"
    branch, checkout = branch_of(row), worktrees.checkout_of(line.root)
    if not (is_from_another(row, line) and checkout and checkout.has_branch(str(branch))):
        return None
    return f"it is from the branch {branch}, and this is {storable(line.branch or 'a detached HEAD')}"


def displaced(ctx: Context, live: MemoryRow, line: git.Line | None) -> Iterator[MemoryRow]:
    """What the key held before another branch gave it `live`, the newest first. A retraction ends that history."""
    row = live if line and live.key is not None and is_from_another(live, line) else None
    for _ in range(_MOST_STEPS):
        row = memories.TABLE.get(ctx.store, row.previous) if row and row.previous else None
        if row is None or row.status != "superseded":
            return
        yield row
