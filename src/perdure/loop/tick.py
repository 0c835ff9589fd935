"""One tick: a proposal, carried from the records to the world and back. `STAGES` is the only statement of the order."""

from __future__ import annotations

from time import monotonic

from perdure.actions import recovery
from perdure.loop import arbitration, execution, goal_selection, guards, judging, narration, signals, steering
from perdure.loop.state import Proposer, Run, Tick
from perdure.store.tables import messages
from perdure.system import crash


def load(tick: Tick) -> None:
    """Read the run as the last tick left it, in whichever process."""
    tick.stop = tick.run.reload()


def observe(tick: Tick) -> None:
    """Settle interrupted actions, and look in the inbox."""
    recovery.settle_orphans(tick.run.ctx)
    tick.mail = messages.waiting(tick.run.ctx.store, tick.run.ctx.space, 20)


def drives(tick: Tick) -> None:
    """Compute the control signals from the journal."""
    tick.signals = signals.compute(tick.run, tick.proposer)


def goals(tick: Tick) -> None:
    """Choose the goal to work on, or stop if it is done or nothing is left to spend."""
    goal_selection.choose(tick)


def recall(tick: Tick) -> None:
    """Give the proposer what it needs to know: a briefing, or what is new."""
    tick.proposer.recall(tick)


def propose(tick: Tick) -> None:
    """Take the next proposal. A model's reply is on disk before anything is done about it."""
    tick.proposal = tick.proposer.propose(tick)


def arbitrate(tick: Tick) -> None:
    """Let the policy allow it, ask about it or deny it."""
    arbitration.arbitrate(tick)


def execute(tick: Tick) -> None:
    """Attempt it as an action, whose checks give the verdict."""
    guards.prepare(tick)
    execution.execute(tick)


def verify(tick: Tick) -> None:
    """Check the invariants and the pinned files, and the goal if it is said to be done."""
    guards.inspect(tick)
    judging.verify(tick)
    if tick.proposer.open_ended and not (tick.broken or tick.tampered):
        tick.unmet = judging.glance(tick)


def update(tick: Tick) -> None:
    """Follow the verdict: go on, replan, undo, ask a person or fail."""
    steering.follow(tick)


def save(tick: Tick) -> None:
    """Commit the outcome, the signals and the tick's number in one transaction."""
    with tick.run.ctx.store.transaction():
        if tick.proposal is not None:
            tick.proposer.conclude(tick)
            tick.run.row.ticks += 1
            signals.record(tick)
            guards.release(tick)
        judging.close(tick)
        tick.run.save(spent_seconds=monotonic() - tick.started)


def narrate(tick: Tick) -> None:
    """Tell what happened, from the records, and flag what the proposer's own words get wrong."""
    tick.report = narration.report(tick)
    if tick.report is not None:
        tick.run.progress.ticked(tick.report)


STAGES = (load, observe, drives, goals, recall, propose, arbitrate, execute, verify, update, save, narrate)
_ALWAYS = (save, narrate)


def take(run: Run, proposer: Proposer) -> Tick:
    with run.turn():
        tick = Tick(run, proposer)
        for stage in STAGES:
            if tick.stop is None or stage in _ALWAYS:
                began = monotonic()
                stage(tick)
                tick.trace[stage.__name__] = round((monotonic() - began) * 1000, 2)
                crash.point(f"tick.{stage.__name__}")
    return tick
