"""The policy's word on a model's proposal. What it asks about or denies becomes a blocked action, on record."""

from __future__ import annotations

from perdure.actions.request import Request
from perdure.authority.policy import Decision
from perdure.checks import permissions
from perdure.errors import BadInput, Forbidden
from perdure.loop import signals
from perdure.loop.state import Proposal, Tick
from perdure.loop.tools.base import Invocation

_TRIED = "Not attempted: this same call has led nowhere. Take another approach, or ask the operator."


def arbitrate(tick: Tick) -> None:
    proposal = tick.proposed
    if proposal.earlier is not None:
        return
    if proposal.fault:
        tick.refuse(proposal.fault)
    elif _has_led_nowhere(tick):
        tick.refuse(_TRIED)
    elif proposal.needs:
        try:
            _apply(tick, proposal, _decide(tick, proposal))
        except BadInput as error:
            tick.refuse(f"Not attempted: {error}")


def _has_led_nowhere(tick: Tick) -> bool:
    if not tick.proposed.call or tick.signals.about(tick.goal).value < signals.ANOTHER_APPROACH:
        return False
    setbacks = signals.streak(tick.signals.recent, tick.goal.id if tick.goal else "")
    return any("setback" in entry and entry["call"] == tick.proposed.call for entry in setbacks)


def _decide(tick: Tick, proposal: Proposal) -> Decision:
    policy, ground = tick.run.policy, tick.run.ctx.ground
    checks = proposal.request.checks if proposal.request else []
    own_checks = [] if proposal.trusted else checks
    try:
        permissions.admit(tick.run.as_model, own_checks, for_action=True, approved=True)
    except Forbidden as error:
        return Decision("deny", policy.judge_all(proposal.needs, ground).why or str(error))
    of_checks = (need for check in own_checks for need in permissions.needs_of(check, policy))
    decision = policy.judge_all([*proposal.needs, *of_checks], ground)
    if decision.verdict != "allow" or not proposal.risky or policy.vouches_for(proposal.needs[0], ground):
        return decision
    if not (checks and proposal.undo):
        return Decision("ask", f"no checkpoint can take it back, and it has no {'undo' if checks else 'checks'}")
    if tick.signals.uncertainty.value:
        return Decision("ask", "no checkpoint can take it back, and a recent action's outcome is unknown")
    return decision


def _apply(tick: Tick, proposal: Proposal, decision: Decision) -> None:
    if proposal.look and decision.verdict != "allow":
        look = Invocation(proposal.intent, proposal.call, proposal.look, shown=proposal.intent)
        proposal.request = Request(intent=proposal.intent, tool=look, checks=[], key=proposal.key)
        proposal.look = None
    if (request := proposal.request) is None:
        return
    request.approve |= decision.verdict == "ask"
    request.refused = decision.why if decision.verdict == "deny" else None
    request.why_approval = decision.why if decision.verdict == "ask" else None
    for check in () if proposal.trusted else request.checks:
        permissions.confine(check, tick.run.policy, approved=decision.verdict == "ask")
