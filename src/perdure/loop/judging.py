"""A goal's checks, run when a proposer says that it is done, with hashes of the evaluator and of what it judged."""

from __future__ import annotations

from perdure.checkpoints import manage as checkpoints
from perdure.checks import isolation, permissions, runner
from perdure.checks.base import Check
from perdure.goals import rules as goal_rules
from perdure.loop import guards
from perdure.loop.state import Run, Stop, Tick
from perdure.store.tables import actions, goals
from perdure.store.tables import checkpoints as stored_checkpoints
from perdure.store.tables.actions import CLOSED
from perdure.store.tables.goals import GoalRow
from perdure.system import clock, ids, values


def checks_of(run: Run, goal: GoalRow) -> list[Check]:
    return [permissions.enclosed(Check.stored(spec), run.policy) for spec in goal.terms.done]


def outcome_of(evidence: list[runner.Stored]) -> str:
    outcomes = {one["outcome"] for one in evidence}
    return "not_met" if "failed" in outcomes else "unknown" if "unreadable" in outcomes else "done"


def judge(tick: Tick, goal: GoalRow) -> str:
    run, ctx = tick.run, tick.run.ctx
    run.progress.working("Checking the goal")
    checks, place = checks_of(run, goal), permissions.place_of(ctx, goal.terms.workspace, goal.pins)
    if tick.proposer.open_ended:
        frozen = checkpoints.find(ctx, checkpoints.create(ctx, "the goal was judged on this", None, None))
        _drop_last_judged(run, goal)
        evaluator = values.digest([goal.terms.done, goal.pins])
        goal.terms.judgement = {"evaluator": evaluator, "judged": frozen.manifest, "checkpoint": frozen.id}
        tick.findings = isolation.run_all(checks, place)
    else:
        tick.findings = runner.run_all(checks, place)
    tick.judged = outcome_of([found.evidence for found in tick.findings])
    if not checks and any(step.status not in CLOSED for step in tick.proposer.steps()):
        tick.judged = "not_met"  # with no checks of its own, a goal has only its steps to go by
    if tick.judged == "done" and run.invariants and (failing := guards.failing_invariants(run)):
        tick.judged, seen = "not_met", runner.public(failing[0].evidence)
        tick.stop = Stop("not_met", f"the goal's checks hold, but an invariant does not: {seen}")
    _stop_at_broken_pin(tick, goal, [found.evidence for found in tick.findings])
    if goal.id == run.row.goal:
        run.ever_judged = run.is_judged = True
    if goal.id != run.row.goal or tick.judged != "done":  # the run's own goal ends with the run, in `close`
        _conclude(tick, goal)
    return tick.judged


def _drop_last_judged(run: Run, goal: GoalRow) -> None:
    """A model may say many times that it is done, and only the last judgement is reported."""
    judged = goal.terms.judgement
    if judged and (row := stored_checkpoints.TABLE.get(run.ctx.store, judged["checkpoint"])):
        with run.ctx.store.transaction():
            stored_checkpoints.TABLE.delete(run.ctx.store, row)


def _stop_at_broken_pin(tick: Tick, goal: GoalRow, evidence: list[runner.Stored]) -> None:
    """What could be put back has been, and no proposer may mend the rest."""
    if tick.proposer.open_ended and (broken := next((one["seen"] for one in evidence if "pin" in one), None)):
        mend = f"put that back, or accept it with `perdure repin {ids.short(goal.id)}`"
        tick.stop = Stop("not_met", f"the goal saw {broken}; {mend}")


def _conclude(tick: Tick, goal: GoalRow) -> None:
    ctx = tick.run.ctx
    with ctx.store.transaction():
        if (stored := goals.TABLE.get(ctx.store, goal.id)) is None or stored.status not in goal_rules.OPEN:
            return  # the operator gave it up meanwhile
        if hashes := goal.terms.judgement:
            goals.TABLE.save(ctx.store, goal, "terms")
            ctx.journal("goal.judged", goal.id, text=tick.judged, **hashes)
        goal_rules.conclude(ctx, goal, "done" if tick.judged == "done" else "active", tick.findings)


def unprompted(tick: Tick) -> Stop | None:
    """Judge the run's goal though nobody has said that it is done."""
    goal = tick.run.goal
    assert goal is not None
    if judge(tick, goal) == "done":
        return Stop("done")
    tick.judged = None
    return tick.stop


def verify(tick: Tick) -> None:
    proposal, goal = tick.proposed, tick.goal
    if not proposal.claims_done or goal is None or tick.failed or tick.broken or tick.tampered:
        return
    ctx = tick.run.ctx
    row = tick.action is not None and tick.action.status == "refuted" and actions.TABLE.get(ctx.store, tick.action.id)
    if not row or not row.evidence or outcome_of(row.evidence) == "done":
        judge(tick, goal)
        return
    # A program's round has the goal's checks as its own, and they have just failed.
    tick.judged, goal.evidence = "not_met", row.evidence
    _stop_at_broken_pin(tick, goal, row.evidence)
    tick.run.is_judged = goal.id == tick.run.row.goal
    with ctx.store.transaction():
        goals.TABLE.save(ctx.store, goal, "evidence")


def glance(tick: Tick) -> list[str] | None:
    """After a change, the goal's checks that still fail, if all only read files. It informs, and ends no goal."""
    if tick.goal is None or tick.action is None or not tick.action.changed or tick.judged or tick.stop:
        return None
    checks = checks_of(tick.run, tick.goal)
    if any(check.kind != "file" or check.within for check in checks):
        return None
    findings = runner.run_all(checks, permissions.place_of(tick.run.ctx, tick.goal.terms.workspace))
    return [str(runner.public(found.evidence)) for found in findings if not found.held]


def close(tick: Tick) -> None:
    run = tick.run
    if tick.stop and tick.stop.status == "done" and run.goal and run.row.ended_at is None:
        _conclude(tick, run.goal)
        run.row.ended_at = clock.now()
