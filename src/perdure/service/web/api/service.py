"""The server itself."""

from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from perdure import __version__
from perdure.service.web import metrics, tokens
from perdure.service.web.api.routing import OperatorSite, Routes, TheCaller, TheSite

routes = Routes("service", "")


@dataclass(frozen=True, kw_only=True)
class Health:
    status: str
    version: str
    daemon: bool
    disk_nearly_full: bool


@routes.get("/health")
def health(site: TheSite) -> Health:
    """200 while the store can be read, and 503 when it cannot."""
    full = site.reader.is_nearly_full()
    return Health(status="ok", version=__version__, daemon=site.supervisor is not None, disk_nearly_full=full)


@routes.get("/token")
def this_token(caller: TheCaller) -> tokens.Token:
    """Whose this request's token is."""
    return caller.public()


@routes.get("/metrics", response_class=PlainTextResponse)
def prometheus_metrics(site: OperatorSite) -> Response:
    """Prometheus metrics. For the operator; a token that only reads will do."""
    return Response(site.metrics.text(), media_type=metrics.CONTENT_TYPE)


@routes.get("/openapi.json")
def openapi(request: Request) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = request.app.openapi()
    return document
