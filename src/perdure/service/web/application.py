"""The API and the console as one application, behind the gate."""

from __future__ import annotations

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from perdure import __version__
from perdure.errors import BadInput, Error, NotFound
from perdure.service.web import api, console, gate, responses
from perdure.service.web.site import Site


def _refuse(request: Request, error: Error) -> Response:
    is_page = not gate.is_api(request) and request.method == "GET"
    return console.refusal(request, error) if is_page else responses.failure(error)


def _malformed(error: RequestValidationError) -> BadInput:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return BadInput(f"the body is not JSON: {first['ctx']['error']}, at character {first['loc'][-1]}")
    where, *name = first["loc"]
    if not name:
        return BadInput("the body must be a JSON object")
    if first["type"] == "extra_forbidden":
        return BadInput(f"the body has no field `{name[0]!s:.80}`")
    return BadInput(f"`{name[0]}` in the {where}: {first['msg'][:1].lower()}{first['msg'][1:]}")


def _answer(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return _refuse(request, _malformed(error))
    if isinstance(error, Error):
        return _refuse(request, error)
    assert isinstance(error, HTTPException)
    if error.status_code == 405:
        fault = responses.Fault("wrong_method", f"this path does not take {request.method}")
        allowed = ", ".join(api.methods_at(request.scope["path"]))
        return responses.as_json(responses.Failure(fault), 405, {"Allow": allowed} if allowed else error.headers)
    if error.status_code == 404:
        return _refuse(request, NotFound("nothing is at this path"))
    return _refuse(request, BadInput("the body is not JSON in UTF-8, or is nested too deep"))


def build(site: Site) -> ASGIApp:
    app = FastAPI(
        title="perdure",
        version=__version__,
        description=api.__doc__ or "",
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.site = site
    for kind in (Error, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer)
    api.add_to(app)
    console.add_to(app)
    return gate.Gate(app, site, _refuse)
