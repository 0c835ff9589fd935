"""The pages about one agent, in one scope."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from starlette.requests import Request
from starlette.responses import Response

from perdure.authority.context import Context
from perdure.briefing import wake as briefing
from perdure.checkpoints import manage as checkpoints
from perdure.documents import versions
from perdure.goals import rules as goal_rules
from perdure.service import queries
from perdure.service.queries import Page, Window
from perdure.service.web import file_diff
from perdure.service.web.api.agents import MOST_TOKENS
from perdure.service.web.api.routing import Paged, TheCaller, TheSite
from perdure.service.web.console.entries import owned, owned_page
from perdure.service.web.console.render import render
from perdure.system.text import choice

pages = APIRouter(prefix="/agents/{agent}")
_SCOPES = 200
_FEW = 5
_MEMORY_STATUSES = ("verified", "stated", "unverified", "doubt", "pending", "refuted", "superseded")


class Visit:
    """A request for one of an agent's pages."""

    def __init__(self, request: Request, site: TheSite, caller: TheCaller, agent: str, scope: str = "") -> None:
        self._request, self._caller, self.site = request, caller, site
        self.ctx = site.context(caller, agent, scope or None)

    @property
    def searching(self) -> Context:
        """A search may record its embedder, so it needs the connection that writes."""
        return self.site.context(self._caller, self.ctx.agent.name, self.ctx.scope, writes=True)

    def render(self, template: str, tab: str, **given: Any) -> Response:
        ctx, tasks = self.ctx, [task for task in self.site.tasks() if task.agent == self.ctx.agent.name]
        frame = {"summary": queries.agent_status(ctx, tasks), "scopes": queries.scopes(ctx.store, ctx.agent, _SCOPES)}
        return render(self._request, template, ctx=ctx, tab=tab, tasks=tasks, **frame, **given)


Visiting = Annotated[Visit, Depends()]


@pages.get("")
def overview(visit: Visiting, window: Paged) -> Response:
    ctx, few = visit.ctx, Window(_FEW)
    return visit.render(
        "agent",
        "",
        lives=queries.list_incarnations(ctx, Window(2 * _FEW, window.cursor)),
        identity=versions.identity(ctx, None),
        handover=versions.current(ctx, ctx.space, versions.HANDOVER, versions.HANDOVER),
        goals=owned_page(visit.site, queries.list_goals(ctx, goal_rules.OPEN, few)).items,
        latest=owned_page(visit.site, queries.list_actions(ctx, None, few)).items,
        mail=queries.list_messages(ctx, few).items,
    )


@pages.get("/timeline")
def timeline(visit: Visiting, window: Paged, status: str = "") -> Response:
    wanted = choice(status, "status", queries.ACTION_STATUSES) if status else None
    page = owned_page(visit.site, queries.list_actions(visit.ctx, wanted, window))
    return visit.render("timeline", "timeline", page=page, status=status, statuses=queries.ACTION_STATUSES)


@pages.get("/memory")
def memory(visit: Visiting, window: Paged, q: str = "", kind: str = "", status: str = "") -> Response:
    """Events are on the timeline, so they are listed here only when asked for, or found by a search."""
    ctx, wanted = visit.ctx, choice(status, "status", _MEMORY_STATUSES) if status else None
    kinds = [choice(kind, "kind", queries.MEMORY_KINDS)] if kind else None
    if q.strip():
        page = queries.search_memories(visit.searching, q, kinds, wanted, window)
    else:
        listed = kinds or (queries.MEMORY_KINDS if wanted in ("doubt", "pending") else queries.KINDS_BUT_EVENTS)
        page = queries.list_memories(ctx, listed, wanted, window)
    choices = {"kinds": queries.MEMORY_KINDS, "statuses": _MEMORY_STATUSES}
    return visit.render("memory", "memory", page=owned_page(visit.site, page), q=q, kind=kind, status=status, **choices)


@pages.get("/goals")
def every_goal(visit: Visiting, window: Paged) -> Response:
    """Open goals come first, however old they are."""
    ended = queries.list_goals(visit.ctx, ("done", "abandoned"), window)
    current = [] if window.cursor else queries.list_goals(visit.ctx, goal_rules.OPEN, Window(queries.LARGEST)).items
    return visit.render("goals", "goals", current=owned(visit.site, current), page=owned_page(visit.site, ended))


@pages.get("/checkpoints")
def every_checkpoint(visit: Visiting, window: Paged) -> Response:
    return visit.render("checkpoints", "checkpoints", page=queries.list_checkpoints(visit.ctx, window))


@pages.get("/checkpoints/{id}")
def one_checkpoint(visit: Visiting, id: str, window: Paged) -> Response:
    ctx = visit.ctx
    row, changed = checkpoints.find(ctx, id), checkpoints.diff(ctx, id, ())
    listed = window.within(changed)
    page = Page(file_diff.patches(ctx, row.id, listed.items), listed.next)
    return visit.render("checkpoint", "checkpoints", row=row, page=page, total=len(changed))


@pages.get("/briefing")
def its_briefing(
    visit: Visiting, budget: Annotated[int, Query(ge=1, le=MOST_TOKENS)] = 2000, about: str = ""
) -> Response:
    shown = briefing.preview(visit.searching if about else visit.ctx, budget, about=about.strip(), with_mail=True)
    return visit.render("briefing", "briefing", briefing=shown, budget=budget, about=about)
