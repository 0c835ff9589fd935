"""What a model may not change: the files that the operator's goals pin. Every way in for a model applies this."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from perdure import system
from perdure.authority.context import Context
from perdure.authority.policy import Need, Policy
from perdure.checks import permissions
from perdure.checks.base import Check
from perdure.errors import Forbidden
from perdure.goals import rules as goal_rules
from perdure.store.tables import goals
from perdure.structs import replace
from perdure.system import globs as patterns
from perdure.system import limits
from perdure.system.text import required


def guarding(policy: Policy, ctx: Context, checks: Iterable[Check] = (), files: Iterable[str] = ()) -> Policy:
    judges = [(ctx.workspace, check.spec) for check in checks]
    for row in _operators_goals(ctx):
        # From a linked worktree, the main one's files are a path away.
        for home in dict.fromkeys([ctx.real_path(row.terms.workspace), ctx.exact_path(row.terms.workspace)]):
            judges += [(home, spec) for spec in (*row.terms.done, *row.terms.premise)]

    def globs(option: str) -> list[str]:
        return [_spelled(ctx, home / glob) for home, spec in judges for glob in spec.get(option, ())]

    protected = [*policy.protected, *(_spelled(ctx, ctx.workspace / name) for name in files), *globs("pins")]
    allow_new = [*policy.allow_new, *globs("allow_new")]
    return replace(policy, protected=list(dict.fromkeys(protected)), allow_new=list(dict.fromkeys(allow_new)))


def _operators_goals(ctx: Context) -> list[goals.GoalRow]:
    """And the items of a backlog, whose checks are frozen whoever proposed them."""
    return [row for row in goals.in_force(ctx.store, ctx.spaces) if row.terms.author == "operator" or row.terms.name]


def is_allowed_addition(ctx: Context, path: str) -> bool:
    """Whether each check that pins this path allows it as a new file. Whoever added it may then go on editing it."""
    answers = []
    for row in _operators_goals(ctx):
        home = os.path.realpath(ctx.real_path(row.terms.workspace))
        name, hashes = system.relative(system.real(path), home), goal_rules.pins_here(ctx, row) or {}
        for spec in (*row.terms.done, *row.terms.premise):
            if any(patterns.matches(glob, name) for glob in spec.get("pins", ())):
                is_new = not any(system.folded(name) in map(system.folded, files) for files in hashes.values())
                answers.append(is_new and any(patterns.matches(glob, name) for glob in spec.get("allow_new", ())))
    return bool(answers) and all(answers) and os.path.isfile(path)


def _spelled(ctx: Context, path: Path) -> str:
    return system.below(ctx.workspace, path) or system.normal(path)


def restrict(ctx: Context, tool: str | None) -> Context:
    policy = permissions.policy_of(ctx.store.folder)
    if tool is not None:
        verdict, why = policy.judge(Need(required(tool, "the tool", limits.NAME_CHARS)), ctx.ground)
        if verdict != "allow":
            raise Forbidden(f"`{tool}` is not allowed: {why}")
    return ctx.under(guarding(policy, ctx))
