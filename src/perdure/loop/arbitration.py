"""The policy's word on a model's proposal. What it asks about or denies becomes a blocked action, on record."""

from __future__ import annotations

from perdure.actions.request import Request
from perdure.authority.policy import Decision, Policy
from perdure.checks import permissions
from perdure.checks.base import Check
from perdure.errors import BadInput, Forbidden
from perdure.loop import signals
from perdure.loop.base import Proposal, Run, Signals
from perdure.loop.tools.base import Invocation
from perdure.store.tables.goals import GoalRow

_TRIED = "Not attempted: this same call has led nowhere. Take another approach, or ask the operator."


def arbitrate(run: Run, proposal: Proposal, drives: Signals, goal: GoalRow | None) -> str | None:
    """Returns why it is refused outright. Otherwise the policy's decision is put on its request."""
    if proposal.fault:
        return proposal.fault
    if signals.has_led_nowhere(drives, goal, proposal.call):
        return _TRIED
    if proposal.needs:
        try:
            _apply(run.policy, proposal, _decide(run, proposal, is_uncertain=drives.uncertainty.value > 0))
        except BadInput as error:
            return f"Not attempted: {error}"
    return None


def _of_the_model(proposal: Proposal) -> list[Check]:
    """The checks that a model wrote."""
    request = proposal.request
    return request.checks if request and not (proposal.trusted or request.derived) else []


def _decide(run: Run, proposal: Proposal, *, is_uncertain: bool) -> Decision:
    policy, ground = run.policy, run.ctx.ground
    checks = proposal.request.checks if proposal.request else []
    own_checks = _of_the_model(proposal)
    try:
        permissions.admit(run.as_model, own_checks, for_action=True, approved=True)
    except Forbidden as error:
        return Decision("deny", policy.judge_all(proposal.needs, ground).why or str(error))
    of_checks = (need for check in own_checks for need in permissions.needs_of(check, policy))
    decision = policy.judge_all([*proposal.needs, *of_checks], ground)
    if decision.verdict != "allow" or not proposal.risky or policy.vouches_for(proposal.needs[0], ground):
        return decision
    if not (checks and proposal.undo):
        return Decision("ask", f"no checkpoint can take it back, and it has no {'undo' if checks else 'checks'}")
    if is_uncertain:
        return Decision("ask", "no checkpoint can take it back, and a recent action's outcome is unknown")
    return decision


def _apply(policy: Policy, proposal: Proposal, decision: Decision) -> None:
    if proposal.look and decision.verdict != "allow":
        look = Invocation(proposal.intent, proposal.call, proposal.look, shown=proposal.intent)
        proposal.request = Request(intent=proposal.intent, tool=look, checks=[], key=proposal.key)
        proposal.look = None
    if (request := proposal.request) is None:
        return
    request.approve |= decision.verdict == "ask"
    request.refused = decision.why if decision.verdict == "deny" else None
    request.why_approval = decision.why if decision.verdict == "ask" else None
    for check in _of_the_model(proposal):
        permissions.confine(check, policy, approved=decision.verdict == "ask")
