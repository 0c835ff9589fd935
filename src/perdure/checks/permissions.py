"""A check runs with its author's authority, and is refused up front if it could never run.

A check that a model wrote keeps its policy in `confined`, so that whoever runs it later is held to that policy. Outside
a task, a model's checks follow the store's rules as they change.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.authority import Ground
from perdure.authority.context import Context
from perdure.authority.policy import PLUGIN_CHECK, Need, Policy
from perdure.checks import shared
from perdure.checks.base import KINDS, Check
from perdure.checks.pins import Pins
from perdure.checks.reading import Place, Unreadable
from perdure.errors import BadInput, Forbidden
from perdure.structs import replace
from perdure.system import limits

if TYPE_CHECKING:
    from perdure.store.tables.actions import Terms


def needs_of(check: Check, policy: Policy) -> list[Need]:
    needs = check.needs()
    if check.kind not in KINDS:  # no sandbox holds a plugin's code, and nothing says what it reads
        needs = [Need(PLUGIN_CHECK + check.kind), *needs]
    if check.starts_processes and not policy.has_sandbox:
        needs.append(Need("shell"))
    return needs


def _why_only_the_operators(check: Check) -> str | None:
    name = next(filter(check.spec.__contains__, check.operator_options), None)
    return name and f"only the operator's checks may have `{name}`"


def confine(check: Check, policy: Policy, *, approved: bool) -> None:
    """`approved` says that the operator has answered, or will answer, whatever the policy asks."""
    if max(check.within, check.timeout) > limits.CHECK_COMMAND_SECONDS:
        raise BadInput(f"`within` and `timeout` can be at most {limits.CHECK_COMMAND_SECONDS:g} seconds here")
    check.spec["confined"] = {"policy": policy.as_data(), "approved": approved}


def enclosed(check: Check, policy: Policy) -> Check:
    """An operator's check, with only its processes confined: a test runs code that the proposer wrote."""
    if not check.starts_processes or not policy.has_sandbox or "confined" in check.spec:
        return check
    return check.with_options(confined={"policy": policy.as_data(), "approved": True, "only_processes": True})


def narrow(check: Check, place: Place) -> Place:
    """Judge the check again as it is about to read: a link may have moved since it was admitted."""
    terms: dict[str, Any] = check.spec["confined"]
    policy, ground = Policy(**terms["policy"]), Ground(place.workspace, place.store)
    if terms.get("shared") and (why := shared.why_it_waits(check, place.workspace)):
        raise Unreadable(f"it came in a shared file, and {why}")
    if "only_processes" not in terms and (why := _why_only_the_operators(check)):
        raise Unreadable(why)

    def require(need: Need, *, approved: bool = False) -> None:
        verdict, why = policy.judge(need, ground)
        if verdict == "deny" or (verdict == "ask" and not approved):
            raise Unreadable(why)

    for need in () if "only_processes" in terms else needs_of(check, policy):
        require(need, approved=terms["approved"])
    walls = policy.enclose(ground) if check.starts_processes else None
    if walls and "only_processes" not in terms:
        # A check runs often and is no action on record, so a model's has no effect unless a rule allows one.
        walls = replace(
            walls,
            writable=walls.writable if {"tool": "write"} in policy.allow else [],
            network=walls.network and policy.vouches_for(Need("shell"), ground),
        )
    return replace(place, sandbox=walls, require_host=lambda host: require(Need("http", host=host)))


class _Following(Policy):
    follows_store: bool = True


def policy_of(store: Path) -> Policy:
    return _Following(**Policy.of_store(store).as_data())


def refreshed(check: Check, place: Place) -> Check:
    """A confined check with the rules that hold now, if it follows its store's."""
    terms = check.spec["confined"]
    if not (kept := terms["policy"]).get("follows_store"):
        return check
    if place.store is None:
        raise Unreadable("it follows a store's policy, and is being run without a store")
    rules = replace(Policy.of_store(place.store), **{name: kept.get(name, []) for name in ("protected", "allow_new")})
    return check.with_options(confined=terms | {"policy": rules.as_data()})


def admit(ctx: Context, checks: Sequence[Check], *, for_action: bool = False, approved: bool = False) -> None:
    """Under a policy, this also confines the checks. `approved` says that they wait for the operator anyway."""
    for check in checks:
        if ctx.role != "operator" and (names := check.env_names):
            raise Forbidden(f"only the operator's checks may read the environment, and this one names {names[0]}")
        if check.kind in KINDS and "function" in check.spec and (ctx.role != "operator" or ctx.policy is not None):
            raise Forbidden("only the operator's checks may name any function; this one must name a registered one")
        if (ctx.role != "operator" or ctx.policy is not None) and (why := _why_only_the_operators(check)):
            raise Forbidden(why)
        if check.shows is not None:
            raise BadInput("`shows` is set by perdure, on a check that it derives; leave it out")
        if not for_action and ("changes_by" in check.spec or check.needs_result):
            raise BadInput(
                f"`changes_by` and `{{result.…}}` need an attempt, so only an action's check can use them: {check}"
            )
        if "changes_by" in check.spec and check.needs_result:
            raise BadInput(f"`changes_by` needs a baseline, and a check that uses `{{result.…}}` has none: {check}")
        if why := check.why_unavailable():
            raise BadInput(why)
        if ctx.policy is not None:
            if "variables" in check.spec:  # the program that starts the sandbox would obey LD_PRELOAD and its like
                raise Forbidden("a model's check cannot have `variables`; write NAME=value in the command itself")
            verdict, why = ctx.policy.judge_all(needs_of(check, ctx.policy), ctx.ground)
            if verdict == "deny" or (verdict == "ask" and not approved):
                raise Forbidden(f"the check `{check!s:.200}` is not allowed: {why}")
            confine(check, ctx.policy, approved=approved)


def may_rerun_unasked(check: Check, author: str) -> bool:
    if check.runs_code:
        return author == "operator" and check.spec.get("recheck", False)
    return bool(check.spec.get("recheck", True))


def place_of(ctx: Context, workspace: str, pins: Pins | None = None) -> Place:
    """Where the checks of a memory or a goal run: in the worktree that asks. `workspace` is as the record stores it."""
    path, tree = ctx.real_path(workspace), ctx.origin.worktree
    return _place(ctx, path, pins, in_worktree=tree is not None and (path is ctx.workspace or tree.holds(path)))


def place_of_action(ctx: Context, terms: Terms, pins: Pins | None = None) -> Place:
    """An action is judged where it ran. Another worktree would show nothing of its effect."""
    return _place(ctx, ctx.exact_path(terms.workspace), pins, in_worktree=terms.stands_for is not None)


def _place(ctx: Context, path: Path, pins: Pins | None, *, in_worktree: bool) -> Place:
    env = ctx.child_environment()
    return Place(workspace=path, store=ctx.store.folder, pins=pins, env=env, in_worktree=in_worktree)
