"""An agent's scopes as wholes: listing, sharing, pruning and erasing them."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from perdure.agent import Agent
from perdure.errors import Forbidden
from perdure.records import Receipt
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.routing import AnyCaller, Body, Duration, Operator, Paged, Routes, TheCaller

routes = Routes("scopes")


class Pruning(Body):
    older_than: Duration
    all_scopes: Annotated[bool, Field(description="Also within each of its scopes.")] = False


@dataclass(frozen=True)
class Grant:
    reader: str
    scope: str | None
    granted: bool


@routes.get("/scopes")
def list_scopes(ctx: AnyCaller, caller: TheCaller, window: Paged) -> Page[str]:
    """The names of its scopes, in order. For the operator, or a token for all scopes."""
    if not caller.chooses_scope:
        raise Forbidden("this token does not reach the agent's other scopes")
    return window.within(queries.scopes(ctx.store, ctx.agent, window.after + window.fetch))


@routes.delete("/scopes/{name:path}")
def forget_scope(ctx: Operator, name: str) -> Receipt:
    """Erase all of a scope from every file of the store. Its tokens end with it."""
    return Agent(ctx).forget(scope=name)


@routes.put("/grants/{reader:path}")
def grant(ctx: Operator, reader: str) -> Grant:
    """Let the agent named `reader` read this agent's memories in the scope."""
    Agent(ctx).grant(reader)
    return Grant(reader, ctx.scope, granted=True)


@routes.delete("/grants/{reader:path}")
def revoke_grant(ctx: Operator, reader: str) -> Grant:
    """Take a grant back."""
    Agent(ctx).revoke(reader)
    return Grant(reader, ctx.scope, granted=False)


@routes.post("/prune")
def prune(ctx: Operator, body: Pruning) -> dict[str, int]:
    """Delete old events and journal payloads, and count them."""
    return Agent(ctx).prune(body.older_than, all_scopes=body.all_scopes)


@routes.post("/reindex")
def reindex(ctx: Operator) -> dict[str, int]:
    """Give every memory a vector from the server's embedder."""
    return Agent(ctx).reindex()
