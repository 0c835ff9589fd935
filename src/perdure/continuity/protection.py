"""The files that a proposer may not change: those that the operator's open goals pin, and any others named."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from perdure.authority.context import Context
from perdure.authority.policy import Policy
from perdure.checks.base import Check
from perdure.continuity import goals as goal_rules
from perdure.store import goals
from perdure.structs import replace


def guarding(policy: Policy, ctx: Context, checks: Iterable[Check] = (), files: Iterable[str] = ()) -> Policy:
    judges = [(ctx.workspace, check.spec) for check in checks]
    for row in goals.listed(ctx.store, ctx.spaces, goal_rules.OPEN):
        if row.terms["author"] == "operator":
            home = ctx.real_path(row.terms["workspace"])
            judges += [(home, spec) for spec in (*row.terms["done"], *row.terms["premise"])]

    def globs(option: str) -> list[str]:
        return [_spelled(ctx, home / glob) for home, spec in judges for glob in spec.get(option, ())]

    protected = [*(_spelled(ctx, ctx.workspace / name) for name in files), *globs("pins")]
    return replace(policy, protected=list(dict.fromkeys(protected)), allow_new=list(dict.fromkeys(globs("allow_new"))))


def _spelled(ctx: Context, path: Path) -> str:
    whole = Path(os.path.normpath(path))
    return str(whole.relative_to(ctx.workspace) if whole.is_relative_to(ctx.workspace) else whole)
