"""From a template's name to a page."""

from __future__ import annotations

import shlex
from functools import cache
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from perdure import __version__
from perdure.actions import views
from perdure.checks import runner
from perdure.errors import Error
from perdure.goals import rules as goal_rules
from perdure.memory import display
from perdure.review import pending
from perdure.service import queries
from perdure.service.web import responses
from perdure.service.web.console import filters
from perdure.system import clock, ids, values
from perdure.system.text import count

# Each link's path, title and icon.
SECTIONS = [("/", "Needs you", "inbox"), ("/agents", "Agents", "agents"), ("/tasks", "Tasks", "clock")]
TABS = {
    "": "Overview",
    "timeline": "Timeline",
    "memory": "Memory",
    "goals": "Goals",
    "checkpoints": "Checkpoints",
    "briefing": "Briefing",
}
_HEADINGS = {400: "That request cannot be used", 404: "Not found", 503: "The store cannot be used"}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=filters.as_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "tone": filters.tone,
        "when": filters.when,
        "size": filters.size,
        "pretty": filters.pretty,
        "spelled": filters.spelled,
        "segment": filters.segment,
        "quoted": shlex.quote,
        "short": ids.short,
        "span": clock.span,
        "text": values.as_text,
        "counted": count,
        "evidence": runner.public,
        "progress": goal_rules.progress,
        "share": goal_rules.share_done,
    }
    named: dict[str, Any] = {"link": filters.link, "api": filters.api, "meaning": views.meaning, "version": __version__}
    templates.globals |= named | {
        "describe": display.describe,
        "SECTIONS": SECTIONS,
        "TABS": TABS,
        "KINDS": pending.KINDS,
        "MOST": queries.MOST_COUNTED,
    }
    return templates


def _page(template: str, status: int, given: dict[str, Any]) -> Response:
    return HTMLResponse(_templates().get_template(template + ".html").render(given), status)


def render(request: Request, template: str, **given: Any) -> Response:
    site = request.app.state.site

    def here(**changed: object) -> str:
        """This page with other parameters, from its first page unless they have a `cursor`."""
        query = {**request.query_params, "cursor": None, **changed}
        return "?" + urlencode({name: value for name, value in query.items() if value})

    frame = {
        "path": request.scope["path"],
        "here": here,
        "is_later_page": "cursor" in request.query_params,
        "waiting": pending.counts(site.reader, None, queries.MOST_COUNTED),
        "project": site.workspace.name,
        "has_daemon": site.supervisor is not None,
        "read_only": request.state.caller.row.read_only,
    }
    return _page(template, 200, frame | given)


def sign_in_page(status: int) -> Response:
    return _page("sign_in", status, {})


def refusal(request: Request, error: Error) -> Response:
    """It reads nothing from the store, which may be what failed."""
    if (status := responses.status_of(error)) == 401:
        return sign_in_page(status)
    heading, message = _HEADINGS.get(status, "That did not work"), responses.message_of(error)
    return _page("refusal", status, {"heading": heading, "message": message})
