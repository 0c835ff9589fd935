"""What no action may break: the task's invariants and its protected files. A checkpoint beforehand is the undo."""

from __future__ import annotations

import os

from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import restore
from perdure.checkpoints import snapshot as snapshots
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks import permissions, runner
from perdure.loop.base import Inspection, Proposal, Run, Stop
from perdure.store.tables import checkpoints as stored
from perdure.system import ids, settings, values
from perdure.system.text import one_line


def failing_invariants(run: Run) -> list[runner.Finding]:
    if not run.invariants:
        return []
    place = permissions.place_of(run.ctx, run.ctx.stored_workspace, run.row.state.get("invariant_pins"))
    checks = [permissions.enclosed(check, run.policy) for check in run.invariants]
    failing = [found for found in runner.run_all(checks, place) if not found.held]
    run.invariants_hold = not failing
    return failing


def broken_already(run: Run, proposal: Proposal) -> Stop | None:
    """Otherwise the action would get the blame. A step that has been attempted may deserve it."""
    if not proposal.may_change or (proposal.step and run.action_for(proposal.key or "")):
        return None
    if run.invariants_hold or not (failing := failing_invariants(run)):
        return None
    status = "not_met" if any(found.readable for found in failing) else "unknown"
    return Stop(status, f"an invariant does not hold before any action: {runner.public(failing[0].evidence)}")


def checkpoint(run: Run, proposal: Proposal) -> str | None:
    """A new one if the action may need it, or the one that an interrupted tick took before its attempt."""
    if proposal.earlier is not None:
        guard = run.row.state.get("guard", {})
        is_kept = guard.get("key") == proposal.key and stored.TABLE.get(run.ctx.store, guard["checkpoint"])
        return guard["checkpoint"] if is_kept else None
    if not (run.proposer.open_ended and (run.invariants or proposal.runs_commands or run.proposer.keeps_checkpoints)):
        return None
    taken = checkpoints.create(run.ctx, f"before tick {run.row.ticks + 1}", None, None).id
    run.row.state["guard"] = {"key": proposal.key, "checkpoint": taken}
    run.save()
    return taken


def inspect(run: Run, proposal: Proposal, checkpoint: str | None) -> Inspection:
    if owed := run.row.state.get("owed"):  # found by a tick that was interrupted while it undid the damage
        return Inspection(broken=owed[0], tampered=owed[1])
    found = _compare(run, checkpoint) if checkpoint and proposal.runs_commands else Inspection()
    found.broken = [str(runner.public(one.evidence)) for one in failing_invariants(run)]
    if found.found_damage:
        run.row.state["owed"] = [found.broken, found.tampered]
        run.save()
    return found


def _compare(run: Run, checkpoint: str) -> Inspection:
    ctx, policy = run.ctx, run.policy
    with checkpoints.turn(ctx.store, ctx.workspace):
        row = checkpoints.find(ctx, checkpoint)
        then, now = Snapshot.load(ctx.store, row.manifest), checkpoints.look(ctx, row)
        found = Inspection(digests=(values.digest(then.folders), values.digest(now.folders)))
        for one in snapshots.differences(then, now, []):
            if not one.path.endswith("/"):
                found.changed.append(one.path)
            may_be_new = policy.lets_be_new(one.path) or (one.now and one.now.kind == "folder")
            is_pinned = policy.is_protected(one.path) and not (one.then is None and may_be_new)
            if is_pinned or policy.guards(one.path.removesuffix("/")):
                found.tampered.append(one.path.removesuffix("/"))
    return found


def repair(run: Run, found: Inspection, checkpoint: str | None, notes: list[str]) -> bool:
    """Put back what the checkpoint has, and say so in `notes`. True if the invariants hold again."""
    if found.tampered:
        notes.append(f"These are pinned or guarded, and may not be changed: {listed(found.tampered)}")
    notes += [f"It broke an invariant: {evidence}" for evidence in found.broken]
    if checkpoint:
        changed = {change.path.removesuffix("/") for change in checkpoints.diff(run.ctx, checkpoint, ())}
        found.put_back = sorted(changed if found.broken else changed & {*found.tampered})
        if found.put_back:
            kept = ids.short(restore.restore(run.ctx, checkpoint, found.put_back).id)
            notes.append(f"Put back: {listed(found.put_back)}. The checkpoint {kept} has the changes.")
    run.row.state.pop("owed", None)
    if is_broken := bool(found.broken and failing_invariants(run)):
        notes.append("It is still broken. A checkpoint holds no ignored file, and nothing outside the workspace.")
    return not is_broken


def listed(paths: list[str]) -> str:
    return one_line(", ".join(paths), 300)


def rename_planted_store(run: Run) -> list[str]:
    """The next run would take it for the store, and its settings for the operator's. Returns a note if it was there."""
    planted = run.ctx.workspace / settings.STORE_FOLDER
    if not run.policy.sandbox or run.workspace_has_store or not os.path.lexists(planted):
        return []
    planted.rename(planted.with_name(f"not-a-store-{ids.random('')[:8]}"))
    return [f"A command made {settings.STORE_FOLDER} in the workspace. It was renamed."]


def release(run: Run, checkpoint: str | None, *, keep: bool) -> str | None:
    """A checkpoint that guarded one call, and was not needed, would only crowd the list."""
    run.row.state.pop("guard", None)
    if checkpoint and not keep and (row := stored.TABLE.get(run.ctx.store, checkpoint)):
        stored.TABLE.delete(run.ctx.store, row)
    return checkpoint if keep else None
