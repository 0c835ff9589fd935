"""Work that was cut off before it was checked: which changes since are its own, and what it may not leave behind."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from typing import Any

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.goals import protection
from perdure.loop import commits, guards
from perdure.loop import task as tasks
from perdure.loop.base import BEAT_SECONDS
from perdure.loop.task import Task
from perdure.store.tables import checkpoints as stored
from perdure.store.tables import goals
from perdure.store.tables.goals import RunRow

_MARGIN_SECONDS = 2.5 * BEAT_SECONDS  # that a command may have worked on after the run's last sign of life


def settle(ctx: Context, task: Task) -> tuple[Task, list[str]]:
    """The task as the operator left it, and what to tell. It comes first, since the task says what runs and judges."""
    row = goals.unfinished_run(ctx.store, ctx.space, ctx.stored_path(task.source.path))
    starts = [row.state[name] for name in ("sound", "guard") if name in row.state] if row else []
    if not row or not (starts := [one for one in starts if stored.TABLE.get(ctx.store, one["checkpoint"])]):
        return task, []
    for start in starts:
        own = _tell_apart(ctx, start, row.state.get("alive", math.inf) + _MARGIN_SECONDS)
    _save(ctx, row)
    notes, spared = [], starts[-1]["spared"]
    while starts[-1] is (guard := row.state.get("guard")):  # a task that is put back may name other files
        files = [*task.defining_files(), *row.state.get("invariant_pins", ())]
        policy = protection.guarding(task.policy, ctx, (), files)
        if not (paths := [path for path, is_new in own.items() if guards.is_off_limits(policy, path, is_new=is_new)]):
            break
        guard["tampered"] = sorted({*guard.get("tampered", ()), *paths})
        _save(ctx, row)
        notes.append(f"Work that was cut off changed pinned files. {guards.restore_paths(ctx, guard, paths)}")
        own = {path: own[path] for path in own.keys() - paths}
        task = tasks.load(task.source.shown, task.overrides)
    if spared:
        notes.append(f"These were changed after the run was cut off, so they count as yours: {guards.listed(spared)}.")
    return task, notes


def _tell_apart(ctx: Context, start: dict[str, Any], ended: float) -> dict[str, bool]:
    """Notes in `start` what has changed too late to be the run's work. Returns the other files, and if each is new."""
    changes = [one for one in checkpoints.diff(ctx, start["checkpoint"], ()) if not one.path.endswith("/")]
    spared = {*start.get("spared", ())}
    for one in changes:
        with suppress(OSError):
            if os.lstat(ctx.workspace / one.path).st_mtime > ended:
                spared.add(one.path)
    start["spared"] = sorted(spared)
    if commits.moved_at(ctx.workspace) > ended:
        start["head"] = None  # the branch is then left alone
    return {one.path: one.change == "added" for one in changes if one.path not in spared}


def _save(ctx: Context, row: RunRow) -> None:
    with ctx.store.transaction():
        goals.RUNS.save(ctx.store, row, "state")
