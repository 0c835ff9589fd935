"""A goal's checks, run when a proposer says that it is done, with hashes of the evaluator and of what it judged."""

from __future__ import annotations

from perdure.checkpoints import manage as checkpoints
from perdure.checks import isolation, permissions, runner
from perdure.checks.base import Check
from perdure.goals import order
from perdure.goals import rules as goal_rules
from perdure.loop import guards
from perdure.loop.base import Judgement, Run, Stop
from perdure.records import Action
from perdure.store.tables import actions, goals
from perdure.store.tables import checkpoints as stored_checkpoints
from perdure.store.tables.actions import CLOSED
from perdure.store.tables.goals import GoalRow
from perdure.system import ids, values
from perdure.system.text import count


def checks_of(run: Run, goal: GoalRow) -> list[Check]:
    return [permissions.enclosed(Check.stored(spec), run.policy) for spec in goal.terms.done]


def judge(run: Run, goal: GoalRow) -> Judgement:
    ctx = run.ctx
    run.progress.working(f"Checking {goal.terms.name or 'the goal'}")
    checks, place = checks_of(run, goal), permissions.place_of(ctx, goal.terms.workspace, goal.pins)
    if run.proposer.open_ended:
        if not goal.terms.name:
            _freeze(run, goal)
        findings = isolation.run_all(checks, place)
    else:
        findings = runner.run_all(checks, place)
    evidence = [found.evidence for found in findings]
    outcome, stop = _outcome(evidence), _stop_at_broken_pin(run, goal, evidence)
    if not checks and any(step.status not in CLOSED for step in run.proposer.steps()):
        outcome = "not_met"  # with no checks of its own, a goal has only its steps to go by
    if run.is_for(goal) and not run.row.steps and order.unfinished(goals.items_of(ctx.store, goal)):
        outcome = "not_met"  # one may have been proposed in this very round
    if outcome == "done" and (failing := guards.failing_invariants(run)):
        outcome, seen = "not_met", runner.public(failing[0].evidence)
        stop = stop or Stop("not_met", f"the goal's checks hold, but an invariant does not: {seen}")
    judged = Judgement(outcome, findings, stop)
    if run.is_for(goal):
        run.ever_judged = run.is_judged = True
    elif goal.terms.name:
        run.judged_item, run.ever_judged = goal.id, False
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


def judge_again(run: Run) -> None:
    """The items that are done. One that no longer holds is open again."""
    for row, findings in guards.check_passed(run, run.passed()):
        store(run, row, Judgement(_outcome([found.evidence for found in findings]), findings))
    run.items_hold = True


def preview(run: Run, goal: GoalRow) -> list[str] | None:
    """The goal's checks that still fail, if all are plain `file` checks, which cost nothing. It ends no goal."""
    checks = checks_of(run, goal)
    if not checks or any(check.kind != "file" or check.within for check in checks):
        return None
    findings = runner.run_all(checks, permissions.place_of(run.ctx, goal.terms.workspace))
    return [str(runner.public(found.evidence)) for found in findings if not found.held]


def store(run: Run, goal: GoalRow, judged: Judgement) -> None:
    ctx = run.ctx
    with ctx.store.transaction():
        if (stored := goals.TABLE.get(ctx.store, goal.id)) is None or not stored.is_in_force:
            return  # the operator gave it up meanwhile
        if hashes := goal.terms.judgement:
            goals.TABLE.save(ctx.store, goal, "terms")
            ctx.journal("goal.judged", goal.id, text=judged.outcome, **hashes)
        if judged.outcome == "done":
            goal_rules.conclude(ctx, goal, "done", [*judged.findings], _only_claimed(run) if run.is_for(goal) else None)
        else:
            reason = goal_rules.reason_for(goal)
            goal_rules.conclude(ctx, goal, "suspended" if reason else "active", [*judged.findings], reason)


def _only_claimed(run: Run) -> str | None:
    claimed = sum(row.status == "claimed" for row in run.items)
    return f"{count(claimed, 'item')} only claimed, with no check" if claimed else None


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


def broken_pin(goal: GoalRow, evidence: list[runner.Stored] | None = None) -> str | None:
    """What could be put back has been, and no proposer may mend the rest."""
    broken = next((one["seen"] for one in evidence or goal.evidence or () if "pin" in one), None)
    mend = f"put that back, or accept it with `perdure repin {ids.short(goal.id)}`"
    return broken and f"the goal saw {broken}; {mend}"


def _stop_at_broken_pin(run: Run, goal: GoalRow, evidence: list[runner.Stored]) -> Stop | None:
    """An item is set aside instead."""
    why = run.proposer.open_ended and evidence and not goal.terms.name and broken_pin(goal, evidence)
    return Stop("not_met", why) if why else None
