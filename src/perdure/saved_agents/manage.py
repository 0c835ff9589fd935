"""A store's agents as wholes: listing, archiving and deleting them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from perdure import erasure as forgetting
from perdure.authority.context import Context
from perdure.checkpoints import extraction
from perdure.checkpoints import manage as checkpoints
from perdure.documents import transcripts, versions
from perdure.errors import Forbidden, WrongState
from perdure.records import AgentInfo, Deletion, Memory, Receipt
from perdure.store import location
from perdure.store.copies import back_up
from perdure.store.tables import agents, documents, incarnations, memories
from perdure.store.tables import checkpoints as stored
from perdure.system import clock, settings, values


def info(ctx: Context) -> AgentInfo:
    store = ctx.store
    with store.transaction(write=False):
        saved, identity = stored.last_save(store, ctx.space), versions.identity(ctx, None)
        return AgentInfo(
            name=ctx.agent.name,
            id=ctx.agent.id,
            archived=agents.is_archived(store, ctx.agent),
            fenced=agents.fence_of(store, ctx.agent) is not None,
            identity=identity.version if identity else None,
            memories=memories.count_live(store, ctx.spaces),
            saved=saved.id if saved else None,
            saved_at=clock.moment(saved.created_at) if saved else None,
            incarnations=[*map(transcripts.public, incarnations.TABLE.in_space(store, ctx.space))],
            jobs=[*map(extraction.public, incarnations.JOBS.in_space(store, ctx.space))],
        )


def listed(named: location.Named | None, *, archived: bool) -> list[AgentInfo]:
    if not (place := location.find(named)).exists():
        return []
    store = place.open(read_only=True)
    try:
        every = [info(Context(store, agent, place.workspace(store), "operator")) for agent in agents.every(store)]
    finally:
        store.close()
    return [one for one in every if archived or not one.archived]


def require_whole(ctx: Context, call: str) -> None:
    ctx.require_operator(call)
    if ctx.scope is not None:
        raise Forbidden(f"`{call}` is about the whole agent, and this call is within one scope")


def archive(ctx: Context, *, archived: bool) -> AgentInfo:
    require_whole(ctx, "archive" if archived else "unarchive")
    with ctx.store.transaction():
        agents.set_archived(ctx.store, ctx.agent, archived)
        ctx.journal("agent.archived" if archived else "agent.unarchived", ctx.agent.id)
    return info(ctx)


def forget(ctx: Context, memory: str | Memory | None, scope: str | None) -> Receipt:
    before = _contents(ctx)
    receipt = forgetting.forget(ctx, memory, scope)
    return replace(receipt, cannot_reach=forgetting.purge(ctx.store)) if _drop_contents(ctx, before) else receipt


def forget_documents(ctx: Context, document_ids: Sequence[str]) -> Receipt:
    ctx.require_operator("forget")
    before = _contents(ctx)
    with ExitStack() as leases, ctx.store.transaction():
        for one in document_ids:
            forgetting.erase(ctx, one, leases)
    _drop_contents(ctx, before)
    beyond = forgetting.purge(ctx.store)
    return Receipt(
        memories=[], actions=[], others=[*document_ids], in_doubt=[], still_quoted_in=[], cannot_reach=beyond
    )


def _contents(ctx: Context) -> set[str]:
    return stored.manifests(ctx.store) | documents.contents(ctx.store)


def _drop_contents(ctx: Context, before: set[str]) -> bool:
    """The contents that only an erased checkpoint or document held go with it. True if there were any."""
    drop_ended_private_files(ctx)
    if orphaned := before - _contents(ctx):
        with checkpoints.turn(ctx.store), ctx.store.transaction():
            checkpoints.drop_unused_contents(ctx.store)
    return bool(orphaned)


def drop_ended_private_files(ctx: Context) -> None:
    """Cookies and sensitive values are in files beside the database, each named by its document's id."""
    for path in (ctx.store.folder / settings.PRIVATE_FOLDER).glob("d*"):
        if documents.TABLE.get(ctx.store, path.name) is None:
            path.unlink(missing_ok=True)


def backup(ctx: Context, target: str | os.PathLike[str]) -> Path:
    require_whole(ctx, "backup")
    return back_up(ctx.store, settings.folder_path(target, "the backup"))


def delete(ctx: Context, confirm: str | None) -> Deletion:
    """Without `confirm` it deletes nothing, and returns what to confirm with."""
    require_whole(ctx, "delete")
    store = ctx.store
    token = values.digest([ctx.agent.id, *map(os.path.realpath, (ctx.workspace, store.folder))])[:12]
    if confirm is None:
        return Deletion(agent=ctx.agent.name, deleted=False, confirmation=token)
    if confirm != token:
        raise WrongState("that confirmation is for another agent or workspace; ask again without it")
    with checkpoints.turn(store), store.transaction(whole=True):
        forgetting.delete_agent(ctx)
        checkpoints.drop_unused_contents(ctx.store)
    drop_ended_private_files(ctx)
    store.purge()
    return Deletion(agent=ctx.agent.name, deleted=True, confirmation=None)
