"""The proxy over streamable HTTP, for any number of clients that have the token. They share one server."""

from __future__ import annotations

import asyncio
import concurrent.futures
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcp.server.transport_security import TransportSecurityMiddleware
from mcp.shared import inbound
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from perdure.integrations.mcp import transports
from perdure.integrations.proxy.relay import NOT_JSON, TOO_LONG, Client, Relay
from perdure.mcp_client.link import Message, encoded, failure
from perdure.mcp_client.session import STATELESS, VERSION, meta_of
from perdure.system import limits

_SESSION = "mcp-session-id"
_DELIVERY_SECONDS = 5.0
_MOST_WAITING = 1_000  # notifications for a client that does not read them


class _Stream(Client):
    """One HTTP response. With no notification before its answer, that is plain JSON."""

    def __init__(self, session: str) -> None:
        self.session = session
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Message | None] = asyncio.Queue()
        self._written: concurrent.futures.Future[bool] = concurrent.futures.Future()

    def send(self, message: Message) -> None:
        if "id" in message or self._queue.qsize() < _MOST_WAITING:
            with suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._queue.put_nowait, message)

    def deliver(self, message: Message) -> bool:
        self.send(message)
        with suppress(TimeoutError):
            return self._written.result(_DELIVERY_SECONDS)
        return False

    async def respond(self, receive: Receive, send: Send, headers: dict[str, str], *, at_once: bool) -> bool:
        """True if it ended with an answer, and False if the client went away first."""

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._queue.put_nowait(None)

        async def begin(kind: str, status: int = 200) -> None:
            every = {"content-type": kind, "cache-control": "no-store"} | headers
            listed = [(name.encode(), value.encode()) for name, value in every.items()]
            await send({"type": "http.response.start", "status": status, "headers": listed})

        watching, is_answered, is_streaming = asyncio.ensure_future(watch()), False, at_once
        try:
            if is_streaming:
                await begin("text/event-stream")
            while not is_answered and (message := await self._queue.get()) is not None:
                is_last, body = "method" not in message, encoded(message)
                if not is_streaming:
                    is_streaming = not is_last
                    await begin("text/event-stream" if is_streaming else "application/json")
                body = b"event: message\ndata: " + body + b"\n" if is_streaming else body
                is_answered = is_last and not watching.done()
                await send({"type": "http.response.body", "body": body, "more_body": not is_last})
                if is_last:
                    break
            return is_answered
        finally:
            watching.cancel()
            self._written.set_result(is_answered)


def application(relay: Relay, token: str, hosts: Sequence[str]) -> ASGIApp:
    guard = TransportSecurityMiddleware(transports.security(hosts))

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for done in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{done}.complete"})
            return
        request = Request(scope, receive)
        refusal = await guard.validate_request(request, request.method == "POST")
        if refusal is None and request.url.path.rstrip("/") != transports.PATH:
            refusal = Response(status_code=404)
        with suppress(ClientDisconnect):
            if response := refusal or await _exchange(relay, request, receive, send):
                await response(scope, receive, send)

    return transports.with_token(token, serve)


async def _exchange(relay: Relay, request: Request, receive: Receive, send: Send) -> Response | None:
    """None if it has sent the response itself. A session's id only keeps its client's request ids apart."""
    stream = _Stream(request.headers.get(_SESSION) or secrets.token_hex(16))
    if request.method == "GET":
        relay.listeners.append(stream)
        try:
            await stream.respond(receive, send, {}, at_once=True)
        finally:
            relay.listeners.remove(stream)
        return None
    if request.method != "POST":
        return Response(status_code=200 if request.method == "DELETE" else 405)
    message = await _message(request)
    if isinstance(message, Response):
        return message
    await asyncio.to_thread(relay.take, message, stream)  # it may have to start the server again
    if "id" not in message or "method" not in message:
        return Response(status_code=202)
    headers = {_SESSION: stream.session} if message["method"] == "initialize" else {}
    if not await stream.respond(receive, send, headers, at_once=False):
        await asyncio.to_thread(relay.cancel, stream, message["id"])
    return None


async def _message(request: Request) -> Message | Response:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.MESSAGE_BYTES:
            return Response(TOO_LONG, 413)
    message: Any = None
    with suppress(ValueError, RecursionError):
        message = json.loads(body)
    if not isinstance(message, dict):
        return JSONResponse(failure(None, NOT_JSON, "The body must be one JSON-RPC message"), 400)
    is_stateless = VERSION in meta_of(message) or request.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER) == STATELESS
    if is_stateless and "id" in message and message.get("method") != "initialize":
        route = inbound.classify_inbound_request(message, headers=request.headers)
        if isinstance(route, inbound.InboundLadderRejection):
            error = {"code": route.code, "message": route.message, "data": route.data}
            return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "error": error}, 400)
    return message
