"""What of a run's stop its operator should hear about."""

from __future__ import annotations

from perdure.loop.base import Tick
from perdure.review import shortfalls


def note(tick: Tick) -> None:
    """Inside the tick's last transaction."""
    run, stop = tick.run, tick.stop
    had_ended = run.row.ended_at is not None and tick.judgement is None  # before this tick
    if stop is None or run.goal is None or stop.status == "running" or had_ended:
        return
    last = (tick.question, tick.undo, tick.action)
    stopper = next((one for one in last if one is not None and one.status == stop.status), None)
    here = tick.proposal and tick.proposal.step
    # One that the operator was asked about is no news to them.
    passed_over = [
        step.action.id
        for step in run.proposer.steps()
        if step.action is not None and step.status == "refuted" and step.question is None and step.number != here
    ]
    shortfalls.note(run.ctx, run.row, stop.status, stopper, passed_over)
