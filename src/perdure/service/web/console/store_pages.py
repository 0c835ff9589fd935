"""The pages about the whole store: what needs the operator, the agents, and the daemon's tasks."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from perdure.errors import NotFound
from perdure.service.web import needs, standing
from perdure.service.web.api.routing import TheCaller, TheSite
from perdure.service.web.console.entries import Entry, owned
from perdure.service.web.console.render import render
from perdure.service.web.cursors import Page, Paged, Window
from perdure.service.web.site import Site
from perdure.store import pagination

pages = APIRouter()
_OF_A_KIND = 5
_LATEST = 8
_LOG_LINES = 300


def _waiting(site: Site, kind: str, whose: pagination.Whose, window: Window) -> Page[Entry]:
    page = window.of(needs.KINDS[kind].queue.page(site.reader, whose, window.before, window.fetch), lambda row: row)
    return Page(owned(site, page.items, needs.KINDS[kind].public), page.next)


@pages.get("/")
def home(request: Request, site: TheSite, caller: TheCaller, agent: str | None = None) -> Response:
    ctx = site.context(caller, agent, None) if agent else None
    whose = ctx.agent if ctx else None
    tasks = [task for task in site.tasks() if ctx is None or task.agent == ctx.agent.name]
    return render(
        request,
        "home",
        only=ctx,
        groups={kind: _waiting(site, kind, whose, Window(_OF_A_KIND)) for kind in needs.KINDS},
        counts=needs.counts(site.reader, whose, standing.MOST_COUNTED),
        failing=[task for task in tasks if task.state in ("broken", "backoff")],
        latest=owned(site, pagination.latest_actions(site.reader, _LATEST)),
        agent_count=pagination.count_agents(site.reader),
    )


@pages.get("/needs/{kind}")
def of_a_kind(
    request: Request, site: TheSite, caller: TheCaller, kind: str, window: Paged, agent: str | None = None
) -> Response:
    if kind not in needs.KINDS:
        raise NotFound(f"there is no kind of decision named {kind:.80}")
    whose = site.context(caller, agent, None).agent if agent else None
    return render(request, "needs", kind=kind, page=_waiting(site, kind, whose, window))


@pages.get("/agents")
def every_agent(request: Request, site: TheSite, caller: TheCaller, window: Paged) -> Response:
    rows, tasks = pagination.of_agents(site.reader, window.after, window.fetch), site.tasks()
    page = window.of(rows, lambda row: (ctx := site.context(caller, row.name, None), standing.of(ctx, tasks)))
    return render(request, "agents", page=page)


@pages.get("/tasks")
def every_task(request: Request, site: TheSite, window: Paged) -> Response:
    return render(request, "tasks", page=window.within(site.tasks()))


@pages.get("/tasks/{name:path}")
def one_task(request: Request, site: TheSite, name: str) -> Response:
    lines = site.daemon().logs(name, lines=_LOG_LINES)
    return render(request, "task", name=name, tasks=[task for task in site.tasks() if task.name == name], lines=lines)
