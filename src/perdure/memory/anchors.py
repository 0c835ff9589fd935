"""Anchors: the code that a memory names, and the doubt that falls on the memory while that code is otherwise.

A file whose stamp is as it was is not read, and nothing is parsed for a file whose bytes are as they were.
"""

from __future__ import annotations

import hashlib
import math
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure import system
from perdure.authority.context import Context
from perdure.checks import reading, stamps
from perdure.checks.base import Check
from perdure.checks.stamps import Stamp
from perdure.errors import Fenced, StoreError
from perdure.memory import doubt
from perdure.store.tables import anchors as table
from perdure.store.tables import memories
from perdure.store.tables.anchors import Anchored
from perdure.store.tables.memories import MemoryRow
from perdure.system import git, limits, secrets
from perdure.system.text import count

if TYPE_CHECKING:  # each is imported where it is used: most wakes find every file as it was
    from perdure.code.tree import Tree

_NO_FILE, _FOLDER = Stamp(None, "none"), Stamp(None, "folder")
_BATCH = 200


def take(ctx: Context, text: str, check: Check | None = None) -> dict[str, Any] | None:
    """Anchors for a sentence, as the workspace is now. None if it names nothing there."""
    from perdure.code import anchors
    from perdure.code.tree import Tree

    if check and check.kind == "symbol":
        text = f"`{check.target}::{check.spec['name']}` {text}"
    near = [system.normal(path) for path in check.paths] if check else []
    if not (items := anchors.of(text, Tree(ctx.workspace), near=near)):
        return None
    at = {"commit": line.commit} if (line := git.line_of(ctx.workspace)) and line.commit else {}
    return {"workspace": ctx.stored_workspace, "items": [one | at for one in items]}


def renew(ctx: Context, row: MemoryRow, anchors: dict[str, Any] | None) -> None:
    """The memory was said again of the code as it is now. Call it inside a transaction."""
    was = (row.anchors or {}).get("doubt")
    row.anchors = anchors
    memories.TABLE.save(ctx.store, row, "anchors")
    table.put(ctx.store, row)
    if was and row.doubt == was:
        doubt.mark(ctx, row, doubt.about(ctx.store, row.because))


def about(ctx: Context, paths: Iterable[str], limit: int) -> list[MemoryRow]:
    """The newest live memories that are anchored in any of these files, whose paths are from the workspace."""
    found = table.in_files(ctx.store, ctx.spaces, {*paths})
    numbers = {one.memory for one in found if ctx.real_path(one.workspace) == ctx.workspace}
    rows = memories.TABLE.numbered(ctx.store, sorted(numbers, reverse=True)[:limit])
    return [row for row in rows if not row.is_overdue()]


def follow(ctx: Context, rows: Sequence[MemoryRow], *, writes: bool) -> None:
    """Bring the doubt of these rows up to date, on the rows themselves, and if it `writes` in the store too."""
    if anchored := [row for row in rows if row.anchors and row.live and row.space in ctx.spaces]:
        sweep = _Sweep(ctx, math.inf, writes)
        due = sweep.differing(table.of_memories(ctx.store, [row.n for row in anchored]))
        sweep.compare([row for row in anchored if row.n in due or sweep.is_undated(row)])


def follow_all(ctx: Context, until: float = math.inf) -> tuple[list[MemoryRow], list[str]]:
    """The memories whose doubt turned, and notes on what could not be compared. `until` is a monotonic time."""
    if not (anchored := table.of_spaces(ctx.store, ctx.spaces)):
        return [], []
    sweep = _Sweep(ctx, until, ctx.store.writable)
    due = sorted(sweep.differing(anchored), reverse=True)
    for start in range(0, len(due), _BATCH):
        sweep.compare(memories.TABLE.numbered(ctx.store, due[start : start + _BATCH]), dated=False)
    # Finding the commit is the slow part, so it comes last, for the newest first.
    troubled = {n for space in ctx.spaces for n in memories.troubled_numbers(ctx.store, space)}
    doubted, missed = sorted(troubled & {one.memory for one in anchored}, reverse=True), sweep.missed
    for start in range(0, len(doubted) if until == math.inf else 1, _BATCH):
        sweep.compare([*filter(sweep.is_undated, memories.TABLE.numbered(ctx.store, doubted[start : start + _BATCH]))])
    late = [f"{count(missed, 'memory', 'memories')} about code that has changed not compared yet."] * bool(missed)
    return sweep.turned, [*sweep.notes][:3] + late


def _stamp(path: str) -> Stamp:
    try:
        read_ns = time.time_ns()
        with reading.regular_file(path) as (descriptor, status):
            return stamps.of(
                (status, read_ns), hashlib.sha256(reading.read_up_to(descriptor, limits.READ_BYTES)).hexdigest()
            )
    except IsADirectoryError:
        return _FOLDER
    except (OSError, ValueError, reading.Unreadable):
        return _NO_FILE


