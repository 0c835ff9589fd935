"""What every request passes before any route sees it: its host and origin, its token, its rate and its size."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.errors import BadInput, Error, Forbidden
from perdure.service.web import tokens
from perdure.service.web.responses import BodyTooLarge, RateLimited, Unauthorized
from perdure.service.web.server_state import ServerState
from perdure.system import limits

BODY_BYTES = limits.MIB
AT_ONCE = 8  # for each token, so that one agent's slow checks cannot take every thread
BURST_SECONDS = 4
_BODY_SECONDS = 30
_BUCKETS = 4096
_READING = ("GET", "HEAD")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_api(request: Request) -> bool:
    return bool((request.scope["path"] + "/").startswith("/api/"))


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two stores may be served side by side."""
    return f"perdure-{request.scope['server'][1]}"


def _host_name(host: str) -> str:
    return (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()


def _is_address(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False


class Rates:
    """A token bucket for each caller. Only the event loop's thread uses it."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()
        self._under_way: Counter[str] = Counter()

    def spend(self, who: str) -> None:
        now, full = monotonic(), self._rate * BURST_SECONDS
        left, then = self._buckets.pop(who, (full, now))
        left = min(full, left + (now - then) * self._rate)
        self._buckets[who] = left - (left >= 1), now
        if len(self._buckets) > _BUCKETS:
            self._buckets.popitem(last=False)
        if left < 1:
            raise RateLimited(f"more than {self._rate:,} requests a second; try again in a second")

    @contextmanager
    def turn(self, who: str) -> Iterator[None]:
        self.spend(who)
        if self._under_way[who] >= AT_ONCE:
            raise RateLimited(f"{AT_ONCE} requests of this caller are under way; wait for one to end")
        self._under_way[who] += 1
        try:
            yield
        finally:
            self._under_way -= Counter([who])


class Gate:
    """`refuse` makes the answer for an error: JSON for a program, a page for a person."""

    def __init__(self, inner: ASGIApp, state: ServerState, refuse: Callable[[Request, Error], Response]) -> None:
        self._inner, self._state, self._refuse = inner, state, refuse
        self._rates = Rates(state.rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, began, status = Request(scope, receive), monotonic(), 0

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._admit(request, sending)
        except ClientDisconnect:
            return
        except Exception as error:
            if not isinstance(error, Error):
                logging.getLogger("perdure.web").exception("a request failed")
                error = Error("internal error; the server's standard error says where")
            if not status:
                await self._refuse(request, error)(scope, receive, sending)
        self._state.metrics.note(getattr(scope.get("route"), "path", None), status, monotonic() - began)

    async def _admit(self, request: Request, send: Send) -> None:
        self._check_host(request)
        path = request.scope["path"]
        if path.startswith("/static/"):
            return await self._inner(request.scope, request.receive, send)
        request.state.caller = caller = await self._identify(request)
        who = caller.row.id if caller else f"from {request.client and request.client.host}"
        with self._rates.turn(who):
            if caller is None and path != "/sign-in":
                raise Unauthorized(
                    "send a valid token, as `Authorization: Bearer TOKEN`; `perdure token create` makes one"
                )
            if caller and caller.row.read_only and is_api(request) and request.method not in _READING:
                raise Forbidden("this token can only read")
            body = await _body(request)
            # A token cannot be sent by another site's form, so `curl -d` need not name the type.
            MutableHeaders(scope=request.scope)["Content-Type"] = "application/json"

            async def replay() -> Message:
                nonlocal body
                if body is None:
                    return await request.receive()
                message, body = {"type": "http.request", "body": body}, None
                return message

            await self._inner(request.scope, replay, send)
        if self._state.supervisor and caller and request.method not in _READING:
            self._state.supervisor.nudge()
        return None

    def _check_host(self, request: Request) -> None:
        """A page elsewhere can point its own name at this machine, but cannot make a browser send an address for it."""
        host = request.headers.get("host", "")
        if (name := _host_name(host)) not in self._state.hosts and not _is_address(name):
            raise BadInput(f"this server does not answer to the host {name!r:.80}; PERDURE_ALLOWED_HOSTS can name it")
        origin = request.headers.get("origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise Forbidden("this request came from a page of another site")

    async def _identify(self, request: Request) -> tokens.Caller | None:
        """The API takes only a token. Pages take only the operator's pass, and no page changes anything."""
        if is_api(request):
            scheme, _, secret = request.headers.get("authorization", "").partition(" ")
            its_pass = tokens.pass_of(secret.strip()) if scheme.lower() == "bearer" else None
        else:
            its_pass = request.cookies.get(cookie_name(request))
        caller = await run_in_threadpool(tokens.identify, self._state.reader, its_pass) if its_pass else None
        return caller if caller and (is_api(request) or caller.agent is None) else None


async def _body(request: Request) -> bytes | None:
    too_large = BodyTooLarge(f"the request's body is larger than the limit, {BODY_BYTES:,} bytes")
    declared = request.headers.get("content-length", "0")
    if len(declared) > 12 or int(declared) > BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise BadInput(f"the request's body did not arrive within {_BODY_SECONDS} seconds") from None
    return bytes(body)
