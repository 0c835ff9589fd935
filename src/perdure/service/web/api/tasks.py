"""The daemon's tasks. Without a daemon the list is empty, and the rest is 404."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query
from pydantic import Field

from perdure.service.queries import Page
from perdure.service.supervision import TaskStatus
from perdure.service.web.api.routing import Body, OperatorSite, Paged, Routes

routes = Routes("tasks", "/tasks")


class Stop(Body):
    force: Annotated[bool, Field(description="Kill the worker at once.")] = False


@dataclass(frozen=True)
class Log:
    lines: list[str]


@routes.get("")
def list_tasks(site: OperatorSite, window: Paged) -> Page[TaskStatus]:
    """Each task, with its schedule and its worker."""
    return window.within(site.tasks())


@routes.post("/{name:path}/start")
def start_task(site: OperatorSite, name: str) -> TaskStatus:
    """Run a task now, and follow its schedule again if it was stopped."""
    return site.daemon().start(name)


@routes.post("/{name:path}/stop")
def stop_task(site: OperatorSite, name: str, body: Stop | None = None) -> TaskStatus:
    """Begin to stop its worker, and start no other until it is started."""
    return site.daemon().stop(name, force=bool(body and body.force))


@routes.get("/{name:path}/logs")
def task_logs(site: OperatorSite, name: str, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Log:
    """The end of its log, oldest line first."""
    return Log(site.daemon().logs(name, lines=limit))
