"""What no action may break: invariants, protected files and items that have passed. A checkpoint is the undo."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import Any

from perdure.authority.context import Context
from perdure.authority.policy import Policy
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import restore
from perdure.checkpoints import snapshot as snapshots
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks import isolation, permissions, runner
from perdure.checks.base import Check
from perdure.loop import commits
from perdure.loop.base import Inspection, Proposal, Run, Stop
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.goals import GoalRow
from perdure.system import crash, ids, settings, values
from perdure.system.text import one_line


def failing_invariants(run: Run) -> list[runner.Finding]:
    if not run.invariants:
        return []
    place = permissions.place_of(run.ctx, run.ctx.stored_workspace, run.row.state.get("invariant_pins"))
    checks = [permissions.enclosed(check, run.policy) for check in run.invariants]
    failing = [found for found in runner.run_all(checks, place) if not found.held]
    run.invariants_hold = not failing
    return failing


def check_passed(run: Run, items: list[GoalRow]) -> list[tuple[GoalRow, list[runner.Finding]]]:
    """A command has its item's pins and a process of its own. All the other checks share one new process."""
    if not items:
        return []
    run.progress.working("Checking what has passed")
    ctx = run.ctx
    checks = [(row, permissions.enclosed(Check.stored(spec), run.policy)) for row in items for spec in row.terms.done]
    plain = [check for _, check in checks if check.kind != "command"]
    shared = iter(isolation.run_all(plain, permissions.place_of(ctx, items[0].terms.workspace)))
    findings: dict[str, list[runner.Finding]] = {row.id: [] for row in items}
    for row, check in checks:
        run.progress.working(f"Checking {row.terms.name} again")  # also so that a daemon does not take it for hung
        place = permissions.place_of(ctx, row.terms.workspace, row.pins)
        findings[row.id].append(runner.run(check, place) if check.kind == "command" else next(shared))
    return [(row, findings[row.id]) for row in items]


def _broken_items(run: Run) -> dict[str, str]:
    """Of those that had passed when the changes began. One that can no longer be read is not known to hold."""
    passed = run.row.state.get("sound", {}).get("passed", ())
    found = check_passed(run, [row for row in run.items if row.id in passed and row.is_in_force])
    wrong = ((row, next((one for one in findings if not one.held), None)) for row, findings in found)
    return {str(row.terms.name): str(runner.public(one.evidence)) for row, one in wrong if one}


def protect_items(run: Run, notes: list[str]) -> None:
    """For a model that leaves an item without having said that it is done."""
    found = Inspection(broke=_broken_items(run))
    if found.broke:
        repair(run, found, None, notes)
        run.items_hold = False
    with run.ctx.store.transaction():
        release_sound(run, keep=bool(found.broke))
        run.save()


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
    # A program's round must leave the passed items whole. A model's calls must by the time that it claims its item.
    passed = [row.id for row in run.passed()] if run.proposer.keeps_checkpoints or "sound" not in run.row.state else []
    is_needed = run.invariants or proposal.runs_commands or run.proposer.keeps_checkpoints or passed
    if not (run.proposer.open_ended and is_needed):
        return None
    label = f"before round {proposal.round}" if proposal.round else f"before tick {run.row.ticks + 1}"
    taken, head = checkpoints.create(run.ctx, label, None, None).id, commits.head(run.ctx.workspace)
    run.row.state["guard"] = {"key": proposal.key, "checkpoint": taken, "head": head}
    if passed:
        run.row.state["sound"] = {"passed": passed, "checkpoint": taken, "head": head}
    run.save()
    return taken


def inspect(run: Run, proposal: Proposal, checkpoint: str | None) -> Inspection:
    if owed := run.row.state.get("owed"):  # found by a tick that was interrupted while it undid the damage
        return Inspection(**owed) if isinstance(owed, dict) else Inspection(broken=owed[0], tampered=owed[1])
    found = _compare(run, checkpoint) if checkpoint and proposal.runs_commands else Inspection()
    if checkpoint and proposal.runs_commands:
        found.commits = commits.since(run.ctx.workspace, run.row.state.get("guard", {}).get("head"))
    if proposal.round and found.changed:
        found.after = checkpoints.create(run.ctx, f"after round {proposal.round}", None, None).id
    found.broken = [str(runner.public(one.evidence)) for one in failing_invariants(run)]
    # An edited test fails every item that pins it, so those are checked once it is back.
    found.items_unchecked = proposal.claims_done and bool(found.tampered)
    found.broke = _broken_items(run) if proposal.claims_done and not found.tampered else {}
    if found.found_damage:
        _owe(run, found)
    return found


def _owe(run: Run, found: Inspection) -> None:
    run.row.state["owed"] = asdict(found)
    run.save()
    crash.point("round.damaged")


