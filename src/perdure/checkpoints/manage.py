"""Checkpoints: the task's state and the workspace's files, frozen together."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from perdure import system
from perdure.authority.context import Context
from perdure.checkpoints import snapshot as snapshots
from perdure.checkpoints.scan import Caps, Scan
from perdure.checkpoints.snapshot import Snapshot
from perdure.documents import transcripts, versions
from perdure.errors import BadInput, Busy
from perdure.goals import rules as goal_rules
from perdure.records import Change, Checkpoint, copied
from perdure.store.base import NotWritable, Store
from perdure.store.tables import actions, blobs, checkpoints, documents, fleet, goals, journal, outputs
from perdure.store.tables.checkpoints import CheckpointRow
from perdure.system import clock, crash, ids, limits, secrets, values
from perdure.system.locks import Lock
from perdure.system.text import required, storable

Paths = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]

_WAIT_SECONDS = 600


def turn(store: Store, only: Path | None = None) -> Lock:
    """Contents are shared by the whole store, so those who add, read back or delete them take turns.

    One who deletes nothing, and reads `only` this workspace, need not wait for those in others.
    """
    if (lease := store.lease_part("blobs", str(only) if only else None, _WAIT_SECONDS)) is None:
        raise Busy(f"another checkpoint or restore has been under way in this store for over {_WAIT_SECONDS} seconds")
    return lease


def public(row: CheckpointRow, snapshot: Snapshot) -> Checkpoint:
    state = {name: part for name, part in row.state.items() if name != "keys_without_effect"}
    skipped = dict(sorted(snapshot.skipped.items()))
    return copied(Checkpoint, row, skipped=skipped, state=state, created_at=clock.moment(row.created_at), restored=None)


def _cap(given: object, name: str, default: int) -> int:
    setting = os.environ.get(f"PERDURE_CHECKPOINT_{name.upper()}")
    return values.size(given if given is not None else setting or default, name)


def caps_for(max_file: object, max_total: object) -> Caps:
    return Caps(
        _cap(max_file, "max_file", limits.CHECKPOINT_FILE_BYTES), _cap(max_total, "max_total", limits.CHECKPOINT_BYTES)
    )


def create(ctx: Context, label: str | None, max_file: object, max_total: object, *, seal: bool = False) -> Checkpoint:
    if label is not None:
        secrets.refuse(required(label, "the label", limits.NAME_CHARS), "the label")
    caps = caps_for(max_file, max_total)
    with turn(ctx.store, ctx.workspace):
        return public(*take(ctx, ctx.workspace, label, caps, seal=seal))


def take(
    ctx: Context,
    root: Path,
    label: str | None,
    caps: Caps,
    restoring: dict[str, Any] | None = None,
    *,
    seal: bool = False,
    with_tracked: bool = True,
) -> tuple[CheckpointRow, Snapshot]:
    started, writer = clock.now(), blobs.Writer(ctx.store)
    scan = Scan(ctx.store, root, caps, writer, with_tracked=with_tracked)
    crash.point("checkpoint.scanned")
    with ctx.store.transaction(crash_point="checkpoint.writing"):
        writer.flush()
        scan.save()
        row = record(ctx, root, label, scan.snapshot, caps, started, restoring, seal=seal)
    return row, scan.snapshot


def record(
    ctx: Context,
    root: Path,
    label: str | None,
    snapshot: Snapshot,
    caps: Caps,
    scanned_from: float,
    restoring: dict[str, Any] | None = None,
    *,
    seal: bool,
) -> CheckpointRow:
    """Freeze the task's state beside a snapshot whose contents are stored. Call it inside a transaction."""
    writer = blobs.Writer(ctx.store)
    row = CheckpointRow(
        id=ids.random("c"),
        space=ctx.space,
        label=label,
        workspace=ctx.stored_path(root),
        manifest=writer.add(snapshot.manifest().encode()),
        files=snapshot.files,
        bytes=snapshot.bytes,
        state=_state(ctx, root, seal) | {"caps": list(caps), "scanned_from": scanned_from},
        restoring=restoring,
        created_at=clock.now(),
    )
    if restoring:
        row.state["before_restore"] = {"number": restores_so_far(ctx) + 1, "checkpoint": restoring["checkpoint"]}
    writer.flush()
    checkpoints.TABLE.save(ctx.store, row)
    ctx.journal("checkpoint.taken", row.id, text=label, files=row.files)
    return row


def restores_so_far(ctx: Context) -> int:
    last = checkpoints.last_undo(ctx.store, ctx.space)
    return int(last.state["before_restore"]["number"]) if last else 0


