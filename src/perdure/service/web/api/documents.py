"""State documents and the identity."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.errors import NotFound
from perdure.records import Document
from perdure.service.queries import Page
from perdure.service.web.api.routing import Body, Paged, Routes, acting

routes = Routes("documents")
Reading = Annotated[Context, acting("recall")]
Writing = Annotated[Context, acting("remember")]


class Value(Body):
    value: Any
    if_version: Annotated[int | None, Field(ge=0, description="Write only over this version. 0 is none.")] = None


class Identity(Body):
    text: str
    propose: Annotated[bool, Field(description="Wait for approval, as an agent's always does.")] = False


@dataclass(frozen=True)
class Deleted:
    name: str


@routes.get("/state")
def list_state(ctx: Reading, window: Paged) -> Page[str]:
    """The names of the state documents, in order."""
    return window.within(Agent(ctx).state.names())


@routes.get("/state/{name:path}")
def get_state(ctx: Reading, name: str) -> Document:
    """A value with its version: the scope's own, or else the unscoped one."""
    if (document := Agent(ctx).state.document(name)) is None:
        raise NotFound(f"there is no state document named {name:.80}")
    return document


@routes.put("/state/{name:path}")
def set_state(ctx: Writing, name: str, body: Value) -> Document:
    """Write the next version. The answer is 409 if `if_version` is not the current one."""
    return Agent(ctx).state.set(name, body.value, if_version=body.if_version)


@routes.delete("/state/{name:path}")
def delete_state(ctx: Writing, name: str) -> Deleted:
    """Delete the scope's own document. Its earlier versions stay."""
    Agent(ctx).state.delete(name)
    return Deleted(name)


@routes.get("/state-history/{name:path}")
def list_state_versions(ctx: Reading, name: str, window: Paged) -> Page[Document]:
    """The versions that are kept, newest first."""
    return window.within(Agent(ctx).state.history(name)[::-1])


@routes.get("/identity")
def get_identity(ctx: Reading, version: Annotated[int | None, Query(ge=1)] = None) -> Document:
    """The Markdown document that says who the agent is."""
    if (document := Agent(ctx).identity(version=version)) is None:
        raise NotFound("the agent has no identity yet")
    return document


@routes.put("/identity")
def set_identity(ctx: Writing, body: Identity) -> Document:
    """Write the identity's next version. An agent's is `pending` until the operator approves it."""
    return Agent(ctx).set_identity(body.text, propose=body.propose)
