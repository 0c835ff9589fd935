"""How a route is declared, and what it can ask for."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query
from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response

from perdure.authority.context import Context
from perdure.errors import Forbidden
from perdure.goals import protection
from perdure.service import queries
from perdure.service.queries import Window
from perdure.service.web import responses
from perdure.service.web.server_state import ServerState
from perdure.service.web.tokens import Caller

Handler = Callable[..., Any]
_FAILURE = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}}
_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {**_FAILURE, "description": "Refused. `code` says why."},
    "5XX": {**_FAILURE, "description": "The store cannot be used."},
}


class Routes:
    """A handler returns records. Its return annotation documents them, and its docstring the route."""

    def __init__(self, tag: str, prefix: str = "/agents/{agent}") -> None:
        self.router = APIRouter(prefix="/api" + prefix, tags=[tag], responses=_FAILURES)
        self.get, self.post, self.put, self.delete = (
            partial(self._route, method) for method in ("GET", "POST", "PUT", "DELETE")
        )

    def _route(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            @wraps(handler)
            def answer(**given: Any) -> Response:
                result = handler(**given)
                return result if isinstance(result, Response) else responses.as_json(result)

            self.router.add_api_route(path, answer, methods=[method], **options)
            return handler

        return add


class Body(BaseModel):
    """An unknown field is refused, so one that claims a role or an agent is never taken for granted."""

    model_config = ConfigDict(extra="forbid", strict=True)

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


async def _state(request: Request) -> ServerState:
    state: ServerState = request.app.state.server
    return state


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


TheState = Annotated[ServerState, Depends(_state)]
TheCaller = Annotated[Caller, Depends(_caller)]


async def _for_operator(state: TheState, caller: TheCaller) -> ServerState:
    if caller.agent is not None:
        raise Forbidden("this route is for the operator, and this token is an agent's")
    return state


def acting(tool: str | None = None, *, operator: bool = False) -> Any:
    """The context of the agent in the path. `tool` is the name that the policy allows or denies the route by."""

    def context(
        request: Request,
        agent: Annotated[str, Path(description="Its name or its id.")],
        scope: Annotated[
            str | None, Query(min_length=1, description="Work within this scope, if the token reaches it.")
        ] = None,
    ) -> Context:
        state, caller = request.app.state.server, request.state.caller
        # A search may record its embedder, so it too needs the connection that writes.
        ctx: Context = state.context(caller, agent, scope, writes=request.method != "GET" or tool in ("recall", "wake"))
        if operator:
            ctx.require_operator(request.scope["route"].name)
        return ctx if caller.agent is None else protection.restrict(ctx, tool)

    return Depends(context)


async def _window(
    limit: Annotated[int, Query(ge=1, le=queries.LARGEST)] = queries.SIZE,
    cursor: Annotated[
        str | None, Query(description="The `next` of the page before.", json_schema_extra={"pattern": queries.CURSOR})
    ] = None,
) -> Window:
    return Window(limit, cursor)


Paged = Annotated[Window, Depends(_window)]
OperatorState = Annotated[ServerState, Depends(_for_operator)]
AnyCaller = Annotated[Context, acting()]
Operator = Annotated[Context, acting(operator=True)]
Id = Annotated[str, Path(description="An id, or a unique start of one.")]
Check = Annotated[dict[str, Any] | str, Field(description='A check, such as {"file": "VERSION", "equals": 42}.')]
Duration = Annotated[float | str, Field(description="Seconds, or text such as 15m, 24h or 7d.")]
