"""What a restore means for actions' keys. That is judged by where their checks look, and runs none of them.

Files belong to the workspace, so this covers every agent and scope of the store that worked there.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.continuity.workspace import snapshot as snapshots
from perdure.store import actions
from perdure.store.actions import ActionRow
from perdure.store.checkpoints import CheckpointRow


class Rewind:
    def __init__(
        self, ctx: Context, target: CheckpointRow, root: Path, chosen: list[str], untouched: Iterable[str]
    ) -> None:
        """`untouched` has the paths that the restore left, or that either snapshot skipped."""
        self._ctx, self._target, self._chosen, self._root = ctx, target, chosen, os.path.realpath(root)
        self._untouched = [path.removesuffix("/") for path in untouched]
        self.undone: list[ActionRow] = []
        self.not_reversed: list[ActionRow] = []

    def follow(self) -> None:
        state = self._target.state
        without_effect = set(state["keys_without_effect"])
        for row in actions.touched_or_free(self._ctx.store, state["scanned_from"], without_effect):
            covered = [self._covers(Check.stored(spec), row.terms["workspace"]) for spec in row.checks]
            if row.created_at >= self._target.created_at or row.id in without_effect:
                self._absent_then(row, bool(covered) and all(covered))
            elif row.undone and (any(covered) or ("lost" in row.terms and not self._chosen)):
                self._set_undone(row, undone=False)  # its effect is back, so its key closes again
            elif row.updated_at >= state["scanned_from"] and row.id in state["outstanding"]:
                self._absent_then(row, False)  # under way at the checkpoint, which may hold any part of its effect

    def _absent_then(self, row: ActionRow, covered: bool) -> None:
        if not row.attempts or row.free or (row.status, row.reason) == ("refuted", "unchanged"):
            return
        seen = row.changed and row.status in ("verified", "refuted") and row.reason != "resolved"
        if covered and seen and "at_most_once" not in row.terms:
            self._set_undone(row, undone=True)
            self.undone.append(row)
        else:
            self.not_reversed.append(row)

    def _covers(self, check: Check, workspace: str) -> bool:
        if not (check.reads_only_files and check.paths) or check.needs_result:
            return False
        for target in check.paths:
            folder, name = os.path.split(whole := os.path.normpath(self._ctx.real_path(workspace) / target))
            real = os.path.join(os.path.realpath(folder), name) if check.kind == "link" else os.path.realpath(whole)
            path = os.path.relpath(real, self._root)
            if path == "." or path.split("/")[0] == ".." or not snapshots.is_within(path, self._chosen):
                return False
            # A tree has all that is below it, and a database has its log beside it.
            if any(
                f"{path}/".startswith(f"{one}/") or one.startswith((f"{path}/", f"{path}-")) for one in self._untouched
            ):
                return False
        return True

    def _set_undone(self, row: ActionRow, *, undone: bool) -> None:
        row.undone = row.free = undone
        actions.TABLE.save(self._ctx.store, row, "undone", "free")
        kind = "action.undone" if undone else "action.reinstated"
        self._ctx.owning(row.space).journal(kind, row.id, text=row.intent, by=self._target.id)
