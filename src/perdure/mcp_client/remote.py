"""A link to a server at a URL, over the SDK's transport for streamable HTTP."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from perdure.mcp_client.link import Link, Message, Sink, lost
from perdure.system import extras, limits

with extras.needing("mcp"):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared import inbound
    from mcp.shared.message import ClientMessageMetadata, SessionMessage
    from mcp_types import CONNECTION_CLOSED, PARSE_ERROR, jsonrpc_message_adapter

    from perdure.system.async_thread import AsyncThread

_CONNECT_SECONDS = 10
_CREDENTIALS = (401, 403)

logging.getLogger("mcp.client.streamable_http").addHandler(logging.NullHandler())  # each fault comes as an answer too


def headers_for(message: Message, version: str, *, stateless: bool, schema: Any = None) -> dict[str, str]:
    """The stateless protocol repeats parts of a request in headers, for whatever routes it."""
    headers, params = {inbound.MCP_PROTOCOL_VERSION_HEADER: version}, message.get("params") or {}
    if stateless and "method" in message:
        headers[inbound.MCP_METHOD_HEADER] = message["method"]
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(message["method"])), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        if schema and not inbound.find_invalid_x_mcp_header(schema):
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params.get("arguments") or {})
    return headers


class Remote(Link):
    def __init__(self, hear: Sink, url: str, token: str | None) -> None:
        super().__init__(hear)
        self._status = 200  # of the last answer that was an error, which the SDK does not pass on
        self._thread = AsyncThread()
        client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            event_hooks={"response": [self._note_status]},
        )
        self._incoming, self._outgoing = self._thread.enter(
            streamable_http_client(
                url,
                http_client=self._thread.enter(client),
                max_sse_event_size=limits.MESSAGE_BYTES,
                keep_open_on_network_error=True,
            )
        )
        self._thread.start(self._read)

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" and response.is_error:
            self._status = response.status_code

    async def _read(self) -> None:
        try:
            async for one in self._incoming:
                if isinstance(one, SessionMessage):
                    self._take_or_explain(one.message.model_dump(by_alias=True, mode="json", exclude_unset=True))
        finally:
            self._end("the connection was closed")

    def _take_or_explain(self, message: Message) -> None:
        """The SDK makes up errors for what HTTP did, and those are not the server's word that nothing was done."""
        error = message.get("error", {})
        said = error.get("message", "")
        if said == "Session terminated":
            self.ended = "it has ended the session"
            self.give_up(message["id"], lost(self.ended, sent=False))
        elif said == "Server returned an error response":
            why = f"it answered HTTP {self._status}" + "; check the token" * (self._status in _CREDENTIALS)
            self.give_up(message["id"], lost(why, sent=self._status not in _CREDENTIALS))
        elif error.get("code") in (CONNECTION_CLOSED, PARSE_ERROR) and said.startswith(("HTTP ", "SSE ", "Failed to ")):
            self.give_up(message["id"], lost(said[:200], sent="Connect" not in said))
        elif said.startswith(("Unexpected content type", "server answered a request with 202")):
            self.give_up(message["id"], lost(said[:200]))
        else:
            self._take(message)

    def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        try:
            parsed = jsonrpc_message_adapter.validate_python(message)
            self._thread.start(
                self._outgoing.send, SessionMessage(parsed, ClientMessageMetadata(headers={**(headers or {})}))
            )
        except (ValueError, RuntimeError) as error:
            if "method" in message and "id" in message:
                self.give_up(message["id"], lost(f"the request could not be sent: {type(error).__name__}", sent=False))

    def close(self, why: str = "the connection was closed", *, gently: bool = False) -> None:
        self._end(why)
        with suppress(Exception):
            self._thread.close()