def _state(ctx: Context, root: Path, seal: bool) -> dict[str, Any]:
    store, own = ctx.store, [ctx.space]
    printed = (
        {"action": row.id, "text": text}
        for row in actions.newest(store, own, None, limit=20)
        if (text := outputs.tail(store, row.id))
    )
    try:
        folder = storable(system.relative(os.getcwd(), root))
    except OSError:
        folder = None
    is_private = ctx.stored_workspace.startswith(f"{fleet.WORKSPACES}/")  # no other agent works in a fleet's copy
    transcript, identity = transcripts.position(ctx), versions.identity(ctx, None)
    if transcript and seal:
        transcript["hash"] = transcripts.digest(ctx, transcript["id"])
    return {
        "saved": {"identity": identity.version if identity else None} if seal else None,
        "transcript": transcript,
        "journal": dict(zip(("seq", "hash"), journal.head(store, ctx.agent), strict=True)),
        "goals": {row.id: row.status for row in goals.listed(store, own, goal_rules.OPEN)},
        "plans": {run.id: [run.position, run.phase] for run in goals.unfinished_runs(store, own)},
        "outstanding": {row.id: row.status for row in actions.listed(store, own, ["running", "unknown", "blocked"])},
        "keys_without_effect": actions.without_effect(store, ctx.agent.n if is_private else None),
        "documents": [
            {"id": row.id, "name": row.name, "value": row.value}
            for row in documents.with_status(store, own, versions.STATE, "current")
        ],
        "working_directory": folder,
        "last_output": next(printed, None),
    }


def find(ctx: Context, checkpoint: str | Checkpoint) -> CheckpointRow:
    return checkpoints.TABLE.find(
        ctx.store, checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint, [ctx.space]
    )


def listed(ctx: Context) -> list[Checkpoint]:
    with ctx.store.transaction(write=False):
        rows = checkpoints.TABLE.in_space(ctx.store, ctx.space)
        return [public(row, Snapshot.load(ctx.store, row.manifest)) for row in rows]


def chosen_paths(root: Path, paths: Paths, *known: Snapshot) -> list[str]:
    """Paths as snapshots spell them. None are chosen if all are."""
    chosen, listed = [], dict[str, set[str]]()
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        given = required(os.fspath(given) if isinstance(given, os.PathLike) else given, "a path", 4096)
        path = system.relative(os.path.join(root, given), root)
        if system.leads_out(path):
            raise BadInput(f"{given} is outside the workspace {root}")
        if path == ".":
            return []
        folder = path.rpartition("/")[0] + "/" * ("/" in path)
        if folder not in listed:
            listed[folder] = {name for one in known for name in one.listing(folder)}
        if known and path not in listed[folder] and not any(path + "/" in one.folders for one in known):
            why = known[0].reason_skipped(path)
            raise BadInput(
                f"{given} is not in the checkpoint" + (f": it was skipped ({why})" if why else " or the workspace")
            )
        chosen.append(path)
    return chosen


def look(ctx: Context, row: CheckpointRow) -> Snapshot:
    """The workspace as it is now, under the checkpoint's caps, without storing it."""
    caps = Caps(*row.state["caps"])
    return Scan(ctx.store, ctx.exact_path(row.workspace), caps, blobs.Writer(ctx.store, keep=False)).snapshot


def diff(ctx: Context, checkpoint: str | Checkpoint, paths: Paths) -> list[Change]:
    with ExitStack() as held:
        with suppress(NotWritable):
            held.enter_context(turn(ctx.store, ctx.workspace))
        row = find(ctx, checkpoint)
        then, now = Snapshot.load(ctx.store, row.manifest), look(ctx, row)
        root = ctx.exact_path(row.workspace)
        changes = []
        for one in snapshots.differences(then, now, chosen_paths(root, paths, then, now)):
            # What is skipped now, having grown past a cap say, is not gone.
            is_there = one.now is None and now.reason_skipped(one.path) and os.path.lexists(root / one.path)
            changes.append(Change(path=one.path, change="modified") if is_there else one.public())
        return changes


def prune(ctx: Context, keep: int, older_than: clock.Duration) -> dict[str, int]:
    ctx.require_operator("prune")
    keep, before = values.whole(keep, "keep", 0, 2**31), clock.now() - clock.seconds(older_than, "older_than")
    with turn(ctx.store), ctx.store.transaction():
        rows = list(checkpoints.TABLE.in_space(ctx.store, ctx.space))
        guarded = {one for row in rows if row.restoring for one in (row.id, row.restoring["checkpoint"])}
        guarded |= {row.id for row in [checkpoints.last_save(ctx.store, ctx.space)] if row}
        guarded |= {row.id for row in rows if row.state.get("in_use")}  # a fleet's only copy of a workspace
        old = [row for row in rows[: max(0, len(rows) - keep)] if row.created_at <= before and row.id not in guarded]
        for row in old:
            checkpoints.TABLE.delete(ctx.store, row)
        counts = {"checkpoints": len(old), "blobs": drop_unused_contents(ctx.store)}
        ctx.journal("checkpoint.pruned", None, **counts)
    return counts


def drop_unused_contents(store: Store) -> int:
    checkpoints.drop_scans(store)
    return blobs.delete_all_but(store, needed_contents(store))


def needed_contents(store: Store) -> set[str]:
    """Every content that any checkpoint of any agent holds."""
    return contents_of(store, checkpoints.manifests(store))


def contents_of(store: Store, manifests: set[str]) -> set[str]:
    needed, walked = set(manifests), set[str]()
    for snapshot in (Snapshot.load(store, manifest) for manifest in manifests):
        for folder, (_, listing) in snapshot.folders.items():
            if listing not in walked:
                walked.add(listing)
                needed.update(entry.content for entry in snapshot.listing(folder).values() if entry.kind == "file")
    return needed | walked
