"""A workspace moves into a fleet and out again, and the records that name it go with it.

Steps' keys are made from their run's id, so a run that is moved goes on from its step and repeats none.
"""

from __future__ import annotations

import os

from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.store import actions, checkpoints, goals, memories
from perdure.store.actions import ActionRow
from perdure.store.goals import RunRow


def follow(ctx: Context, file: str, old: str, new: str) -> None:
    """`old` and `new` are the stored folders of the task's `file`. Call it inside a transaction."""
    store, others = ctx.store, set[str]()  # the goals and steps of other tasks in that folder, which stay
    for run in goals.unfinished_runs(store, [ctx.space]):
        if run.task == _in(old, file):
            _move_run(ctx, run, _in(new, file), new)
        else:
            others |= {run.goal, *(step[0] for step in run.steps)}
    for goal in goals.TABLE.in_space(store, ctx.space):
        if goal.terms["workspace"] == old and goal.id not in others:
            goal.terms["workspace"] = new
            goals.TABLE.save(store, goal, "terms")
    for action in actions.TABLE.in_space(store, ctx.space):
        if action.checks and action.terms["workspace"] == old and action.id not in others:
            _move_action(ctx, action, old, new)
    for memory in memories.TABLE.mentioning(store, ctx.space, "proof", "workspace"):
        if memory.live and (proof := memory.proof) and proof["workspace"] == old:
            check = Check.stored(proof["check"])
            probe = check.probe(new) if proof["probe"] == check.probe(old) else proof["probe"]
            memory.proof = proof | {"workspace": new, "probe": probe}
            memories.TABLE.save(store, memory, "proof")


def _in(folder: str, file: str) -> str:
    return os.path.normpath(os.path.join(folder, file))


def _move_run(ctx: Context, run: RunRow, task: str, workspace: str) -> None:
    run.task = task
    run.state.pop("arrived", None)
    goals.RUNS.save(ctx.store, run, "task", "state")
    # An interrupted tick compares the workspace with this checkpoint.
    if guard := checkpoints.TABLE.get(ctx.store, run.state.get("guard", {}).get("checkpoint") or ""):
        guard.workspace = workspace
        checkpoints.TABLE.save(ctx.store, guard, "workspace")


def _move_action(ctx: Context, row: ActionRow, old: str, new: str) -> None:
    renamed = {check.probe(old): check.probe(new) for check in map(Check.stored, row.checks)}
    for probe in row.counters or ():
        if renamed[probe] != probe:
            actions.set_counter(ctx.store, renamed[probe], actions.counter(ctx.store, probe))
    row.counters = row.counters and {renamed[probe]: counted for probe, counted in row.counters.items()}
    if row.status == "unknown" and not row.terms.get("repeatable") and any(a != b for a, b in renamed.items()):
        row.terms["at_most_once"] = True  # its only trace may be in a file that stays behind
    row.terms["workspace"] = new
    actions.TABLE.save(ctx.store, row, "terms", "counters")
