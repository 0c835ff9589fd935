"""Every route needs a bearer token, and a request has only its token's authority.

An agent's token reaches that agent alone, and the checks that it sends pass the store's policy and sandbox.
"""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import TypeAdapter

from perdure.service.web.api import (
    actions,
    agents,
    checkpoints,
    decisions,
    documents,
    goals,
    memories,
    scopes,
    service,
    tokens,
)
from perdure.service.web.responses import Failure

_RESOURCES = (service, tokens, decisions, agents, actions, memories, scopes, documents, goals, checkpoints)
_ROUTERS = [*(one.routes.router for one in _RESOURCES), service.task_routes.router]


def methods_at(path: str) -> list[str]:
    """Starlette names those of the first route that has the path, and no others."""
    routes = (route for router in _ROUTERS for route in router.routes if isinstance(route, APIRoute))
    matching = [route for route in routes if route.path_regex.match(path)]
    # As in OpenAPI, `actions/settle` is not also an `actions/{id}`.
    fewest = min((len(route.param_convertors) for route in matching), default=0)
    return sorted({one for route in matching if len(route.param_convertors) == fewest for one in route.methods or ()})


def add_to(app: FastAPI) -> None:
    for router in _ROUTERS:
        app.include_router(router)
    generated = app.openapi

    def described() -> dict[str, Any]:
        """With what the gate adds, and without FastAPI's own shape of errors, which is never sent."""
        document = generated()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        failure = TypeAdapter(Failure).json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= failure.pop("$defs") | {"Failure": failure}
        for name in ("HTTPValidationError", "ValidationError"):
            document["components"]["schemas"].pop(name, None)
        for operation in (one for path in document["paths"].values() for one in path.values()):
            operation["responses"].pop("422", None)
        return document

    app.openapi = described  # type: ignore[method-assign]
