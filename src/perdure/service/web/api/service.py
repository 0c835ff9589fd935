"""The server itself, and the daemon's tasks. Without a daemon their list is empty, and their other routes are 404."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from perdure import __version__
from perdure.service.queries import Page
from perdure.service.supervision import TaskStatus
from perdure.service.web import metrics, tokens
from perdure.service.web.api.routing import Body, OperatorState, Paged, Routes, TheCaller, TheState

routes = Routes("service", "")
task_routes = Routes("tasks", "/tasks")


@dataclass(frozen=True, kw_only=True)
class Health:
    status: str
    version: str
    daemon: bool
    disk_nearly_full: bool


@routes.get("/health")
def health(state: TheState) -> Health:
    """200 while the store can be read, and 503 when it cannot."""
    full = state.reader.is_nearly_full()
    return Health(status="ok", version=__version__, daemon=state.supervisor is not None, disk_nearly_full=full)


@routes.get("/token")
def this_token(caller: TheCaller) -> tokens.Token:
    """Whose this request's token is."""
    return caller.public()


@routes.get("/metrics", response_class=PlainTextResponse)
def prometheus_metrics(state: OperatorState) -> Response:
    """Prometheus metrics. For the operator; a token that only reads will do."""
    return Response(state.metrics.text(), media_type=metrics.CONTENT_TYPE)


@routes.get("/openapi.json")
def openapi(request: Request) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = request.app.openapi()
    return document


class Start(Body):
    fresh: Annotated[bool, Field(description="Leave its unfinished run, and start a new one.")] = False


class Stop(Body):
    force: Annotated[bool, Field(description="Kill the worker at once.")] = False


@dataclass(frozen=True)
class Log:
    lines: list[str]


@task_routes.get("")
def list_tasks(state: OperatorState, window: Paged) -> Page[TaskStatus]:
    """Each task, with its schedule and its worker."""
    return window.within(state.tasks())


@task_routes.post("/{name:path}/start")
def start_task(state: OperatorState, name: str, body: Start | None = None) -> TaskStatus:
    """Run a task now, and follow its schedule again if it was stopped."""
    return state.daemon().start(name, fresh=bool(body and body.fresh))


@task_routes.post("/{name:path}/stop")
def stop_task(state: OperatorState, name: str, body: Stop | None = None) -> TaskStatus:
    """Begin to stop its worker, and start no other until it is started."""
    return state.daemon().stop(name, force=bool(body and body.force))


@task_routes.get("/{name:path}/logs")
def task_logs(state: OperatorState, name: str, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Log:
    """The end of its log, oldest line first."""
    return Log(state.daemon().logs(name, lines=limit))