class _Sweep:
    def __init__(self, ctx: Context, until: float, writes: bool) -> None:
        self._ctx, self._until, self._writes = ctx, until, writes
        self._roots: dict[str, Path] = {}
        self._lines: dict[str, git.Line | None] = {}
        self._trees: dict[str, Tree] = {}
        self._stamps: dict[tuple[str, str], Stamp] = {}
        self.turned: list[MemoryRow] = []
        self.notes: dict[str, None] = {}
        self.missed = 0

    def _root(self, workspace: str) -> Path | None:
        """None while its files say nothing of the code."""
        if workspace not in self._roots:
            root = self._roots[workspace] = self._ctx.real_path(workspace)
            self._lines[workspace] = git.line_of(root)
        if (line := self._lines[workspace]) and line.under_way:
            self.notes[f"A {line.under_way} is under way, so memories were not compared with the code."] = None
            return None
        return self._roots[workspace] if line or self._roots[workspace].is_dir() else None

    def _now(self, workspace: str, path: str) -> Stamp:
        if (workspace, path) not in self._stamps:
            is_inside = (
                not system.is_absolute(path)
                and ".." not in system.slashed(path).split("/")
                and not secrets.is_secret_file(os.path.basename(path))
            )
            self._stamps[workspace, path] = _stamp(f"{self._roots[workspace]}/{path}") if is_inside else _NO_FILE
        return self._stamps[workspace, path]

    def differing(self, anchored: Sequence[Anchored]) -> set[int]:
        """The numbers of the memories with a file that is not as it last was."""
        due, renewed = set(), []
        roots = {
            name: root and f"{root}/" for name in {one.workspace for one in anchored} for root in [self._root(name)]
        }
        for one in anchored:
            if (root := roots[one.workspace]) is None or (
                one.status and stamps.status_of(f"{root}{one.path}") == one.status
            ):
                continue
            if (now := self._now(one.workspace, one.path)).sha256 != one.sha256:
                due.add(one.memory)
            elif now.status != one.status:
                renewed.append((one.n, now.status))
        if renewed and self._writes:
            with suppress(Fenced, StoreError), self._ctx.store.transaction():
                for n, status in renewed:
                    table.restamp(self._ctx.store, n, status)
        return due

    def is_undated(self, row: MemoryRow) -> bool:
        """Whether its doubt is from before the last commit, which may be its cause, or have brought the code back."""
        if not (row.anchors and "doubt" in row.anchors) or self._root(row.anchors["workspace"]) is None:
            return False
        line = self._lines[row.anchors["workspace"]]
        return row.anchors.get("head") != ((line and line.commit) or "")

    def compare(self, rows: Sequence[MemoryRow], *, dated: bool = True) -> None:
        found = []
        for row in rows:
            if row.anchors and time.monotonic() > self._until:
                self.missed += 1
            elif row.anchors and (anchors := self._compared(row.anchors, dated)):
                found.append((row, anchors))
        if found and self._writes:
            with suppress(Fenced, StoreError), self._ctx.store.transaction():
                for row, anchors in found:
                    if (
                        (stored := memories.TABLE.get(self._ctx.store, row.id))
                        and stored.live
                        and stored.anchors == row.anchors
                    ):
                        self._store(stored, anchors)
        for row, anchors in found:
            if row.doubt in (None, (row.anchors or {}).get("doubt")):
                row.doubt = anchors.get("doubt")
            row.anchors = anchors

    def _compared(self, old: dict[str, Any], dated: bool) -> dict[str, Any] | None:
        from perdure.code import anchors
        from perdure.code.tree import Tree, Unknown

        workspace = old["workspace"]
        tree = self._trees.setdefault(workspace, Tree(self._roots[workspace]))
        changes, is_whole = [], True
        for anchor in old["items"]:
            self._now(workspace, anchor["path"])  # before it is read, so that an edit meanwhile shows next time
            try:
                changes.append(anchors.compare(anchor, tree))
            except Unknown as error:
                self.notes[f"{error}, so memories about it were not compared with it."] = None
                changes.append(anchors.Change("same", anchor))
                is_whole = False
        new = {"workspace": workspace, "items": [one.anchor for one in changes]}
        if not (wrong := [one for one in changes if one.what in ("changed", "gone")]):
            return new if is_whole else None
        line = self._lines[workspace]
        why = anchors.cause(wrong[0].anchor, tree) if dated and line else ""
        said = anchors.described(wrong[0], why) + f"; so did {count(len(wrong) - 1, 'more thing')} that it names" * (
            len(wrong) > 1
        )
        return new | {
            "doubt": secrets.mask(said),
            "head": ((line and line.commit) or "") if dated or not line else None,
        }

    def _store(self, row: MemoryRow, anchors: dict[str, Any]) -> None:
        ctx, was, workspace = self._ctx.owning(row.space), (row.anchors or {}).get("doubt"), anchors["workspace"]
        row.anchors = anchors
        memories.TABLE.save(ctx.store, row, "anchors")
        seen = {
            one["path"]: self._stamps[workspace, one["path"]]
            for one in anchors["items"]
            if (workspace, one["path"]) in self._stamps
        }
        table.put(ctx.store, row, dict(seen))
        if row.doubt in (None, was):
            self.turned += doubt.mark(ctx, row, anchors.get("doubt") or (was and doubt.about(ctx.store, row.because)))
