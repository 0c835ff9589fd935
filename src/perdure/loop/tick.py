"""One tick: a proposal, carried from the records to the world and back. `STAGES` is the only statement of the order.

Each stage hands the modules below it what they need, and puts what they return on the `Tick` for the later stages.
"""

from __future__ import annotations

from time import monotonic

from perdure.actions import recovery
from perdure.errors import BadInput, Forbidden, NotAttempted
from perdure.goals import rules as goal_rules
from perdure.loop import (
    arbitration,
    backlog,
    execution,
    goal_selection,
    guards,
    judgement,
    narration,
    shortfall,
    signals,
)
from perdure.loop.base import Move, Run, Stop, Tick
from perdure.loop.tools.base import Performed
from perdure.records import Action
from perdure.store.tables import messages
from perdure.store.tables.actions import CLOSED
from perdure.store.tables.goals import GoalRow
from perdure.system import clock, crash, ids, tracing


def load(tick: Tick) -> None:
    """Read the run as the last tick left it, in whichever process."""
    tick.stop = tick.run.reload()


def observe(tick: Tick) -> None:
    """Settle interrupted actions, and look in the inbox."""
    ctx = tick.run.ctx
    recovery.settle_orphans(ctx)
    tick.mail = messages.waiting(ctx.store, ctx.space, 20)


def drives(tick: Tick) -> None:
    """Compute the control signals from the journal."""
    tick.signals = signals.compute(tick.run)


def goals(tick: Tick) -> None:
    """Choose the goal or the item to work on, or stop if it is done, makes no progress or has nothing left to spend."""
    run, tick.goal = tick.run, tick.run.goal
    own = run.goal if run.proposer.open_ended else None  # a written plan has one goal, and says when it is done
    if run.items and not own:  # with nobody to work on them, they are only judged
        backlog.choose(tick)
    if run.proposer.is_midway():
        tick.goal = goal_selection.last_chosen(run) if own else run.goal
        return
    if run.items and ((item := backlog.choose(tick)) or tick.stop):
        tick.goal = item
        if item and not tick.signals.energy.value:
            tick.stop = Stop("not_met", f"used {tick.signals.energy.causes[0]}")
        return
    if own:
        if not run.ever_judged or (signals.has_just_repeated(tick.signals) and not run.is_judged):
            _stop_if_done(tick, own)  # a small model often does not notice that it has finished
        tick.goal = goal_selection.choose(run, own, tick.signals)
    if tick.stop is None and (why := signals.why_give_up(run, tick.signals, tick.goal, tick.operator_has_written)):
        if own and not run.is_judged:
            _stop_if_done(tick, own)
        if tick.judged != "done":
            tick.stop = Stop("not_met", why)


def recall(tick: Tick) -> None:
    """Give the proposer what it needs to know: a briefing, or what is new. A program that has failed waits first."""
    tick.run.proposer.recall(tick)


def propose(tick: Tick) -> None:
    """Take the next proposal. A model's reply is on disk before anything is done about it."""
    tick.proposal = tick.run.proposer.propose(tick)


def arbitrate(tick: Tick) -> None:
    """Refuse a useless call. Let the policy allow, ask about or deny any other. Stop if an invariant is broken."""
    run, proposal = tick.run, tick.proposed
    if proposal.earlier is not None:
        return
    if why := arbitration.arbitrate(run, proposal, tick.signals, tick.goal):
        tick.refuse(why)
    elif stop := guards.broken_already(run, proposal):
        tick.stop, tick.waits, tick.failed = stop, True, True


def execute(tick: Tick) -> None:
    """Attempt it as an action, whose checks give the verdict, with a checkpoint before it if one may be needed."""
    run, proposal = tick.run, tick.proposed
    if tick.failed:
        return
    if proposal.may_change:
        run.is_judged = False
        tick.checkpoint = guards.checkpoint(run, proposal)
    run.progress.working(f"{proposal.step}. {proposal.intent}" if proposal.step else proposal.intent)
    if isinstance(proposal, Performed):
        proposal.perform(tick)
        return
    try:
        tick.action = execution.attempt(run, proposal, tick.moves, is_answered=tick.operator_has_written)
        if tick.action is None and proposal.look is not None:
            tick.output = proposal.look()
    except (BadInput, Forbidden, NotAttempted) as error:
        if not proposal.needs:  # the operator's own mistake
            raise
        tick.refuse(f"Not done: {error}")
    if tick.action is not None:
        if proposal.on_unknown == "wait":
            tick.action = execution.wait_until_readable(run, tick.action, tick.moves)
        tick.output = execution.output_of(tick.action)


