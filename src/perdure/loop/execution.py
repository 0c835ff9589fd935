"""Carrying a proposal out: a look, or an action with its retries and its waits."""

from __future__ import annotations

import time
from dataclasses import replace

from perdure.actions import decisions, lifecycle, views
from perdure.actions.request import Request
from perdure.errors import BadInput, Forbidden, NotAttempted
from perdure.loop.state import Proposal, Tick
from perdure.loop.tools.base import Performed
from perdure.records import Action
from perdure.store.tables.actions import CLOSED
from perdure.system import limits, values

_RETRY_PAUSE_SECONDS = 0.25
_LONGEST_RETRY_PAUSE_SECONDS = 10.0
_WAITS = (0.25, 0.75, 2.0)


def execute(tick: Tick) -> None:
    proposal = tick.proposed
    if tick.failed or tick.stop:
        return
    tick.run.progress.working(f"{proposal.step}. {proposal.intent}" if proposal.step else proposal.intent)
    if isinstance(proposal, Performed):
        proposal.perform(tick)
        return
    try:
        if proposal.earlier is not None:
            tick.action = views.public(tick.run.ctx, proposal.earlier, replayed=True)
        elif proposal.request is not None:
            tick.action = _attempt(tick, proposal, proposal.request)
        elif proposal.look is not None:
            tick.output = proposal.look()
    except (BadInput, Forbidden, NotAttempted) as error:
        if not proposal.needs:  # the operator's own mistake
            raise
        tick.refuse(f"Not done: {error}")
    if tick.action is not None:
        tick.action = _wait_out(tick, tick.action)
        tick.output = _spelled(tick.action.result)


def _attempt(tick: Tick, proposal: Proposal, request: Request) -> Action:
    run = tick.run
    ctx = run.ctx if proposal.trusted else run.as_model
    if run.budget.time:
        request.stop = lambda: tick.seconds_left() <= 0
    action = lifecycle.act(ctx, request)
    if proposal.is_question and action.reason == "approval" and any(one.source == "user" for one in tick.mail):
        decisions.decide(run.ctx, action, approve_for=limits.APPROVAL_SECONDS)  # the message is the answer
        action = replace(lifecycle.act(ctx, request), result="The operator's answer follows.")
    for retry in range(proposal.retries):
        declined = request.tool and request.tool.outcome and request.tool.outcome.ending == "declined"
        if action.status != "refuted" or not (proposal.step or declined):
            break
        undo = decisions.undo_refuted(run.ctx, action, proposal.undo) if proposal.on_refuted == "undo" else None
        if undo is not None and undo.status not in CLOSED:
            break
        run.progress.working(f"{proposal.intent} (retry {retry + 1} of {proposal.retries})")
        time.sleep(min(_RETRY_PAUSE_SECONDS * 2**retry, _LONGEST_RETRY_PAUSE_SECONDS))
        again = lifecycle.act(ctx, request)
        if again.replayed and again.status == "refuted":  # the world is not as it was, so a retry is not safe
            break
        tick.moves.append("retry")
        action = again
    return action


def _wait_out(tick: Tick, action: Action) -> Action:
    """A world that could not be read may be readable in a moment."""
    for pause in _WAITS if tick.proposed.on_unknown == "wait" else ():
        if (action.status, action.reason) != ("unknown", "unreadable"):
            break
        tick.moves.append("wait")
        time.sleep(pause)
        action = decisions.look_again(tick.run.ctx, action)
    return action


def _spelled(result: object) -> str:
    if isinstance(result, dict) and result.keys() == {"exit", "stdout", "stderr"}:
        printed = [text.rstrip() for text in (result["stdout"], result["stderr"]) if text.strip()]
        return "\n".join([*printed, *[f"exit {result['exit']}"] * (result["exit"] is not None)])
    return "" if result is None else values.as_text(result)
