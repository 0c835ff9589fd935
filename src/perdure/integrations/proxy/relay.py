"""Passing messages between clients and one server. A client and the server need not speak the same protocol."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from perdure.authority.context import Context
from perdure.errors import BadInput, Error
from perdure.integrations.proxy.writes import Writes
from perdure.mcp_client.link import LOST, Lost, Message, failure
from perdure.mcp_client.session import (
    CAPABILITIES,
    CLIENT,
    GREETING,
    HANDSHAKE,
    NO_SUCH_METHOD,
    SERVER,
    STATELESS,
    VERSION,
    Address,
    Pending,
    Session,
    Silent,
    meta_of,
    request_for,
)
from perdure.system import limits, secrets
from perdure.toolsets.plan import Plan

_HANDSHAKES = ("2024-11-05", "2025-03-26", "2025-06-18", HANDSHAKE)
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_CHANGES = {f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in ("tools", "prompts", "resources")}
_CACHEABLE = ("/list", "resources/read", "server/discover")
NOT_JSON = -32700
TOO_LONG = f"A message may have {limits.MESSAGE_BYTES // limits.MIB} MiB"
_INVALID, _BAD_PARAMETERS, _INTERNAL = -32600, -32602, -32603


class Client:
    """Where the messages for one client, or for one request of it, go."""

    session = ""  # ids are unique only within one

    def send(self, message: Message) -> None:
        raise NotImplementedError

    def deliver(self, message: Message) -> bool:
        """Send it, and say whether the client was still there."""
        raise NotImplementedError


@dataclass
class _Open:
    """A client's request that has no answer yet."""

    client: Client
    request: Message
    pending: Pending | None = None
    progress: Any = None  # the client's own token
    cancelled: threading.Event = field(default_factory=threading.Event)


