"""A session with one server, in whichever protocol it speaks. A server that has ended is started again."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from time import monotonic
from typing import Any

from perdure.errors import BadInput
from perdure.mcp_client.link import Link, Lost, Message, Process, Sink, failure, lost
from perdure.system import children, limits, secrets
from perdure.system.text import one_line

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
VERSION, CAPABILITIES, CLIENT, SERVER, LOG_LEVEL = (
    f"io.modelcontextprotocol/{name}"
    for name in ("protocolVersion", "clientCapabilities", "clientInfo", "serverInfo", "logLevel")
)
NO_SUCH_METHOD = -32601
GREETING = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "perdure", "version": "1"}}
_ENDLESS = ("subscriptions/listen", "tasks/result")
_PROBE_SECONDS = 5.0
_MOST_PAGES = 1_000


@dataclass(frozen=True, kw_only=True)
class Address:
    """A command or a URL."""

    command: children.CommandLine | None = None
    cwd: Path = Path()
    env: Mapping[str, str | None] = field(default_factory=dict)  # beside this process's own
    url: str | None = None
    token: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return one_line(secrets.mask(self.url or children.shown(self.command or "")), 100)


class Silent(BadInput, ConnectionError):
    """The server gave no answer."""

    sent = True
    reason = ""


def meta_of(message: Message) -> dict[str, Any]:
    meta = params.get("_meta") if isinstance(params := message.get("params"), dict) else None
    return meta if isinstance(meta, dict) else {}


def request_for(method: str, params: Mapping[str, Any]) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


@dataclass
class Pending:
    link: Link
    then: Sink
    seconds: float
    deadline: float
    progress: Any  # the token of the notifications that renew its time
    must_stop: bool
    number: int = 0


class Session:
    def __init__(self, address: Address, *, hear: Sink | None = None, timeout: float = limits.SERVER_SECONDS) -> None:
        """`hear` gets the server's notifications and requests, and its log then goes to standard error."""
        self.address, self.timeout = address, timeout
        self.hello: Message = {}  # its result for `initialize`, or for `server/discover`
        self.envelope: dict[str, Any] | None = None  # what each request carries, if it is stateless
        self._hear = hear
        self._greeting: Message | None = None
        self._link: Link | None = None
        self._linking = threading.RLock()
        self._is_closed = threading.Event()
        self._pending: dict[int, Pending] = {}
        self._questions: set[Any] = set()  # the ids of the server's requests that are not answered yet
        self._tools: list[Message] | None = None
        self._last_tools: list[Message] = []
        threading.Thread(target=self._watch, name="perdure-mcp-time", daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self._greeting is not None

    @property
    def server_info(self) -> Message:
        info = self.hello.get("serverInfo") or meta_of({"params": self.hello}).get(SERVER)
        return info if isinstance(info, dict) else {}

    def open(self, greeting: Message = GREETING, *, stateless: bool = False) -> None:
        """Try one protocol and then the other. `greeting` is as `initialize` takes it."""
        envelope = {VERSION: STATELESS, CAPABILITIES: greeting.get("capabilities", {})}
        envelope |= {CLIENT: greeting.get("clientInfo", GREETING["clientInfo"])}
        discover = request_for("server/discover", {"_meta": envelope})
        if stateless:
            self.greet(discover)
        if self.is_open:
            return
        answer = self.greet(request_for("initialize", greeting))
        if not self.is_open and not isinstance(answer, Lost):
            self.greet(discover)
        if not self.is_open:
            raise self.silent(answer)

    def start(self) -> None:
        """Before it is greeted, so that the two start side by side."""
        with self._linking, suppress(OSError):  # a greeting will say so
            self._link = self._connect()

    def require_running(self) -> None:
        if self._link and self._link.ended:
            raise self.silent(lost(self._link.ended))

    def greet(self, request: Message) -> Message:
        """Send `initialize` or `server/discover`. A sound result opens the session, and is sent again to reopen it."""
        with self._linking:
            try:
                link = self._link = self._link if self._link and not self._link.ended else self._connect()
            except OSError as error:
                return lost(f"it could not be started: {error.strerror or error}", sent=False)
            stateless = request["method"] != "initialize"
            self.envelope = {name: one for name, one in meta_of(request).items() if "/" in name} if stateless else None
            answers: SimpleQueue[Message] = SimpleQueue()
            # A server of the older protocol may ignore `server/discover`, and is then still there for a handshake.
            is_a_probe = stateless and not self.is_open
            seconds = min(self.timeout, _PROBE_SECONDS) if is_a_probe else self.timeout
            self._ask(link, request, answers.put, seconds, must_stop=not is_a_probe)
            result = (answer := answers.get()).get("result", {})
            if not stateless and isinstance(result.get("protocolVersion"), str):
                self.hello, self._greeting, self._tools = result, request, None
                self._send(link, {"jsonrpc": "2.0", "method": "notifications/initialized"})
            elif stateless and meta_of(request).get(VERSION) in (result.get("supportedVersions") or ()):
                self.hello, self._greeting, self._tools = result, request, None
            elif "error" not in answer and not stateless:
                return lost("its answer to `initialize` names no version of the protocol")
            return answer

    def _connect(self) -> Link:
        if self._link:
            self._link.close()
        self._questions.clear()
        if (address := self.address).command is not None:
            return Process(self._heard, address.command, address.cwd, address.env, log=self._hear is not None)
        from perdure.mcp_client.remote import Remote  # it needs an extra

        return Remote(self._heard, str(address.url), address.token)

    def _heard(self, message: Message) -> None:
        method, params = message["method"], message.get("params")
        if method == "notifications/tools/list_changed":
            self._tools = None
        elif method == "notifications/progress" and isinstance(params, dict):
            for one in [*self._pending.values()]:
                if one.progress is not None and one.progress == params.get("progressToken"):
                    one.deadline = monotonic() + one.seconds
        elif method == "notifications/cancelled" and isinstance(params, dict):
            self._questions.discard(repr(params.get("requestId")))
        if self._hear:
            self._questions.update([repr(message["id"])] if "id" in message else ())
            self._hear(message)
        elif "id" in message:
            pong = {"jsonrpc": "2.0", "id": message["id"], "result": {}}
            self.tell(pong if method == "ping" else failure(message["id"], NO_SUCH_METHOD, "Method not found"))

    def tell(self, message: Message) -> None:
        """A notification, or the answer to one of the server's requests."""
        if "method" not in message:
            self._questions.discard(repr(message.get("id")))
        if self._link and not self._link.ended:
            self._send(self._link, message)

    def _send(self, link: Link, message: Message) -> None:
        link.send(message, self._headers(message))

    def _headers(self, message: Message) -> dict[str, str] | None:
        if self.address.url is None or message.get("method") == "initialize":
            return None
        from perdure.mcp_client.remote import headers_for

        name = message["params"].get("name") if message.get("method") == "tools/call" else None
        schema = next((one.get("inputSchema") for one in self._last_tools if one["name"] == name), None)
        version = (self.envelope or {}).get(VERSION) or self.hello.get("protocolVersion", HANDSHAKE)
        return headers_for(message, version, stateless=self.envelope is not None, schema=schema)

    def ask(
        self, request: Message, then: Sink, *, seconds: float | None = None, must_stop: bool = False
    ) -> Pending | None:
        """`then` gets the answer, or `Lost`. With `must_stop`, a server that takes too long is ended first."""
        with self._linking:
            if self._is_closed.is_set() or not (self._link and self._greeting):
                then(lost("the connection was closed", sent=False))
                return None
            if self._link.ended and "result" not in (answer := self.greet(self._greeting)):
                self._link.close()
                then(lost(f"it had ended, and did not start again: {_reason(answer)}", sent=False))
                return None
            link = self._link
        seconds = math.inf if request["method"] in _ENDLESS else seconds or self.timeout
        return self._ask(link, self._in_its_protocol(request), then, seconds, must_stop=must_stop)

    def _in_its_protocol(self, request: Message) -> Message:
        meta, params = meta_of(request), request.get("params")
        if (VERSION in meta) == (self.envelope is not None):
            return request
        own = {name: value for name, value in meta.items() if name not in (VERSION, CAPABILITIES, CLIENT, LOG_LEVEL)}
        return request | {
            "params": (params if isinstance(params, dict) else {}) | {"_meta": own | (self.envelope or {})}
        }

    def _ask(self, link: Link, request: Message, then: Sink, seconds: float, *, must_stop: bool) -> Pending:
        pending = Pending(link, then, seconds, monotonic() + seconds, meta_of(request).get("progressToken"), must_stop)

        def answered(answer: Message) -> None:
            self._pending.pop(id(pending), None)
            then(answer)

        self._pending[id(pending)] = pending
        pending.number = link.request(request, answered, self._headers(request))
        return pending

    def cancel(self, pending: Pending, answer: Message | None = None) -> None:
        self._pending.pop(id(pending), None)
        if pending.link.give_up(pending.number, answer) and self.is_open and not pending.link.ended:
            self._send(pending.link, request_for("notifications/cancelled", {"requestId": pending.number}))

    def _watch(self) -> None:
        while not self._is_closed.wait(0.1):
            for one in [*self._pending.values()]:
                if self._questions and self.is_open:  # the server may be waiting for a person
                    one.deadline = max(one.deadline, monotonic() + 1)
                elif monotonic() > one.deadline and one.number:
                    why = f"it gave no answer in {one.seconds:g} seconds{one.link.last_words()}"
                    if one.must_stop and self.address.command is not None:
                        one.link.close(why)
                    self.cancel(one, lost(why))

    def answer(self, request: Message, *, seconds: float | None = None, must_stop: bool = False) -> Message:
        """The server's own answer, be it a result or an error."""
        answers: SimpleQueue[Message] = SimpleQueue()
        self.ask(request, answers.put, seconds=seconds, must_stop=must_stop)
        if isinstance(answer := answers.get(), Lost):
            raise self.silent(answer)
        return answer

    def silent(self, answer: Message) -> Silent:
        error = Silent(f"the MCP server `{self.address}` did not answer: {_reason(answer)}")
        error.sent, error.reason = isinstance(answer, Lost) and answer.sent, _reason(answer)
        return error

    def call(self, tool: str, arguments: Any, *, seconds: float | None = None, must_stop: bool = False) -> Message:
        request = request_for("tools/call", {"name": tool, "arguments": arguments})
        return self.answer(request, seconds=seconds, must_stop=must_stop)

    @property
    def listed_tools(self) -> list[Message] | None:
        """As they were last listed, unless they may have changed since."""
        return self._tools

    def forget_tools(self) -> None:
        self._tools = None

    def tools(self, *, anew: bool = False) -> list[Message]:
        if (known := self._tools) is not None and not anew:
            return known
        found: dict[str, Message] = {}
        page: Message = {}
        cursors: list[Any] = [None, ""]
        for _ in range(_MOST_PAGES):
            answer = self.answer(request_for("tools/list", page))
            if answer.get("error", {}).get("code") == NO_SUCH_METHOD:
                break
            if not isinstance(listed := answer.get("result", {}).get("tools"), list):
                raise self.silent(answer if "error" in answer else lost("its list of tools is not a list"))
            found |= {one["name"]: one for one in listed if isinstance(one, dict) and isinstance(one.get("name"), str)}
            if (cursor := answer["result"].get("nextCursor")) in cursors:
                break
            page = {"cursor": cursor}
            cursors.append(cursor)
        else:
            raise self.silent(lost(f"its list of tools has not ended after {_MOST_PAGES:,} pages"))
        self._tools = self._last_tools = tools = [*found.values()]
        return tools

    def close(self) -> None:
        self._is_closed.set()
        if self._link:
            self._link.close(gently=True)


def _reason(answer: Message) -> str:
    return one_line(secrets.mask(str(answer.get("error", {}).get("message", "it speaks another protocol"))), 400)


def opened(
    address: Address, timeout: float = limits.SERVER_SECONDS, then: Callable[[Session], object] = bool
) -> Session:
    """`then` may refuse it, which closes it."""
    session = Session(address, timeout=timeout)
    try:
        session.open()
        then(session)
    except BaseException:
        session.close()
        raise
    return session