def verify(tick: Tick) -> None:
    """Check the invariants and the pinned files; and if the goal is said to be done, that and the passed items."""
    run, proposal, action = tick.run, tick.proposed, tick.action
    may_have_broken = proposal.may_change or (proposal.claims_done and "sound" in run.row.state)
    if may_have_broken and not tick.failed and tick.status != "blocked":
        tick.inspection = guards.inspect(run, proposal, tick.checkpoint)
    if tick.goal is None or tick.inspection.found_damage:
        return
    if proposal.claims_done and not tick.failed:
        _judge_claim(tick, tick.goal, action)
    elif run.proposer.open_ended and action is not None and action.changed:
        tick.unmet = judgement.preview(run, tick.goal)


def update(tick: Tick) -> None:
    """Follow the verdict: go on, replan, undo, ask a person or fail."""
    run, action = tick.run, tick.action
    tick.moves.append(move := _next_move(tick))
    if tick.inspection.found_damage:
        _repair(tick)
    elif action is not None and move == "undo":
        _undo(tick, action)
    elif action is not None and move == "ask" and action.status == "refuted":
        tick.question, tick.stop = execution.ask_to_go_on(run, tick.proposed, action)
        tick.waits = tick.stop is not None
    elif action is not None and move in ("ask", "fail"):
        tick.stop, tick.waits = Stop(action.status), True
    if tick.checkpoint and tick.proposed.runs_commands:
        guards.warn(run, tick.inspection, tick.notes)

    is_last_word = tick.judged == "done" or not run.proposer.open_ended
    if tick.proposed.answers and not tick.failed:
        tick.stop = Stop("answered")
    elif tick.stop is None and tick.judged and is_last_word and run.is_for(tick.goal):
        tick.stop = Stop(tick.judged)
    run.proposer.update(tick)


def save(tick: Tick) -> None:
    """Commit the outcome, the signals and the tick's number in one transaction, and clear away what guarded it."""
    run = tick.run
    if tick.stop and tick.stop.status != "done" and "sound" in run.row.state and not run.proposer.keeps_checkpoints:
        judgement.judge_again(run)  # a model is stopped in the midst of its changes
    with run.ctx.store.transaction():
        if tick.stop == Stop("done") and (reason := run.why_given_up()):
            tick.stop = Stop("not_met", reason)
        if tick.proposal is not None:
            run.proposer.save(tick)
            run.row.ticks += 1
            if run.proposer.open_ended:  # no signal steers a written plan, and its actions tell all that it did
                signals.record(tick, facts := narration.facts(tick))
                backlog.note(tick, facts["spent"].get("rounds", 0))
            tick.notes += guards.rename_planted_store(run)
            is_needed = tick.status != "blocked" and (run.proposer.keeps_checkpoints or tick.inspection.found_damage)
            if tick.proposal.claims_done and not tick.failed:
                guards.release_sound(run, keep=run.proposer.keeps_checkpoints or tick.inspection.found_damage)
            tick.checkpoint = guards.release(run, tick.checkpoint, keep=is_needed)
        if tick.stop == Stop("done") and run.goal and tick.judgement:
            judgement.store(run, run.goal, tick.judgement)
            run.row.ended_at = clock.now()
            if run.items:
                goal_rules.release_items(run.ctx, run.goal)
        run.row.state.pop("stop", None)
        if tick.stop and run.goal and tick.stop.status not in ("done", "running"):
            run.row.state["stop"] = {"status": tick.stop.status, "reason": tick.stop.reason, "at": clock.now()}
        run.save(ends_tick=True)
        shortfall.note(tick)


def narrate(tick: Tick) -> None:
    """Tell what happened, from the records, and flag what the proposer's own words get wrong."""
    if tick.proposal is not None:
        tick.run.latest.append(report := narration.report(tick))
        tick.run.progress.ticked(report)