def _compare(run: Run, checkpoint: str) -> Inspection:
    ctx, guard = run.ctx, run.row.state.get("guard", {})
    spared = _spared(guard)
    with checkpoints.turn(ctx.store, ctx.workspace):
        row = checkpoints.find(ctx, checkpoint)
        then, now = Snapshot.load(ctx.store, row.manifest), checkpoints.look(ctx, row)
        found = Inspection(digests=(values.digest(then.folders), values.digest(now.folders)))
        for one in snapshots.differences(then, now, []):
            if one.path.removesuffix("/") in spared:
                continue
            if not one.path.endswith("/"):
                found.changed.append([one.public().change, one.path])
            if is_off_limits(run.policy, one.path, is_new=one.then is None):
                found.tampered.append(one.path.removesuffix("/"))
    found.tampered = [*dict.fromkeys([*guard.get("tampered", ()), *found.tampered])]
    return found


def is_off_limits(policy: Policy, path: str, *, is_new: bool) -> bool:
    """A folder's path ends with a slash."""
    may_be_new = is_new and (path.endswith("/") or policy.lets_be_new(path))
    return (policy.is_protected(path) and not may_be_new) or policy.guards(path.removesuffix("/"))


def _spared(start: dict[str, Any]) -> set[str]:
    """What the operator changed while the run was cut off, with the folders that hold it."""
    return {str(one) for path in map(PurePosixPath, start.get("spared", ())) for one in (path, *path.parents)}


def _ref(run: Run, prefix: str = "") -> str:
    return f"{ids.short(run.row.id)}/{prefix}tick-{run.row.ticks + 1}"


def warn(run: Run, found: Inspection, notes: list[str]) -> None:
    """Of what it did to the repository, and that has not been undone."""
    found.warnings = commits.warnings(
        run.ctx.workspace, run.row.state.get("guard", {}).get("head"), _ref(run, "before-")
    )
    notes += found.warnings


def repair(run: Run, found: Inspection, checkpoint: str | None, notes: list[str]) -> bool:
    """Put back what the checkpoint has, and say so in `notes`. True if the invariants hold again."""
    if found.tampered:
        notes.append(f"These are pinned or guarded, and may not be changed: {listed(found.tampered)}")
    if checkpoint and not found.is_taken_back:
        _put_back(run, found, run.row.state.get("guard", {}) | {"checkpoint": checkpoint}, notes)
        if found.items_unchecked and (broke := _broken_items(run)):
            found.broke = broke
            _owe(run, found)
    notes += [f"It broke an invariant: {evidence}" for evidence in found.broken]
    notes += [f"It broke {name}, which had passed: {one_line(seen, 400)}" for name, seen in [*found.broke.items()][:10]]
    if found.broke:
        _put_back(run, found, run.row.state["sound"], notes)
    elif found.broken and checkpoint:
        _put_back(run, found, run.row.state.get("guard", {}) | {"checkpoint": checkpoint}, notes)
    run.row.state.pop("owed", None)
    if is_broken := bool(found.broken and failing_invariants(run)):
        notes.append("It is still broken. A checkpoint holds no ignored file, and nothing outside the workspace.")
    return not is_broken


def _put_back(run: Run, found: Inspection, start: dict[str, Any], notes: list[str]) -> None:
    """All that changed since `start` if the work is taken back, and otherwise what it tampered with."""
    ctx, checkpoint, head = run.ctx, start["checkpoint"], start.get("head")
    if found.is_taken_back or commits.touch(ctx.workspace, head, found.tampered):
        told = commits.take_back(ctx.workspace, head, _ref(run))
        notes += filter(None, [told])
        found.commits = found.commits if found.is_taken_back else commits.since(ctx.workspace, head)
    changed = {change.path.removesuffix("/") for change in checkpoints.diff(ctx, checkpoint, ())} - _spared(start)
    if paths := sorted(changed if found.is_taken_back else changed & {*found.tampered}):
        notes.append(restore_paths(ctx, start, paths))
        found.put_back += paths
    with ctx.store.transaction():  # a try that was killed named other paths, and this one has done what it left
        for row in stored.unfinished_restores(ctx.store, ctx.space):
            if row.restoring and row.restoring["checkpoint"] == checkpoint:
                stored.TABLE.save(ctx.store, replace(row, restoring=None), "restoring")
                notes.append(f"The checkpoint {ids.short(row.id)} has the changes from before the run was cut off.")


def restore_paths(ctx: Context, start: dict[str, Any], paths: list[str]) -> str:
    """Returns what to tell of it."""
    kept = ids.short(restore.restore(ctx, start["checkpoint"], paths).id)
    return f"Put back: {listed(paths)}. The checkpoint {kept} has the changes."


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
    is_in_use = checkpoint == run.row.state.get("sound", {}).get("checkpoint")
    if checkpoint and not (keep or is_in_use) and (row := stored.TABLE.get(run.ctx.store, checkpoint)):
        stored.TABLE.delete(run.ctx.store, row)
    return checkpoint if keep else None


def release_sound(run: Run, *, keep: bool) -> None:
    """The passed items have been checked since it was taken."""
    if (
        (sound := run.row.state.pop("sound", None))
        and not keep
        and (row := stored.TABLE.get(run.ctx.store, sound["checkpoint"]))
    ):
        stored.TABLE.delete(run.ctx.store, row)
