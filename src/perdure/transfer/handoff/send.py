"""Leaving a store, outward or back: review, fence, and only then write the envelope.

So a kill leaves either an agent that has not left, or one that has and whose envelope can be written again.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints.snapshot import Snapshot
from perdure.errors import BadInput, Busy, WrongState
from perdure.records import Manifest
from perdure.store.tables import actions, agents, fleet, handoffs, incarnations
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.handoffs import HandoffRow
from perdure.system import clock, ids, values
from perdure.system.text import count
from perdure.transfer.bundles import container, exporter
from perdure.transfer.bundles.container import Line
from perdure.transfer.handoff import files, history
from perdure.transfer.handoff.history import Destination
from perdure.transfer.handoff.manifest import Choice, Selection

Named = str | os.PathLike[str]


def send(ctx: Context, path: Named, to: Named | None, choice: Choice, confirm: str | None) -> Manifest:
    target = _target(ctx, path)
    destination = None if to is None else Destination(ctx, to)
    if (
        (row := history.fencing(ctx))
        and row.status == "sent"
        and (not destination or destination.name == row.terms["to"])
    ):
        return _write(ctx, row, target)
    ctx.require_unfenced()
    if destination is None:
        raise BadInput("a handoff needs `to`: the other store, or the file of an invitation from it")

    def new_row() -> HandoffRow:
        key, secret = destination.invitation()
        return HandoffRow(id=key, space=ctx.space, status="", secret=secret, terms={"to": destination.name}, moved_at=0)

    return _Departure(ctx, "sent", destination.name, choice, destination.check()).go(target, confirm, new_row)


def send_back(ctx: Context, path: Named, choice: Choice, confirm: str | None) -> Manifest:
    target = _target(ctx, path)
    if (row := history.fencing(ctx)) and row.status == "returned":
        return _write(ctx, row, target)
    ctx.require_unfenced()
    received = [one for one in handoffs.history(ctx.store, ctx.space) if one.status == "received"]
    if not received:
        raise WrongState(f"the agent {ctx.agent.name} has no handoff to return; `perdure handoff send` begins one")
    return _Departure(ctx, "returned", _sender_of(received[-1]), choice, []).go(target, confirm, received.pop)


def _target(ctx: Context, path: Named) -> Path:
    container.require_writable(target := exporter.outside_the_store(ctx, path))
    return target


class _Departure:
    def __init__(self, ctx: Context, status: str, to: str, choice: Choice, notices: list[str]) -> None:
        self._ctx, self._status, self._to, self._choice, self._notices = ctx, status, to, choice, notices

    def go(self, target: Path, confirm: str | None, handoff: Callable[[], HandoffRow]) -> Manifest:
        ctx, store, choice = self._ctx, self._ctx.store, self._choice
        for running in [*actions.of_agent(store, ctx.agent.n, ["running"])]:
            recovery.settle_if_orphaned(ctx, running.id)
        caps, started = checkpoints.caps_for(None, None), clock.now()
        with checkpoints.turn(store, ctx.workspace):
            snapshot = files.filtered(ctx, caps, choice.include, choice.exclude)
            with store.transaction(write=False):
                manifest = self._manifest(snapshot, confirm)
            if confirm is None:
                return manifest
            row = handoff()
            with store.transaction(crash_point="checkpoint.writing"):
                self._manifest(snapshot, confirm)  # again, now that nothing can come between it and the fence
                label = f"handoff {ids.short(row.id)}, {self._status}"
                saved = checkpoints.record(ctx, ctx.workspace, label, snapshot, caps, started, seal=True)
                row.terms["left"] = {"checkpoint": saved.id, "spaces": choice.spaces}
                history.move(ctx, row, self._status)
                agents.set_fence(store, ctx.agent, row.id)
        return _write(ctx, row, target)

    def _manifest(self, snapshot: Snapshot, confirm: str | None) -> Manifest:
        ctx = self._ctx
        ctx.require_unfenced()
        for task in fleet.of_agent(ctx.store, ctx.agent):
            raise WrongState(
                f"{ctx.agent.name} has the task {task.value['name']} in a fleet, which holds its run and its "
                "files; take it out first with `perdure fleet withdraw TASK`"
            )
        for row in actions.of_agent(ctx.store, ctx.agent.n, ["running"]):
            how = "settle or resolve it first" if recovery.is_awaited(row) else "hand off when it has ended"
            raise Busy(f"the action {ids.short(row.id)} is running, and its verdict must cross with it; {how}")
        if stored.unfinished_restores(ctx.store, ctx.space):
            raise WrongState("a restore was cut short, so the workspace is half of one state; run it again first")
        chosen = Selection(ctx, self._choice.spaces)
        parts = (ctx.agent.id, self._to, snapshot.manifest(), *chosen.lines)
        token = values.digest([*map(values.digest, parts)])[:16]
        if confirm not in (None, token):
            raise WrongState(
                "that confirmation is for another manifest: a record, a file or a choice has changed since. "
                "Nothing was sent; review it again"
            )
        notices = [*self._notices, *chosen.notices]
        if flagged := sum(why in files.FLAGGED for why in snapshot.skipped.values()):
            notices.append(
                f"The screen keeps {count(flagged, 'file')} here, and it can mistake code for a credential. "
                "`include` any that the agent needs, once you have read it."
            )
        return replace(_listed(ctx, self._to, chosen, snapshot), notices=notices, confirmation=token)


def _listed(ctx: Context, to: str, chosen: Selection, snapshot: Snapshot) -> Manifest:
    return Manifest(
        agent=ctx.agent.name,
        agent_id=ctx.agent.id,
        to=to,
        records=chosen.lines,
        files=sorted(path for folder in snapshot.folders for path in snapshot.listing(folder)),
        bytes=snapshot.bytes,
        left_out=dict(sorted(snapshot.skipped.items(), key=lambda one: (one[1] not in files.FLAGGED, one))),
        left_behind=dict(chosen.left_behind),
        notices=[],
        confirmation=None,
        handoff=None,
    )


def _sender_of(row: HandoffRow) -> str:
    return f"the store that sent the handoff {row.id}"


def _write(ctx: Context, row: HandoffRow, target: Path) -> Manifest:
    """Behind the fence the records can only be erased, so this never holds more than was reviewed."""
    with ctx.store.transaction(write=False):
        saved = checkpoints.find(ctx, row.terms["left"]["checkpoint"])
        ctx = Context(ctx.store, ctx.agent, ctx.exact_path(saved.workspace), ctx.role)
        life = incarnations.current(ctx.store, ctx.space)
        header = {
            "agent": ctx.agent.id,
            "name": ctx.agent.name,
            "workspace": ".",
            "handoff": row.id,
            "status": row.status,
            "moved_at": row.moved_at,
            "incarnation": life and life.id,
            "lineage": [one.id for one in incarnations.TABLE.in_space(ctx.store, ctx.space)],
        }
        checkpoint: Line = {"type": "checkpoint", "space": ctx.space, "caps": saved.state["caps"]}
        checkpoint |= {"manifest": saved.manifest, "files": saved.files, "bytes": saved.bytes}
        chosen = Selection(ctx, row.terms["left"]["spaces"])
        container.write(
            target, header, chain(exporter.contents(ctx, {saved.manifest}), chosen.lines, [checkpoint]), row.secret
        )
        listed = _listed(ctx, row.terms.get("to") or _sender_of(row), chosen, Snapshot.load(ctx.store, saved.manifest))
        return replace(listed, bytes=saved.bytes, handoff=history.public(ctx, row))
