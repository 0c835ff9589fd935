"""The pages about one agent, in one scope."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from starlette.requests import Request
from starlette.responses import Response

from perdure.authority.context import Context
from perdure.briefing import wake as briefing
from perdure.checkpoints import manage as checkpoints
from perdure.documents import transcripts, versions
from perdure.goals import rules as goal_rules
from perdure.memory import recall
from perdure.service.web import cursors, file_diff, standing
from perdure.service.web.api.agents import MOST_TOKENS
from perdure.service.web.api.routing import TheCaller, TheSite
from perdure.service.web.console.entries import owned
from perdure.service.web.console.render import render
from perdure.service.web.cursors import Page, Paged, Window
from perdure.store import pagination
from perdure.store.tables import actions, incarnations, memories, messages
from perdure.store.tables import checkpoints as stored
from perdure.system.text import choice

pages = APIRouter(prefix="/agents/{agent}")
_SCOPES = 200
_FEW = 5
_STANDINGS = ("verified", "stated", "unverified", "doubt", "pending", "refuted", "superseded")


class Visit:
    """A request for one of an agent's pages."""

    def __init__(self, request: Request, site: TheSite, caller: TheCaller, agent: str, scope: str = "") -> None:
        self._request, self._caller, self.site = request, caller, site
        self.ctx = site.context(caller, agent, scope or None)

    @property
    def searching(self) -> Context:
        """A search may record its embedder, so it needs the connection that writes."""
        return self.site.context(self._caller, self.ctx.agent.name, self.ctx.scope, writes=True)

    def entries(self, page: Page[Any]) -> Page[Any]:
        return Page(owned(self.site, page.items), page.next)

    def render(self, template: str, tab: str, **given: Any) -> Response:
        ctx, tasks = self.ctx, [task for task in self.site.tasks() if task.agent == self.ctx.agent.name]
        frame = {"standing": standing.of(ctx, tasks), "scopes": pagination.scopes(ctx.store, ctx.agent, _SCOPES)}
        return render(self._request, template, ctx=ctx, tab=tab, tasks=tasks, **frame, **given)


Visiting = Annotated[Visit, Depends()]


@pages.get("")
def overview(visit: Visiting, window: Paged) -> Response:
    ctx, lives = visit.ctx, Window(2 * _FEW, window.cursor)
    rows = pagination.in_space(ctx.store, incarnations.TABLE, ctx.space, lives.before, lives.fetch)
    return visit.render(
        "agent",
        "",
        lives=lives.of(rows, transcripts.public),
        identity=versions.identity(ctx, None),
        handover=versions.current(ctx, ctx.space, versions.HANDOVER, versions.HANDOVER),
        goals=owned(visit.site, pagination.of_goals(ctx.store, ctx.spaces, goal_rules.OPEN, pagination.END, _FEW)),
        latest=owned(visit.site, actions.newest(ctx.store, ctx.spaces, None, limit=_FEW)),
        mail=pagination.in_space(ctx.store, messages.TABLE, ctx.space, pagination.END, _FEW),
    )


@pages.get("/timeline")
def timeline(visit: Visiting, window: Paged, status: str = "") -> Response:
    statuses = [choice(status, "status", actions.STATUSES)] if status else actions.STATUSES
    rows = pagination.of_actions(visit.ctx.store, visit.ctx.spaces, statuses, window.before_change, window.fetch)
    page = visit.entries(window.of(rows, lambda row: row, cursors.by_change))
    return visit.render("timeline", "timeline", page=page, status=status, statuses=actions.STATUSES)


@pages.get("/memory")
def memory(visit: Visiting, window: Paged, q: str = "", kind: str = "", status: str = "") -> Response:
    """Events are on the timeline, so they are listed here only when asked for, or found by a search."""
    ctx, wanted = visit.ctx, choice(status, "status", _STANDINGS) if status else None
    kinds = [choice(kind, "kind", memories.KINDS)] if kind else None
    if q.strip():
        statuses = [wanted] if wanted and wanted != "doubt" else None
        limit = cursors.RANKED if wanted == "doubt" else min(window.after + window.fetch, cursors.RANKED)
        found = recall.find(
            visit.searching, q, memories.Filter(spaces=ctx.readable(), kinds=kinds, statuses=statuses), limit
        )
        page = window.within([row for row in found if wanted != "doubt" or row.doubt or row.conflict])
    else:
        listed = kinds or (memories.KINDS if wanted in ("doubt", "pending") else memories.KINDS_BUT_EVENTS)
        rows = pagination.of_memories(ctx.store, ctx.readable(), listed, wanted, window.before, window.fetch)
        page = window.of(rows, lambda row: row)
    choices = {"kinds": memories.KINDS, "statuses": _STANDINGS}
    return visit.render("memory", "memory", page=visit.entries(page), q=q, kind=kind, status=status, **choices)


@pages.get("/goals")
def every_goal(visit: Visiting, window: Paged) -> Response:
    """Open goals come first, however old they are."""
    store, spaces = visit.ctx.store, visit.ctx.spaces
    ended = pagination.of_goals(store, spaces, ("done", "abandoned"), window.before, window.fetch)
    current = (
        [] if window.cursor else pagination.of_goals(store, spaces, goal_rules.OPEN, pagination.END, cursors.LARGEST)
    )
    page = visit.entries(window.of(ended, lambda row: row))
    return visit.render("goals", "goals", current=owned(visit.site, current), page=page)


@pages.get("/checkpoints")
def every_checkpoint(visit: Visiting, window: Paged) -> Response:
    rows = pagination.in_space(visit.ctx.store, stored.TABLE, visit.ctx.space, window.before, window.fetch)
    return visit.render("checkpoints", "checkpoints", page=window.of(rows, lambda row: row))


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
