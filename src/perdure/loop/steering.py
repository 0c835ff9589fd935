"""What follows from a verdict."""

from __future__ import annotations

from dataclasses import replace

from perdure.actions import decisions, lifecycle
from perdure.actions.functions import Function
from perdure.actions.request import Request
from perdure.loop import guards, judging
from perdure.loop.state import Move, Stop, Tick
from perdure.records import Action
from perdure.store.tables.actions import CLOSED


def next_move(tick: Tick) -> Move:
    action, proposal = tick.action, tick.proposed
    if tick.broken or tick.tampered:
        return "undo"
    if action is None or action.status in CLOSED or tick.judged == "done":
        return "replan" if tick.failed or tick.judged in ("not_met", "unknown") else "go_on"
    if action.status == "refuted":
        left_nothing = action.reason != "diverged" and not proposal.step
        return "replan" if proposal.on_refuted == "undo" and left_nothing else proposal.on_refuted
    if action.status == "blocked":
        return "replan" if action.reason in ("policy", "denied", "missing_fact") and tick.proposer.open_ended else "ask"
    return "replan" if action.status == "unknown" and proposal.on_unknown == "replan" else "ask"


def follow(tick: Tick) -> None:
    move, action = next_move(tick), tick.action
    tick.moves.append(move)
    if tick.broken or tick.tampered:
        _repair(tick)
    elif action is not None and move == "undo":
        _undo(tick, action)
    elif action is not None and move == "ask" and action.status == "refuted":
        _ask_to_go_on(tick, action)
    elif action is not None and move in ("ask", "fail"):
        tick.stop, tick.waits = Stop(action.status), True
    if tick.proposed.answers and not tick.failed:
        tick.stop = Stop("answered")
    ends_the_run = tick.judged == "done" or not tick.proposer.open_ended
    if tick.stop is None and tick.judged and ends_the_run and tick.goal and tick.goal.id == tick.run.row.goal:
        tick.stop = Stop(tick.judged)
    if tick.stop in (Stop("refuted"), Stop("not_met")) and move != "ask" and tick.proposer.go_back(tick):
        tick.stop = None
        tick.moves[-1] = "replan"


def _owe(tick: Tick, phase: str) -> None:
    """On disk first, so that a crash in what follows does not lead to another attempt of a step known to be bad."""
    if tick.proposed.step:
        tick.run.row.phase = phase
        tick.run.save()


def _undo(tick: Tick, action: Action) -> None:
    _owe(tick, "undo")
    tick.run.progress.working(f"Undo: {action.intent}")
    undo = decisions.undo_refuted if action.status == "refuted" else decisions.undo
    tick.undo = undo(tick.run.ctx, action, tick.proposed.undo)
    tick.action = replace(action, undone=decisions.is_undone(tick.run.ctx, action))
    if tick.undo is not None and tick.undo.status not in CLOSED:
        tick.stop, tick.waits = Stop(tick.undo.status, "an undo was not verified"), not tick.proposer.open_ended


def _repair(tick: Tick) -> None:
    action = tick.action
    if tick.broken and tick.proposed.undo and action is not None and action.status in (*CLOSED, "refuted"):
        _undo(tick, action)
    mended = guards.repair(tick)
    if action is not None:
        tick.action = replace(action, undone=decisions.is_undone(tick.run.ctx, action))
    if not mended or not tick.proposer.open_ended:  # a written plan would only do the same again
        tick.moves.append("fail")
        tick.stop = Stop("not_met", f"an invariant broke{'' if mended else ', and is still broken'}: {tick.broken[0]}")
        tick.waits = not tick.proposer.open_ended
        tick.run.row.phase = "attempt"
    elif tick.proposed.claims_done and tick.goal is not None:
        judging.judge(tick, tick.goal)


def _ask_to_go_on(tick: Tick, action: Action) -> None:
    """The question is an action that waits for approval, so that it is answered like any other."""
    _owe(tick, "ask")
    request = Request(
        intent=f"Go on past the refuted step {tick.proposed.step}: {action.intent[:200]}",
        tool=Function(go_on_to_the_next_step),
        checks=[],
        key=f"go-on:{tick.run.row.id}:{action.id}:{action.attempts}",
        approve=True,
    )
    tick.question = lifecycle.act(tick.run.ctx, request)
    if tick.question.reason == "denied":
        tick.run.row.phase = "attempt"
        tick.stop, tick.waits = Stop("refuted"), True
    elif tick.question.status == "blocked":
        tick.stop, tick.waits = Stop("blocked"), True


def go_on_to_the_next_step() -> None:
    """Does nothing: the approval is the answer."""
