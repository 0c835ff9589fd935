"""What no action may break: the task's invariants and its protected files. A checkpoint beforehand is the undo."""

from __future__ import annotations

import os

from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import restore
from perdure.checkpoints import snapshot as snapshots
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks import permissions, runner
from perdure.loop.state import Proposal, Run, Stop, Tick
from perdure.store.tables import checkpoints as stored
from perdure.system import ids, settings, values
from perdure.system.text import one_line


def _may_change(proposal: Proposal) -> bool:
    request = proposal.request
    attempts = request is not None and request.tool is not None and not (request.refused or proposal.is_question)
    return attempts or proposal.runs_commands or proposal.earlier is not None


def failing_invariants(run: Run) -> list[runner.Finding]:
    place = permissions.place_of(run.ctx, run.ctx.stored_workspace, run.row.state.get("invariant_pins"))
    checks = [permissions.enclosed(check, run.policy) for check in run.invariants]
    failing = [found for found in runner.run_all(checks, place) if not found.held]
    run.invariants_hold = not failing
    return failing


def _told(failing: list[runner.Finding]) -> list[str]:
    return [str(runner.public(found.evidence)) for found in failing]


def prepare(tick: Tick) -> None:
    run, proposal = tick.run, tick.proposed
    if tick.failed or not _may_change(proposal):
        return
    run.is_judged = False
    guard = run.row.state.get("guard", {})
    if guard.get("key") == proposal.key and (proposal.earlier or proposal.step):  # an interrupted tick left it
        tick.checkpoint = guard["checkpoint"] if stored.TABLE.get(run.ctx.store, guard["checkpoint"]) else None
    if proposal.earlier is not None or (proposal.step and run.action_for(proposal.key or "")):
        return
    if run.invariants and not run.invariants_hold and (failing := failing_invariants(run)):
        status = "not_met" if any(found.readable for found in failing) else "unknown"
        tick.stop, tick.waits = Stop(status, f"an invariant does not hold before any action: {_told(failing)[0]}"), True
        tick.failed = True
    elif tick.proposer.open_ended and (run.invariants or proposal.runs_commands or tick.proposer.keeps_checkpoints):
        tick.checkpoint = checkpoints.create(run.ctx, f"before tick {run.row.ticks + 1}", None, None).id
        run.row.state["guard"] = {"key": proposal.key, "checkpoint": tick.checkpoint}
        run.save()


def inspect(tick: Tick) -> None:
    run = tick.run
    if tick.failed or not _may_change(tick.proposed) or (tick.action is not None and tick.action.status == "blocked"):
        return
    if owed := run.row.state.get("owed"):  # found by a tick that was interrupted while it undid the damage
        tick.broken, tick.tampered = owed
        return
    if tick.checkpoint and tick.proposed.runs_commands:
        _compare(tick, tick.checkpoint)
    tick.broken = _told(failing_invariants(run)) if run.invariants else []
    if tick.broken or tick.tampered:
        run.row.state["owed"] = [tick.broken, tick.tampered]
        run.save()


def _compare(tick: Tick, checkpoint: str) -> None:
    ctx, policy = tick.run.ctx, tick.run.policy
    with checkpoints.turn(ctx.store, ctx.workspace):
        row = checkpoints.find(ctx, checkpoint)
        then, now = Snapshot.load(ctx.store, row.manifest), checkpoints.look(ctx, row)
        tick.workspace = values.digest(then.folders), values.digest(now.folders)
        for one in snapshots.differences(then, now, []):
            if not one.path.endswith("/"):
                tick.changed.append(one.path)
            is_new_and_free = one.then is None and (
                policy.lets_be_new(one.path) or (one.now and one.now.kind == "folder")
            )
            if (policy.is_protected(one.path) and not is_new_and_free) or policy.guards(one.path.removesuffix("/")):
                tick.tampered.append(one.path.removesuffix("/"))


def repair(tick: Tick) -> bool:
    """Put back what the checkpoint has. True if the invariants hold again."""
    run = tick.run
    if tick.tampered:
        tick.notes.append(
            f"These are pinned or guarded, and may not be changed: {one_line(', '.join(tick.tampered), 300)}"
        )
    tick.notes += [f"It broke an invariant: {evidence}" for evidence in tick.broken]
    if tick.checkpoint:
        changed = {change.path.removesuffix("/") for change in checkpoints.diff(run.ctx, tick.checkpoint, ())}
        if paths := sorted(changed if tick.broken else changed & {*tick.tampered}):
            tick.put_back = paths
            kept = ids.short(restore.restore(run.ctx, tick.checkpoint, paths).id)
            tick.notes.append(f"Put back: {one_line(', '.join(paths), 300)}. The checkpoint {kept} has the changes.")
    run.row.state.pop("owed", None)
    if is_broken := bool(tick.broken and failing_invariants(run)):
        tick.notes.append("It is still broken. A checkpoint holds no ignored file, and nothing outside the workspace.")
    return not is_broken


def release(tick: Tick) -> None:
    """A checkpoint that guarded one call, and was not needed, would only crowd the list."""
    run = tick.run
    run.row.state.pop("guard", None)
    planted = run.ctx.workspace / settings.STORE_FOLDER
    if run.policy.sandbox and not run.workspace_has_store and os.path.lexists(planted):
        # The next run would take it for the store, and its settings for the operator's.
        planted.rename(planted.with_name(f"not-a-store-{ids.random('')[:8]}"))
        tick.notes.append(f"A command made {settings.STORE_FOLDER} in the workspace. It was renamed.")
    unused = tick.action is not None and tick.action.status == "blocked"
    if tick.checkpoint and (unused or not (tick.proposer.keeps_checkpoints or tick.broken or tick.tampered)):
        if row := stored.TABLE.get(run.ctx.store, tick.checkpoint):
            stored.TABLE.delete(run.ctx.store, row)
        tick.checkpoint = None
