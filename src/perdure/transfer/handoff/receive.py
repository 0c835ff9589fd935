"""Taking in an envelope, sent or returned: whether it may come in, and the one transaction in which it does."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.errors import BadInput, EnvelopeRefused
from perdure.records import Arrival, copied
from perdure.saved_agents import manage as saved_agents
from perdure.store.base import Store
from perdure.store.tables import agents, handoffs, incarnations, journal
from perdure.store.tables.handoffs import HandoffRow
from perdure.system import ids
from perdure.transfer.bundles import container, importer
from perdure.transfer.bundles.container import Line
from perdure.transfer.handoff import history
from perdure.transfer.handoff.merge import Arriving


def into(ctx: Context, path: str | os.PathLike[str]) -> tuple[Context, Arrival]:
    """Also returns the context to go on with: an agent that has done nothing yet becomes the envelope's."""
    saved_agents.require_whole(ctx, "handoff")
    agent, arrival = receive(ctx.store, ctx.agent.name, ctx.workspace, path)
    return Context(ctx.store, agent, ctx.workspace, ctx.role, None, ctx.meaning), arrival


def receive(
    store: Store, name: str | None, workspace: Path, path: str | os.PathLike[str]
) -> tuple[agents.AgentRow, Arrival]:
    """With no `name`, the agent keeps the one that it has in this store, or else the one that it came with."""
    header = _signed_header(store, path := container.valid_path(path))
    with checkpoints.turn(store), ExitStack() as leases, store.transaction(crash_point="import.writing", whole=True):
        row = _handoff(store, path, header)
        known = next((one.name for one in agents.every(store) if one.id == header["agent"]), None)
        agent = importer.agent_for(store, name or known or header["name"], header["agent"])
        ctx = Context(store, agent, workspace, "operator")
        if "came" in row.terms:
            return agent, _again(ctx, path, row, header)
        left_with = history.fencing(ctx)
        follows = _follows(ctx, path, header, left_with)
        agents.set_fence(store, agent, None)
        merge = Arriving(ctx, header, leases, follows=follows, left_with=left_with)
        merge.read(path, row.secret)
        report = merge.report(dry_run=False)
        row.terms["came"] = {"sha256": header["sha256"], "checkpoint": merge.checkpoint, "life": merge.incarnation}
        handoffs.accept(store, row, ctx.space)
        history.move(ctx, row, "received" if header["status"] == "sent" else "back", at=header["moved_at"])
        handoff, checkpoint, life = history.public(ctx, row), merge.checkpoint, merge.incarnation
        arrival = copied(Arrival, report, handoff=handoff, replayed=False, checkpoint=checkpoint, incarnation=life)
    if report.erased:
        store.purge()
    return agent, arrival


def _signed_header(store: Store, path: Path) -> Line:
    try:
        header = container.verified_header(path)
        if not isinstance(header.get("handoff"), str):
            raise BadInput(f"{path} is a bundle, not a handoff's envelope; `perdure import` takes it in")
        return container.verified_header(path, _handoff(store, path, header).secret)
    except BadInput as error:
        raise EnvelopeRefused(str(error)) from None


def _handoff(store: Store, path: Path, header: Line) -> HandoffRow:
    row = handoffs.TABLE.get(store, header["handoff"]) if header["handoff"].isalnum() else None
    if row is None:
        raise EnvelopeRefused(f"{path} is for another store: {store.address} knows no such handoff")
    if header.get("status") != ("returned" if "to" in row.terms else "sent"):
        raise EnvelopeRefused(f"{path} was written by this store, for the other one")
    if row.space not in (0, agents.space_of(agents.AgentRow(0, header["agent"], ""), None)):
        raise EnvelopeRefused(f"{path} is of another agent than the one that took the handoff {ids.short(row.id)}")
    return row


def _again(ctx: Context, path: Path, row: HandoffRow, header: Line) -> Arrival:
    """A retry gets the same answer. Once the agent has moved again it is a replay, and would bring it back to life."""
    came, taken = row.terms["came"], f"this store has already taken in the handoff {ids.short(row.id)}"
    if row.status not in ("received", "back") or row.moved_at < history.latest_move(ctx):
        raise EnvelopeRefused(f"{path} is a replay: {taken}, and the agent has moved since")
    if came["sha256"] != header["sha256"]:
        raise EnvelopeRefused(f"{taken}, from an envelope that differs from {path}")
    return Arrival(
        handoff=history.public(ctx, row),
        replayed=True,
        checkpoint=came["checkpoint"],
        incarnation=came["life"],
        added={},
        erased=[],
        conflicts=[],
        unapproved=[],
    )


def _follows(ctx: Context, path: Path, header: Line, left_with: HandoffRow | None) -> bool:
    """Whether the envelope carries on from all that the agent did in this store."""
    if header["status"] == "sent" and header["moved_at"] <= history.latest_move(ctx):
        raise EnvelopeRefused(f"{path} is out of date: the agent has come to this store or left it since")
    if left_with is None:
        return journal.head(ctx.store, ctx.agent)[0] == 1
    life = incarnations.current(ctx.store, ctx.space)
    follows = life is None or life.id in header["lineage"]
    if not follows and left_with.status == "sent":
        raise EnvelopeRefused(
            f"{path} is from before the agent left with the handoff {ids.short(left_with.id)}; "
            "receive it once the agent is back"
        )
    return follows
