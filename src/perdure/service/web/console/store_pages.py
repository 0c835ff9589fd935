"""The pages about the whole store: what needs the operator, the agents, and the daemon's tasks."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from perdure.errors import NotFound
from perdure.review import pending
from perdure.service import queries
from perdure.service.queries import AgentRow, Page, Window
from perdure.service.web.api.routing import Paged, TheCaller, TheSite
from perdure.service.web.console.entries import Entry, owned, owned_page
from perdure.service.web.console.render import render
from perdure.service.web.site import Site

pages = APIRouter()
_OF_A_KIND = 5
_LATEST = 8
_LOG_LINES = 300


def _waiting(site: Site, kind: str, agent: AgentRow | None, window: Window) -> Page[Entry]:
    return owned_page(site, queries.list_waiting(site.reader, kind, agent, window))


@pages.get("/")
def home(request: Request, site: TheSite, caller: TheCaller, agent: str | None = None) -> Response:
    ctx = site.context(caller, agent, None) if agent else None
    whose = ctx.agent if ctx else None
    tasks = [task for task in site.tasks() if ctx is None or task.agent == ctx.agent.name]
    return render(
        request,
        "home",
        only=ctx,
        groups={kind: _waiting(site, kind, whose, Window(_OF_A_KIND)) for kind in pending.KINDS},
        counts=pending.counts(site.reader, whose, queries.MOST_COUNTED),
        failing=[task for task in tasks if task.state in ("broken", "backoff")],
        latest=owned(site, queries.latest_actions(site.reader, _LATEST)),
        agent_count=queries.count_agents(site.reader),
    )


@pages.get("/needs/{kind}")
def of_a_kind(
    request: Request, site: TheSite, caller: TheCaller, kind: str, window: Paged, agent: str | None = None
) -> Response:
    if kind not in pending.KINDS:
        raise NotFound(f"there is no kind of decision named {kind:.80}")
    whose = site.context(caller, agent, None).agent if agent else None
    return render(request, "needs", kind=kind, page=_waiting(site, kind, whose, window))


@pages.get("/agents")
def every_agent(request: Request, site: TheSite, caller: TheCaller, window: Paged) -> Response:
    listed, tasks = queries.list_agents(site.reader, window), site.tasks()
    page = listed.map(lambda row: (ctx := site.context(caller, row.name, None), queries.agent_status(ctx, tasks)))
    return render(request, "agents", page=page)


@pages.get("/tasks")
def every_task(request: Request, site: TheSite, window: Paged) -> Response:
    return render(request, "tasks", page=window.within(site.tasks()))


@pages.get("/tasks/{name:path}")
def one_task(request: Request, site: TheSite, name: str) -> Response:
    lines = site.daemon().logs(name, lines=_LOG_LINES)
    return render(request, "task", name=name, tasks=[task for task in site.tasks() if task.name == name], lines=lines)
