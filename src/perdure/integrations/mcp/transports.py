"""Serving one client on standard input and output, or streamable HTTP to whoever has the token."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence
from typing import Any

import anyio
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from perdure import BadInput
from perdure.system import limits

PATH = "/mcp"
_BODY_BYTES = 4 * limits.MIB
_TOKEN_CHARS = 16
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_SHUTDOWN_SECONDS = 1


def serve_stdio(server: Server[Any]) -> None:
    """Returns when standard input closes. Calls under way are left in their threads."""

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)


def valid_token(token: str) -> str:
    if not re.fullmatch(rf"[!-~]{{{_TOKEN_CHARS},{limits.NAME_CHARS}}}", token):
        raise BadInput(
            f"the token must be {_TOKEN_CHARS} to {limits.NAME_CHARS} ASCII characters with no space; "
            "`openssl rand -hex 32` makes one"
        )
    return token


def valid_host(name: str) -> str:
    """A name or an address, as it stands in a URL."""
    try:
        return f"[{ipaddress.IPv6Address(name.strip('[]'))}]"
    except ValueError:
        if not re.fullmatch(r"[\w.-]{1,253}", name, re.ASCII):
            raise BadInput(f"{name!r:.80} is not a host; give a name or an address, with no scheme or port") from None
        return name


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{valid_host(host)}:{port}{PATH}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def security(hosts: Sequence[str]) -> TransportSecuritySettings:
    """`hosts` are the names, beside loopback's, that `Host` and `Origin` may give."""
    places = [valid_host(name) + port for name in (*_LOOPBACK, *hosts) for port in ("", ":*")]
    return TransportSecuritySettings(
        allowed_hosts=places,
        allowed_origins=[f"{scheme}://{place}" for place in places for scheme in ("http", "https")],
    )


def application(server: Server[Any], token: str, hosts: Sequence[str] = ()) -> ASGIApp:
    # With no sessions, a restart costs clients nothing.
    inner = server.streamable_http_app(
        streamable_http_path=PATH,
        stateless_http=True,
        max_request_body_size=_BODY_BYTES,
        transport_security=security(hosts),
    )
    return with_token(token, inner)


def with_token(token: str, inner: ASGIApp) -> ASGIApp:
    """Not the SDK's authentication, which sends clients to an OAuth server that does not exist here."""
    wanted = hashlib.sha256(token.encode()).digest()  # digests have one length, so timing shows nothing of it
    refusal = PlainTextResponse(
        "Send the server's token: Authorization: Bearer TOKEN", 401, {"WWW-Authenticate": "Bearer"}
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            matches = hmac.compare_digest(hashlib.sha256(given.strip().encode()).digest(), wanted)
            if scheme.lower() != "bearer" or not matches:
                await refusal(scope, receive, send)
                return
        await inner(scope, receive, send)

    return guarded


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Until a signal, which is then raised again."""
    config = uvicorn.Config(
        app, ws="none", lifespan="on", log_config=None, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
    )
    uvicorn.Server(config).run([listener])
