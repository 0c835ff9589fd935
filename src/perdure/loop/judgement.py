"""A goal's checks, run when a proposer says that it is done, with hashes of the evaluator and of what it judged."""

from __future__ import annotations

from perdure.checkpoints import manage as checkpoints
from perdure.checks import isolation, permissions, runner
from perdure.checks.base import Check
from perdure.goals import rules as goal_rules
from perdure.loop import guards
from perdure.loop.base import Judgement, Run, Stop
from perdure.records import Action
from perdure.store.tables import actions, goals
from perdure.store.tables import checkpoints as stored_checkpoints
from perdure.store.tables.actions import CLOSED
from perdure.store.tables.goals import GoalRow
from perdure.system import ids, values


def checks_of(run: Run, goal: GoalRow) -> list[Check]:
    return [permissions.enclosed(Check.stored(spec), run.policy) for spec in goal.terms.done]


def judge(run: Run, goal: GoalRow) -> Judgement:
    ctx = run.ctx
    run.progress.working("Checking the goal")
    checks, place = checks_of(run, goal), permissions.place_of(ctx, goal.terms.workspace, goal.pins)
    if run.proposer.open_ended:
        _freeze(run, goal)
        findings = isolation.run_all(checks, place)
    else:
        findings = runner.run_all(checks, place)
    evidence = [found.evidence for found in findings]
    outcome, stop = _outcome(evidence), _stop_at_broken_pin(run, goal, evidence)
    if not checks and any(step.status not in CLOSED for step in run.proposer.steps()):
        outcome = "not_met"  # with no checks of its own, a goal has only its steps to go by
    if outcome == "done" and (failing := guards.failing_invariants(run)):
        outcome, seen = "not_met", runner.public(failing[0].evidence)
        stop = stop or Stop("not_met", f"the goal's checks hold, but an invariant does not: {seen}")
    judged = Judgement(outcome, findings, stop)
    if run.is_for(goal):
        run.ever_judged = run.is_judged = True
    if not run.is_for(goal) or outcome != "done":  # the run's own goal ends with the run, in the tick's last commit
        store(run, goal, judged)
    return judged


def judge_claim(run: Run, goal: GoalRow, action: Action | None) -> Judgement:
    """A program's round has the goal's checks as its own. If they have just failed, they need not run again."""
    row = action is not None and action.status == "refuted" and actions.TABLE.get(run.ctx.store, action.id)
    if not row or not row.evidence or _outcome(row.evidence) == "done":
        return judge(run, goal)
    goal.evidence, run.is_judged = row.evidence, run.is_for(goal)
    with run.ctx.store.transaction():
        goals.TABLE.save(run.ctx.store, goal, "evidence")
    return Judgement("not_met", stop=_stop_at_broken_pin(run, goal, row.evidence))


def preview(run: Run, goal: GoalRow) -> list[str] | None:
    """The goal's checks that still fail, if all are plain `file` checks, which cost nothing. It ends no goal."""
    checks = checks_of(run, goal)
    if any(check.kind != "file" or check.within for check in checks):
        return None
    findings = runner.run_all(checks, permissions.place_of(run.ctx, goal.terms.workspace))
    return [str(runner.public(found.evidence)) for found in findings if not found.held]


def store(run: Run, goal: GoalRow, judged: Judgement) -> None:
    ctx = run.ctx
    with ctx.store.transaction():
        if (stored := goals.TABLE.get(ctx.store, goal.id)) is None or stored.status not in goal_rules.OPEN:
            return  # the operator gave it up meanwhile
        if hashes := goal.terms.judgement:
            goals.TABLE.save(ctx.store, goal, "terms")
            ctx.journal("goal.judged", goal.id, text=judged.outcome, **hashes)
        goal_rules.conclude(ctx, goal, "done" if judged.outcome == "done" else "active", [*judged.findings])


def _outcome(evidence: list[runner.Stored]) -> str:
    outcomes = {one["outcome"] for one in evidence}
    return "not_met" if "failed" in outcomes else "unknown" if "unreadable" in outcomes else "done"


def _freeze(run: Run, goal: GoalRow) -> None:
    """A model may say many times that it is done. Only the last judgement is reported, so only its checkpoint stays."""
    ctx, last = run.ctx, goal.terms.judgement
    frozen = checkpoints.find(ctx, checkpoints.create(ctx, "the goal was judged on this", None, None))
    if last and (row := stored_checkpoints.TABLE.get(ctx.store, last["checkpoint"])):
        with ctx.store.transaction():
            stored_checkpoints.TABLE.delete(ctx.store, row)
    evaluator = values.digest([goal.terms.done, goal.pins])
    goal.terms.judgement = {"evaluator": evaluator, "judged": frozen.manifest, "checkpoint": frozen.id}


def _stop_at_broken_pin(run: Run, goal: GoalRow, evidence: list[runner.Stored]) -> Stop | None:
    """What could be put back has been, and no proposer may mend the rest."""
    if run.proposer.open_ended and (broken := next((one["seen"] for one in evidence if "pin" in one), None)):
        mend = f"put that back, or accept it with `perdure repin {ids.short(goal.id)}`"
        return Stop("not_met", f"the goal saw {broken}; {mend}")
    return None
