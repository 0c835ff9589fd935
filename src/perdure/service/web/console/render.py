"""From a template's name to a page, and the filters that put records into words and links."""

from __future__ import annotations

import json
import re
import shlex
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from perdure import __version__
from perdure.actions import views
from perdure.authority.context import Context
from perdure.checks import runner
from perdure.errors import Error
from perdure.goals import rules as goal_rules
from perdure.loop.signals import OF_THE_BUDGET
from perdure.memory import display
from perdure.review import account, callers, pending
from perdure.service import queries
from perdure.service.web import responses
from perdure.system import clock, ids, values
from perdure.system.text import count, one_line

_TONES = {
    "good": "verified done held added",
    "bad": "refuted failed failing broken crashed hung error not_met removed backoff taken_back",
    "unsure": "unknown unverified doubt disputed unreadable interrupted modified claimed set_aside limited",
    "asks": "blocked pending suspended waiting",
    "busy": "running active working queued stopping",
    "told": "stated scheduled",
}
# Each link's path, title and icon.
SECTIONS = [("/", "Needs you", "inbox"), ("/agents", "Agents", "agents"), ("/tasks", "Tasks", "clock")]
TABS = {
    "": "Overview",
    "timeline": "Timeline",
    "memory": "Memory",
    "goals": "Goals",
    "runs": "Runs",
    "checkpoints": "Checkpoints",
    "briefing": "Briefing",
}
_HEADINGS = {400: "That request cannot be used", 404: "Not found", 503: "The store cannot be used"}


def tone(status: str) -> str:
    return next((name for name, statuses in _TONES.items() if status in statuses.split()), "quiet")


def as_shown(value: object) -> object:
    """Every value passes here before it is escaped. Control characters are spelled out, since one that reverses the
    direction of text could make a command read as another."""
    if value is None:
        return ""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "".join(part if part in ("\n", "\t") else one_line(part) for part in re.split(r"([\n\t])", value))


def link(ctx: Context, *parts: str, **query: object) -> str:
    """The path of one of an agent's pages. With `/api` before it, that of a route."""
    agent = ctx.agent.name if re.fullmatch(r"\w[\w.-]{0,60}", ctx.agent.name) else ctx.agent.id
    asked = urlencode({name: value for name, value in {"scope": ctx.scope, **query}.items() if value})
    return "/".join(["/agents", *(quote(part, safe="") for part in (agent, *parts))]) + (f"?{asked}" if asked else "")


def api(ctx: Context, *parts: str) -> str:
    return "/api" + link(ctx, *parts)


def total(needs: dict[str, int], failing_tasks: int) -> int:
    """How many things need the operator. Every page that tells counts them here."""
    return sum(needs.values()) + failing_tasks


def to_resume(ctx: Context, run: queries.RunRow) -> str | None:
    """The command, from the project's folder."""
    scope = ["--scope", ctx.scope] if ctx.scope else []
    return (
        shlex.join(["perdure", "run", run.task, "--agent", ctx.agent.name, *scope]) if callers.can_be_run(run) else None
    )


def segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def when(at: datetime | float) -> Markup:
    moment = at if isinstance(at, datetime) else clock.moment(at)
    ahead = moment.timestamp() - clock.now()
    words = f"in {clock.span(ahead)}" if ahead >= 1 else clock.age(moment.timestamp())
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        moment.isoformat(), clock.stamp(moment.timestamp()), words
    )


def size(count: float) -> str:
    for unit in ("bytes", "KB", "MB"):
        if count < 1024:
            return f"{count:,.0f} {unit}"
        count /= 1024
    return f"{count:,.1f} GB"


def pretty(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def spelled(spec: dict[str, Any]) -> list[tuple[str, str]]:
    """A check's every option, whole: an approval is for exactly these."""
    return [(name, values.as_text(value) or '""') for name, value in spec.items() if name != "confined"]


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=as_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "tone": tone,
        "when": when,
        "size": size,
        "pretty": pretty,
        "spelled": spelled,
        "segment": segment,
        "plain": one_line,  # for text that reaches the page through the script, and so not through `as_shown`
        "quoted": shlex.quote,
        "short": ids.short,
        "span": clock.span,
        "took": account.took,
        "dollars": account.dollars,
        "round_of": views.round_of,
        "text": values.as_text,
        "counted": count,
        "evidence": runner.public,
        "progress": goal_rules.progress,
        "share": goal_rules.share_done,
    }
    named: dict[str, Any] = {"link": link, "api": api, "version": __version__}
    templates.globals |= named | {
        "describe": display.describe,
        "total_of": total,
        "to_resume": to_resume,
        "SECTIONS": SECTIONS,
        "TABS": TABS,
        "KINDS": pending.KINDS,
        "OF_THE_BUDGET": OF_THE_BUDGET,
        "MOST": queries.MOST_COUNTED,
    }
    for name, macros in (("ui", "parts.html"), ("records", "records.html")):
        templates.globals[name] = templates.get_template(macros).module
    return templates


def _page(template: str, status: int, given: dict[str, Any]) -> Response:
    return HTMLResponse(_templates().get_template(template + ".html").render(given), status)


def render(request: Request, template: str, **given: Any) -> Response:
    state = request.app.state.server

    def here(**changed: object) -> str:
        """This page with other parameters, from its first page unless they have a `cursor`."""
        query = {**request.query_params, "cursor": None, **changed}
        return "?" + urlencode({name: value for name, value in query.items() if value})

    frame = {
        "path": request.scope["path"],
        "here": here,
        "is_later_page": "cursor" in request.query_params,
        "waiting": total(
            pending.counts(state.reader, None, queries.MOST_COUNTED), sum(task.is_failing for task in state.tasks())
        ),
        "project": state.workspace.name,
        "has_daemon": state.supervisor is not None,
        "read_only": request.state.caller.row.read_only,
    }
    return _page(template, 200, frame | given)


def sign_in_page(status: int) -> Response:
    return _page("sign_in", status, {})


def refusal(error: Error) -> Response:
    """It reads nothing from the store, which may be what failed."""
    if (status := responses.status_of(error)) == 401:
        return sign_in_page(status)
    heading, message = _HEADINGS.get(status, "That did not work"), responses.message_of(error)
    return _page("refusal", status, {"heading": heading, "message": message})
