"""A check runs with its author's authority, and is refused up front if it could never run."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.authority.context import Context
from perdure.checks import confinement
from perdure.checks.base import Check
from perdure.checks.custom import Custom
from perdure.checks.pins import Pins
from perdure.checks.reading import Place
from perdure.errors import BadInput, Forbidden


def admit(ctx: Context, checks: Sequence[Check], *, for_action: bool = False, approved: bool = False) -> None:
    """Under a policy, this also confines the checks. `approved` says that they wait for the operator anyway."""
    for check in checks:
        if ctx.role != "operator" and (names := check.env_names):
            raise Forbidden(f"only the operator's checks may read the environment, and this one names {names[0]}")
        if not for_action and ("changes_by" in check.spec or check.needs_result):
            raise BadInput(
                f"`changes_by` and `{{result.…}}` need an attempt, so only an action's check can use them: {check}"
            )
        if "changes_by" in check.spec and check.needs_result:
            raise BadInput(f"`changes_by` needs a baseline, and a check that uses `{{result.…}}` has none: {check}")
        if isinstance(check, Custom) and (why := check.unregistered()):
            raise BadInput(why)
        if ctx.policy is not None:
            if "variables" in check.spec:  # the program that starts the sandbox would obey LD_PRELOAD and its like
                raise Forbidden("a model's check cannot have `variables`; write NAME=value in the command itself")
            verdict, why = ctx.policy.judge_all(confinement.needs_of(check, ctx.policy), ctx.ground)
            if verdict == "deny" or (verdict == "ask" and not approved):
                raise Forbidden(f"the check `{check!s:.200}` is not allowed: {why}")
            confinement.confine(check, ctx.policy, approved=approved)


def may_rerun_unasked(check: Check, author: str) -> bool:
    if check.runs_code:
        return author == "operator" and check.spec.get("recheck", False)
    return bool(check.spec.get("recheck", True))


def place_of(ctx: Context, workspace: str, pins: Pins | None = None) -> Place:
    """Where the checks of a record run. `workspace` is as the record stores it."""
    return Place(ctx.real_path(workspace), ctx.store.folder, pins, ctx.child_environment())
