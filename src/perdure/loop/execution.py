"""The actions of a tick: the attempt with its retries and waits, an undo, and the question whether to go on."""

from __future__ import annotations

import time
from dataclasses import replace

from perdure.actions import decisions, lifecycle, views
from perdure.actions.functions import Function
from perdure.actions.request import Request
from perdure.loop.base import Move, Proposal, Run, Stop
from perdure.records import Action
from perdure.store.tables.actions import CLOSED
from perdure.system import limits, values

_RETRY_PAUSE_SECONDS = 0.25
_LONGEST_RETRY_PAUSE_SECONDS = 10.0
_WAITS = (0.25, 0.75, 2.0)


def attempt(run: Run, proposal: Proposal, moves: list[Move], *, is_answered: bool) -> Action | None:
    """None if the proposal is no action. Each retry is added to `moves`."""
    if proposal.earlier is not None:
        return views.public(run.ctx, proposal.earlier, replayed=True)
    if (request := proposal.request) is None:
        return None
    ctx = run.ctx if proposal.trusted else run.as_model

    def is_out_of_time() -> bool:
        if "guard" in run.row.state:
            run.beat()
        return bool(run.budget.time) and run.seconds_left() <= 0

    request.stop = is_out_of_time
    action = lifecycle.act(ctx, request)
    if proposal.is_question and action.reason == "approval" and is_answered:
        decisions.decide(run.ctx, action, approve_for=limits.APPROVAL_SECONDS)  # the message is the answer
        action = replace(lifecycle.act(ctx, request), result="The operator's answer follows.")
    for retry in range(proposal.retries):
        declined = request.tool and request.tool.outcome and request.tool.outcome.ending == "declined"
        if action.status != "refuted" or not (proposal.step or declined):
            break
        undone = decisions.undo_refuted(run.ctx, action, proposal.undo) if proposal.on_refuted == "undo" else None
        if undone is not None and undone.status not in CLOSED:
            break
        run.progress.working(f"{proposal.intent} (retry {retry + 1} of {proposal.retries})")
        time.sleep(min(_RETRY_PAUSE_SECONDS * 2**retry, _LONGEST_RETRY_PAUSE_SECONDS))
        again = lifecycle.act(ctx, request)
        if again.replayed and again.status == "refuted":  # the world is not as it was, so a retry is not safe
            break
        moves.append("retry")
        action = again
    return action


def wait_until_readable(run: Run, action: Action, moves: list[Move]) -> Action:
    """A world that could not be read may be readable in a moment."""
    for pause in _WAITS:
        if (action.status, action.reason) != ("unknown", "unreadable"):
            break
        moves.append("wait")
        time.sleep(pause)
        action = decisions.look_again(run.ctx, action)
    return action


def output_of(action: Action) -> str:
    result = action.result
    if isinstance(result, dict) and result.keys() - {"usage"} == {"exit", "stdout", "stderr"}:
        printed = [text.rstrip() for text in (result["stdout"], result["stderr"]) if text.strip()]
        return "\n".join([*printed, *[f"exit {result['exit']}"] * (result["exit"] is not None)])
    return "" if result is None else values.as_text(result)


def undo(run: Run, proposal: Proposal, action: Action) -> Action | None:
    _enter_phase(run, proposal, "undo")
    run.progress.working(f"Undo: {action.intent}")
    take_back = decisions.undo_refuted if action.status == "refuted" else decisions.undo
    return take_back(run.ctx, action, proposal.undo)


def with_undone(run: Run, action: Action) -> Action:
    return replace(action, undone=decisions.is_undone(run.ctx, action))


def ask_to_go_on(run: Run, proposal: Proposal, refuted: Action) -> tuple[Action, Stop | None]:
    """The question is an action that waits for approval, so that it is answered like any other."""
    _enter_phase(run, proposal, "ask")
    request = Request(
        intent=f"Go on past the refuted step {proposal.step}: {refuted.intent[:200]}",
        tool=Function(go_on_to_the_next_step),
        checks=[],
        key=f"go-on:{run.row.id}:{refuted.id}:{refuted.attempts}",
        approve=True,
    )
    question = lifecycle.act(run.ctx, request)
    if question.reason == "denied":
        run.row.phase = "attempt"
        return question, Stop("refuted")
    return question, Stop("blocked") if question.status == "blocked" else None


# Stored approvals are bound to this function's name and code, which includes its docstring.
def go_on_to_the_next_step() -> None:
    """Does nothing: the approval is the answer."""


def _enter_phase(run: Run, proposal: Proposal, phase: str) -> None:
    """On disk first, so that a crash in what follows does not lead to another attempt of a step known to be bad."""
    if proposal.step:
        run.row.phase = phase
        run.save()