STAGES = (load, observe, drives, goals, recall, propose, arbitrate, execute, verify, update, save, narrate)
_AFTER_A_STOP = (save, narrate)


def _outcome(tick: Tick) -> tracing.Attributes:
    return {"perdure.status": tick.stop.status if tick.stop else "running", "perdure.ticks": tick.run.row.ticks}


@tracing.traced("tick", lambda run: {**tracing.of_caller(run.ctx), "perdure.run.id": run.row.id}, _outcome)
def take(run: Run) -> Tick:
    with run.turn():
        tick, run.tick_began = Tick(run), monotonic()
        for stage in STAGES:
            if tick.stop is None or stage in _AFTER_A_STOP:
                began = monotonic()
                stage(tick)
                tick.trace[stage.__name__] = round((monotonic() - began) * 1000, 2)
                crash.point(f"tick.{stage.__name__}")
    return tick


def _stop_if_done(tick: Tick, goal: GoalRow) -> None:
    """Nobody has said that it is done, so a goal that is not counts as no setback."""
    found = judgement.judge(tick.run, goal)
    tick.judgement, tick.stop = (found, Stop("done")) if found.outcome == "done" else (None, found.stop)


def _judge_claim(tick: Tick, goal: GoalRow, action: Action | None) -> None:
    """`action` is the claim's own, if its evidence is still current."""
    is_unchecked = goal.terms.name and not goal.terms.done
    found = backlog.judge_claim(tick, goal) if is_unchecked else judgement.judge_claim(tick.run, goal, action)
    tick.judgement, tick.stop = found, found.stop or tick.stop


def _next_move(tick: Tick) -> Move:
    action, proposal = tick.action, tick.proposed
    if tick.inspection.found_damage:
        return "undo"
    if action is None or action.status in CLOSED or tick.judged == "done":
        return "replan" if tick.failed or tick.judged in ("not_met", "unknown") else "go_on"
    if action.status == "refuted":
        left_nothing = action.reason != "diverged" and not proposal.step
        return "replan" if proposal.on_refuted == "undo" and left_nothing else proposal.on_refuted
    if action.status == "blocked":
        is_final = action.reason in ("policy", "denied", "missing_fact")
        return "replan" if is_final and tick.run.proposer.open_ended else "ask"
    return "replan" if action.status == "unknown" and proposal.on_unknown == "replan" else "ask"


def _undo(tick: Tick, action: Action) -> None:
    tick.undo = execution.undo(tick.run, tick.proposed, action)
    tick.action = execution.with_undone(tick.run, action)
    if tick.undo is not None and tick.undo.status not in CLOSED:
        tick.stop, tick.waits = Stop(tick.undo.status, "an undo was not verified"), not tick.run.proposer.open_ended
    elif tick.undo is None and tick.proposed.step and action.reason in ("diverged", "incomplete"):
        why = f"nothing shows that the change is this step's own; if it is, `perdure undo {ids.short(action.id)}`"
        tick.stop, tick.waits = Stop("refuted", f"it was not undone, since {why}"), True


def _repair(tick: Tick) -> None:
    run, action, broken = tick.run, tick.action, tick.inspection.broken
    if broken and tick.proposed.undo and action is not None and action.status in (*CLOSED, "refuted"):
        _undo(tick, action)
    mended = guards.repair(run, tick.inspection, tick.checkpoint, tick.notes)
    if action is not None:
        tick.action = execution.with_undone(run, action)
    if run.items:  # a checkpoint holds no ignored file, so one may be broken still
        if action is not None and tick.inspection.is_taken_back:
            backlog.drop_claims(run, action.created_at.timestamp())
        judgement.judge_again(run)
    if not mended or not run.proposer.open_ended:  # a written plan would only do the same again
        tick.moves.append("fail")
        tick.stop = Stop("not_met", f"an invariant broke{'' if mended else ', and is still broken'}: {broken[0]}")
        tick.waits, run.row.phase = not run.proposer.open_ended, "attempt"
    elif tick.proposed.claims_done and tick.goal is not None:
        _judge_claim(tick, tick.goal, None)
