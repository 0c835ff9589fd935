"""The API and the console as one application behind the gate, and the socket and thread that it is served from."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from perdure import __version__
from perdure.errors import BadInput, Error, NotFound
from perdure.service.supervision import Supervision
from perdure.service.web import api, console, gate, responses
from perdure.service.web.server_state import ServerState
from perdure.store.location import Location
from perdure.system import locks, values
from perdure.system.listening import listen

_START_SECONDS = 60
_STOP_SECONDS = 5
_CONNECTIONS = 512


def _refuse(request: Request, error: Error) -> Response:
    is_page = not gate.is_api(request) and request.method == "GET"
    return console.refusal(error) if is_page else responses.failure(error)


def _malformed(error: RequestValidationError) -> BadInput:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return BadInput(f"the body is not JSON: {first['ctx']['error']}, at character {first['loc'][-1]}")
    where, *name = first["loc"]
    if not name:
        return BadInput("the body must be a JSON object")
    field = str(name[0])
    if len(name) > 2 and isinstance(name[1], int):  # a field of one of a list's items
        field += f"[{name[1]}].{name[2]}"
    if first["type"] == "extra_forbidden":
        return BadInput(f"the body has no field `{field:.80}`")
    return BadInput(f"`{field}` in the {where}: {first['msg'][:1].lower()}{first['msg'][1:]}")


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


def build(state: ServerState) -> ASGIApp:
    app = FastAPI(
        title="perdure",
        version=__version__,
        description=api.__doc__ or "",
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.server = state
    for kind in (Error, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer)
    api.add_to(app)
    console.add_to(app)
    return gate.Gate(app, state, _refuse)


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def serve(place: Location, host: str, port: int, supervisor: Supervision | None) -> Iterator[tuple[str, str]]:
    """Yields its URL and the sign-in link."""
    host, port = host.strip("[]"), values.whole(port, "port", 0, 65_535)
    with listen(host, port) as listener, closing(ServerState(place, host, supervisor)) as state:
        # Accepted sockets inherit this. Without it, a body waits 40 ms for the acknowledgement of its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            build(state),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            limit_concurrency=_CONNECTIONS,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        running, address = uvicorn.Server(config), _address(listener)
        thread = threading.Thread(target=running.run, args=([listener],), name="perdure-web", daemon=True)
        thread.start()
        try:
            for _ in locks.polls(_START_SECONDS):
                if running.started or not thread.is_alive():
                    break
            if not running.started:
                raise Error(f"the server on {address} did not start")
            # In the fragment, the code reaches no log, and a preview of the link does not use it up.
            yield address, f"{address}/sign-in#{state.invitation.code}"
        finally:
            running.should_exit = True
            thread.join(2 * _STOP_SECONDS)
