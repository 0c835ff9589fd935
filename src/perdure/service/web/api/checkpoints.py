"""Checkpoints."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import patches
from perdure.checkpoints.patches import Patch
from perdure.checkpoints.snapshot import Snapshot
from perdure.records import Checkpoint
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.routing import Body, Id, Operator, Paged, Routes, acting

routes = Routes("checkpoints")
Checkpointing = Annotated[Context, acting("checkpoint")]


class Label(Body):
    label: str | None = None


class Choice(Body):
    paths: Annotated[list[str], Field(max_length=1000, description="Only these. With none, all of it.")] = []


def _shown(ctx: Context, one: Checkpoint) -> Checkpoint:
    """The policy may hide a file from an agent, and so its name."""
    return one if ctx.role == "operator" else replace(one, skipped={})


@routes.get("/checkpoints")
def list_checkpoints(ctx: Checkpointing, window: Paged) -> Page[Checkpoint]:
    """Checkpoints, newest first. An agent is not told the names of skipped files."""
    page = queries.list_checkpoints(ctx, window)
    return page.map(lambda row: _shown(ctx, checkpoints.public(row, Snapshot.load(ctx.store, row.manifest))))


@routes.post("/checkpoints")
def take_checkpoint(ctx: Checkpointing, body: Label | None = None) -> Checkpoint:
    """Freeze the task's state and the workspace's files."""
    return _shown(ctx, Agent(ctx).checkpoint(body.label if body else None))


@routes.get("/checkpoints/{id}/diff")
def diff(ctx: Operator, id: Id, window: Paged) -> Page[Patch]:
    """How the workspace differs now from a checkpoint, path by path."""
    page = window.within(Agent(ctx).diff(id))
    return Page(patches.patches(ctx, id, page.items), page.next)


@routes.post("/checkpoints/{id}/restore")
def restore(ctx: Operator, id: Id, body: Choice | None = None) -> Checkpoint:
    """Put the workspace back. Returns the checkpoint that undoes this; its `restored` says what was done."""
    return Agent(ctx).restore(id, body.paths if body else ())
