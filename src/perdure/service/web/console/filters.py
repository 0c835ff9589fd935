"""What templates call to put a record into words and links."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import Markup

from perdure.authority.context import Context
from perdure.system import clock, values
from perdure.system.text import one_line

_TONES = {
    "good": "verified done held added",
    "bad": "refuted failed failing broken crashed hung error not_met removed backoff",
    "unsure": "unknown unverified doubt disputed unreadable interrupted modified",
    "asks": "blocked pending suspended waiting",
    "busy": "running active working queued stopping",
    "told": "stated scheduled",
}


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
