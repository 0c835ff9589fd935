"""A check that a model wrote keeps its policy in `confined`, so that whoever runs it later is held to that policy."""

from __future__ import annotations

from typing import Any

from perdure.authority.policy import Ground, Need, Policy
from perdure.checks.base import Check
from perdure.checks.reading import Place, Unreadable
from perdure.errors import BadInput
from perdure.structs import replace
from perdure.system import limits


def needs_of(check: Check, policy: Policy) -> list[Need]:
    needs = check.needs()
    if check.starts_processes and not policy.has_sandbox:
        needs.append(Need("shell"))
    return needs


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