class Relay:
    def __init__(
        self, ctx: Context, address: Address, *, name: str | None, plan: Plan, in_flight: float, timeout: float
    ) -> None:
        self.session = Session(address, hear=self._heard, timeout=timeout)
        self.writes = Writes(ctx, self.session, name=name, plan=plan, in_flight=in_flight)
        self.listeners: list[Client] = []  # for what the server says unasked
        self.takes_questions = False  # its one client can answer the server's requests
        self._open: dict[tuple[str, str], _Open] = {}
        self._tokens = itertools.count(1)
        self._early: list[Message] | None = None  # what the server said before the client had its greeting
        self._workers: set[threading.Thread] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._workers) or any(
            one.request["method"] != "subscriptions/listen" for one in self._open.copy().values()
        )

    def take(self, message: Any, client: Client) -> None:
        """One message from a client. Raises `Silent` if the server cannot be started."""
        method = message.get("method") if isinstance(message, dict) else None
        if isinstance(message, dict) and method is None and message.keys() & {"result", "error"}:
            self.session.tell(message)
        elif not isinstance(method, str) or not isinstance(message.get("params") or {}, dict):
            client.send(failure(message.get("id") if isinstance(message, dict) else None, _INVALID, "Invalid request"))
        elif "id" in message:
            self._request(_Open(client, message))
        elif method == "notifications/cancelled":
            self.cancel(client, (message.get("params") or {}).get("requestId"))
        elif method.startswith("notifications/") and method != "notifications/initialized":
            self.session.tell(message)  # no other method: a call with no id could still write

    def cancel(self, client: Client, request_id: Any) -> None:
        """A write that has begun is seen through, since a server that is told to stop never says whether it did."""
        if one := self._open.pop((client.session, repr(request_id)), None):
            one.cancelled.set()
            if one.pending:
                self.session.cancel(one.pending)

    def _request(self, one: _Open) -> None:
        request, session = one.request, self.session
        method, params = request["method"], request.get("params") or {}
        self._open[one.client.session, repr(request["id"])] = one
        if method == "ping" and (not session.is_open or session.envelope is not None):
            self._answer(one, {"result": {}})
        elif not session.is_open and not self._greet(one):
            return
        elif method in ("initialize", "server/discover"):
            self._answer(one, {"result": self._hello(request)})
            early, self._early = self._early, None
            for message in early or ():
                self._heard(message)
        elif method == "logging/setLevel" and session.envelope is not None:
            self._answer(one, {"result": {}})
        elif method == "subscriptions/listen" and session.envelope is None:
            self._listen(one)
        elif method != "tools/call":
            if method == "tools/list":  # it may show a change that the server did not announce
                session.forget_tools()
            self._pass_on(one)
        elif not isinstance(params.get("name"), str) or not isinstance(params.get("arguments") or {}, dict):
            self._answer(one, failure(None, _BAD_PARAMETERS, "A call needs a name, and its arguments as an object"))
        elif self.writes.is_known_as_a_read(params["name"]):
            self._pass_on(one)
        else:
            self._apart(lambda: self._call(one))

    def _apart(self, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self._workers.discard(thread)

        self._workers.add(thread := threading.Thread(target=run, daemon=True))
        thread.start()

    def _greet(self, one: _Open) -> bool:
        """The server is greeted as its first client greets, so that it knows what that client can do."""
        request, meta = one.request, meta_of(one.request)
        self._early = [] if request["method"] == "initialize" else None
        try:
            if request["method"] == "initialize":
                self.session.open(request.get("params") or {})
            elif request["method"] != "server/discover":
                greeting = GREETING | {"capabilities": meta.get(CAPABILITIES, {})}
                self.session.open(greeting | {"clientInfo": meta.get(CLIENT, greeting["clientInfo"])}, stateless=True)
            elif (answer := self.session.greet(request)) and not self.session.is_open:
                # The client then tries the handshake, with which the server's own requests can reach it.
                self._answer(
                    one, failure(None, NO_SUCH_METHOD, "Method not found") if isinstance(answer, Lost) else answer
                )
                return False
        except Silent as error:
            self._answer(one, failure(None, LOST, str(error)))
            raise
        self.takes_questions = request["method"] == "initialize"
        self._apart(self._list_tools)
        return True

    def _list_tools(self) -> None:
        with suppress(Error):  # the first call will say what is wrong
            self.writes.toolset()

    def _hello(self, request: Message) -> Message:
        hello, is_stateless = self.session.hello, self.session.envelope is not None
        own: Message = {name: hello[name] for name in ("capabilities", "instructions") if name in hello}
        if request["method"] == "server/discover":
            own |= {"supportedVersions": [STATELESS], "_meta": {SERVER: self.session.server_info}}
            return hello if is_stateless else own
        asked = (request.get("params") or {}).get("protocolVersion")
        if not is_stateless:
            is_older = asked in _HANDSHAKES and asked < hello["protocolVersion"]
            return hello | {"protocolVersion": asked} if is_older else hello
        info = {"name": "server", "version": ""} | self.session.server_info
        return own | {"protocolVersion": asked if asked in _HANDSHAKES else HANDSHAKE, "serverInfo": info}

    def _for_the_server(self, one: _Open) -> Message:
        """Two clients may choose the same token for progress."""
        request, meta = one.request, meta_of(one.request)
        if meta.get("progressToken") is None:
            return request
        one.progress, own = meta["progressToken"], meta | {"progressToken": f"perdure-{next(self._tokens)}"}
        one.request = request | {"params": request["params"] | {"_meta": own}}
        return one.request

    def _pass_on(self, one: _Open) -> None:
        one.pending = self.session.ask(self._for_the_server(one), lambda answer: self._answer(one, answer))

    def _call(self, one: _Open) -> None:
        try:
            toolset = self.writes.toolset(name := one.request["params"]["name"])
            if not toolset.is_write(name):
                self._pass_on(one)
                return
            request = self._for_the_server(one)
            self.writes.make(request, toolset, lambda answer: self._deliver(one, answer), one.cancelled.is_set)
        except Exception as error:
            text = secrets.mask(str(error) if isinstance(error, Error) else f"perdure: internal error: {error!r}")
            self._answer(one, failure(None, LOST if isinstance(error, BadInput) else _INTERNAL, text))

    def _for_the_client(self, one: _Open, answer: Message) -> Message | None:
        """None if the request was cancelled, or has had its answer."""
        request, place = one.request, (one.client.session, repr(one.request["id"]))
        if self._open.get(place) is one:
            self._open.pop(place, None)
        if one.cancelled.is_set():
            return None
        one.cancelled.set()
        if isinstance(answer, Lost):
            answer = failure(None, LOST, str(self.session.silent(answer)))
        if VERSION in meta_of(request) and "result" in answer:
            needed = {"ttlMs": 0, "cacheScope": "private"} if request["method"].endswith(_CACHEABLE) else {}
            answer = answer | {"result": {"resultType": "complete", **needed, **answer["result"]}}
        return {"jsonrpc": "2.0", **answer, "id": request["id"]}

    def _answer(self, one: _Open, answer: Message) -> None:
        if message := self._for_the_client(one, answer):
            one.client.send(message)

    def _deliver(self, one: _Open, answer: Message) -> bool:
        return (message := self._for_the_client(one, answer)) is not None and one.client.deliver(message)

    def _listen(self, one: _Open) -> None:
        """For a stateless client of a server that sends its notifications unasked."""
        wanted = _wanted(one)
        agreed = {
            name: value for name, value in wanted.items() if name in (*_CHANGES.values(), "resourceSubscriptions")
        }
        _notify(one, request_for("notifications/subscriptions/acknowledged", {"notifications": agreed}))
        for uri in wanted.get("resourceSubscriptions") or ():
            self.session.ask(request_for("resources/subscribe", {"uri": uri}), lambda _: None)

    def _heard(self, message: Message) -> None:
        if (early := self._early) is not None:
            early.append(message)
            return
        method, params = message["method"], message.get("params")
        params, waiting = params if isinstance(params, dict) else {}, [*self._open.copy().values()]
        if "id" in message and not self.takes_questions:
            pong = {"jsonrpc": "2.0", "id": message["id"], "result": {}}
            self.session.tell(pong if method == "ping" else failure(message["id"], NO_SUCH_METHOD, "Method not found"))
        elif method == "notifications/progress":
            for one in waiting:
                if one.progress is not None and meta_of(one.request)["progressToken"] == params.get("progressToken"):
                    one.client.send(message | {"params": params | {"progressToken": one.progress}})
        elif (subscription := meta_of(message).get(_SUBSCRIPTION)) is not None:
            for one in waiting:
                # It can be heard before `ask` has returned.
                number = one.pending.number if one.pending else subscription
                if one.request["method"] == "subscriptions/listen" and number == subscription:
                    _notify(one, message)
        else:
            self._tell_all(message, params, waiting)

    def _tell_all(self, message: Message, params: Message, waiting: list[_Open]) -> None:
        method, listening = (
            message["method"],
            [one for one in waiting if one.request["method"] == "subscriptions/listen"],
        )
        for one in listening:
            is_watched = params.get("uri") in (_wanted(one).get("resourceSubscriptions") or ())
            if _wanted(one).get(_CHANGES.get(method, "")) or (
                method == "notifications/resources/updated" and is_watched
            ):
                _notify(one, message)
        callers = {one.client for one in waiting if one not in listening}
        is_of_a_call = method == "notifications/message" and len(callers) == 1
        for client in callers if is_of_a_call else {*self.listeners} - {one.client for one in listening}:
            client.send(message)


def _wanted(one: _Open) -> Message:
    return wanted if isinstance(wanted := (one.request.get("params") or {}).get("notifications"), dict) else {}


def _notify(one: _Open, message: Message) -> None:
    meta = meta_of(message) | {_SUBSCRIPTION: one.request["id"]}
    one.client.send(message | {"params": (message.get("params") or {}) | {"_meta": meta}})
