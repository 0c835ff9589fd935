"""Making, listing and revoking tokens, which only the operator can."""

import os
from typing import Annotated, Literal

from pydantic import Field

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.service.queries import Page
from perdure.service.web import tokens
from perdure.service.web.api.routing import Body, Duration, Id, OperatorState, Paged, Routes, TheCaller
from perdure.service.web.tokens import Token
from perdure.system import settings

routes = Routes("tokens", "/tokens")


class NewToken(Body):
    role: Annotated[Literal["agent", "operator"], Field(description="The operator's reaches everything.")] = "agent"
    agent: Annotated[str | None, Field(description="Its name or its id.")] = None
    scope: str | None = None
    all_scopes: Annotated[bool, Field(description="Each request may choose its scope.")] = False
    workspace: Annotated[str | None, Field(description="A folder on the server's host, from its workspace.")] = None
    read_only: bool = False
    label: str | None = None
    expires_in: Duration | None = None


@routes.get("")
def list_tokens(state: OperatorState, window: Paged) -> Page[Token]:
    """The tokens that work, oldest first, without their secrets."""
    return window.within(tokens.listed(state.reader))


@routes.post("")
def create_token(state: OperatorState, caller: TheCaller, body: NewToken) -> Token:
    """Make a token. Its `secret` is shown only here. It expires no later than the token of this request."""
    if (body.role == "operator") == (body.agent is not None):
        raise BadInput('say whose token it is: either `agent`, or `"role": "operator"`')
    holder = None if body.agent is None else state.context(caller, body.agent, body.scope, writes=True)
    if holder is None and (body.scope is not None or body.workspace is not None):
        raise BadInput("the operator's token reaches everything; `scope` and `workspace` are for an agent's")
    if holder and body.workspace is not None:
        folder = settings.folder_path(state.workspace / body.workspace, "the workspace")
        if not os.path.isdir(folder):
            raise BadInput(f"the workspace {folder} does not exist")
        holder = Context(holder.store, holder.agent, folder, holder.role, holder.scope)
    options = body.model_dump(include={"label", "read_only", "expires_in", "all_scopes"})
    return tokens.create(state.writer, holder, maker=caller, **options)


@routes.delete("/{id}")
def revoke_token(state: OperatorState, id: Id) -> Token:
    """End a token at once. Those that it made go on."""
    return tokens.revoke(state.writer, id)
