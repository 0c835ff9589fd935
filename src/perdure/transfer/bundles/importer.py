"""Taking a bundle in: one transaction that adds what is missing, overwrites nothing, and runs none of its checks."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

from perdure.authority.context import Context, create_agent, valid_name
from perdure.checkpoints import manage as checkpoints
from perdure.errors import BadInput, LineageConflict
from perdure.records import Imported
from perdure.saved_agents import manage as saved_agents
from perdure.store import erasure
from perdure.store.base import Store
from perdure.store.tables import agents, journal
from perdure.transfer.bundles import container
from perdure.transfer.bundles.merge import Merge


class _DryRun(Exception):
    pass


def into(ctx: Context, path: str | os.PathLike[str], *, dry_run: bool) -> tuple[Context, Imported]:
    """Also returns the context to go on with: an agent that has done nothing yet becomes the bundle's."""
    saved_agents.require_whole(ctx, "import")
    agent, report = import_bundle(ctx.store, ctx.agent.name, ctx.workspace, path, dry_run=dry_run)
    return ctx if dry_run else Context(ctx.store, agent, ctx.workspace, ctx.role, None, ctx.meaning), report


def import_bundle(
    store: Store, name: str, workspace: Path, path: str | os.PathLike[str], *, dry_run: bool
) -> tuple[agents.AgentRow, Imported]:
    path = container.valid_path(path)
    header = container.verified_header(path)
    if "handoff" in header:
        raise BadInput(f"{path} is a handoff's envelope; take it in with `perdure handoff receive`")
    try:
        with (
            checkpoints.turn(store),
            ExitStack() as leases,
            store.transaction(crash_point="import.writing", whole=True),
        ):
            agent = agent_for(store, name, header["agent"])
            merge = Merge(Context(store, agent, workspace, "operator"), header, leases)
            merge.read(path)
            report = merge.report(dry_run)
            if dry_run:
                raise _DryRun
            if report.added or report.erased:
                merge.ctx.journal("bundle.imported", None, **report.added)
    except _DryRun:
        return agent, report
    if report.erased:
        store.purge()
    return agent, report


def agent_for(store: Store, name: str, agent_id: str) -> agents.AgentRow:
    """Keys and tombstones are derived from the agent's id, so a bundle can only join an agent with its own."""
    if known := next((agent for agent in agents.every(store) if agent.id == agent_id), None):
        if known.name != name:
            raise LineageConflict(f"the bundle's agent is already in this store, as {known.name}; import it there")
        return known
    if agents.was_deleted(store, agent_id):
        raise LineageConflict("the bundle's agent was deleted from this store, and a deletion wins over an import")
    if namesake := agents.find(store, name):
        if journal.head(store, namesake)[0] > 1:
            raise LineageConflict(
                f"{name} is not the agent in the bundle, and has a history of its own. "
                "Import it under a new name (--agent)"
            )
        erasure.delete_agent(store, namesake)
    return create_agent(store, valid_name(name, "the agent's name"), valid_name(agent_id, "the agent's id"))
