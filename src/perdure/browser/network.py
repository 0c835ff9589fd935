"""What may leave the browser: a guard that judges each request, and a relay that carries each connection."""

from __future__ import annotations

import asyncio
import ipaddress
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from playwright.async_api import CDPSession
from playwright.async_api import Error as DriverError

from perdure.browser import addresses
from perdure.browser.pages import Mask

Request = dict[str, Any]  # as the DevTools protocol gives it
_MOST_NOTES = 5
_GRANTED, _REFUSED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


@dataclass
class Permit:
    """Lets one submission through. `objection` says how a navigation differs from the approved form, if it does.

    What a script sends has a shape of its own, so it cannot be compared.
    """

    objection: Callable[[Request], str | None]
    sent: Request | None = None
    status: int | None = None  # of its answer
    objected: str | None = None
    anything_left: bool = False
    read: set[str] = field(default_factory=set)  # a GET can be the submission too
    is_compared: bool = False  # what was sent is known to be the form
    is_in_doubt: bool = False  # a request that was held back may have been the form
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Guard:
    """Judges every request of the whole browser before it leaves, each hop of a redirect too."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self.origins: Sequence[str] = ()
        self.frame: str | None = None  # of the one page
        self.sealed = False  # the page holds values from the packet, which any request could carry
        self.looks: Sequence[str] = ()  # where the operator says that a request has no effect
        self.post_targets: set[str] = set()  # of the forms seen, which no mark can turn into looks
        self.mask = Mask()
        self.held_back: list[str] = []  # what the page's scripts asked for in vain, as a look would name it
        self.person_has_it = False
        self.permit: Permit | None = None
        self.denied_origin: str | None = None  # where the page itself was last led
        self.notes: list[str] = []
        self._awaited: dict[str, Permit] = {}

    async def start(self, session: CDPSession) -> None:
        self._session = session
        session.on("Fetch.requestPaused", self._paused)
        await session.send("Fetch.enable")

    def allow(self, origins: Sequence[str]) -> None:
        self.origins = origins
        self._relay.allow(origins)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def close_permit(self) -> None:
        if self.permit:
            self.permit.answered.set()
        self.permit = None

    async def _paused(self, event: dict[str, Any]) -> None:
        named: dict[str, Any] = {"requestId": event["requestId"]}
        with suppress(DriverError):  # the page, or the browser, has gone meanwhile
            if permit := self._awaited.pop(event["requestId"], None):
                permit.status = event.get("responseStatusCode")
                self._relay.widen()
                permit.answered.set()
            elif why := await self._objection(event):
                if event["resourceType"] != "Other":  # such as the browser's own request for an icon
                    self.note(f"Denied: {why}.")
                # `Aborted` leaves the page as it is, where any other reason would show an error in its place.
                await self._session.send("Fetch.failRequest", named | {"errorReason": "Aborted"})
                return
            elif event["requestId"] in self._awaited:
                named["interceptResponse"] = True
            await self._session.send("Fetch.continueRequest", named)

    def _is_look(self, request: Request, navigates: bool) -> bool:
        method, url = request["method"], request["url"]
        if method == "POST" and (navigates or addresses.without_query(url) in self.post_targets):
            return False
        body = request.get("postData", "")
        if request.get("hasPostData") and not body:  # it could not be searched
            return False
        carried = url.removeprefix(addresses.origin_of(url) or "") + "\n" + body
        return addresses.is_look(self.looks, method, url) and not self.mask.is_carried_by(carried)

    async def _objection(self, event: dict[str, Any]) -> str | None:
        request, navigates = event["request"], event["resourceType"] == "Document"
        is_ours, origin = event.get("frameId") == self.frame, addresses.origin_of(request["url"])
        if origin not in self.origins:
            self.denied_origin = (origin or "another scheme") if navigates and is_ours else self.denied_origin
            return "a request to another origin"
        if self.person_has_it:
            return None
        if not is_ours:
            return "a popup or a frame"
        reads = request["method"] in ("GET", "HEAD")
        if (permit := self.permit) is None:
            if (reads and not self.sealed) or self._is_look(request, navigates):
                return None
            if event["resourceType"] in ("XHR", "Fetch"):
                self.held_back.append(f"{request['method']} {addresses.without_query(request['url'])}")
            return "a request that could submit the form; only browser_submit may"
        if not reads and self._is_look(request, navigates):  # so that it does not take the place of the form
            return None
        if event["resourceType"] == "Ping":
            return "a beacon"
        if permit.sent is not None:
            if not (reads or permit.is_compared or "redirectedRequestId" in event):
                permit.is_in_doubt |= any(request.get(one) != permit.sent.get(one) for one in ("url", "postData"))
            await permit.answered.wait()
            is_again = not reads or request["url"] == permit.sent["url"]
            # A redirect is the site's own word on where the submission goes.
            redirected = "redirectedRequestId" in event
            is_over = self.permit is not permit
            return "a second submission" if is_over or (is_again and not redirected) else None
        if permit.objected:
            return permit.objected
        if why := permit.objection(request) if navigates else None:
            permit.objected = why
            permit.answered.set()
            return why
        if reads and request["url"] in permit.read:
            return "a second submission"
        permit.read.add(request["url"])
        permit.anything_left = True
        if navigates or not reads:
            permit.sent, self._awaited[event["requestId"]] = request, permit
            permit.is_compared = navigates
            await self._relay.narrow(request["url"])
        return None


def _place(url: str) -> tuple[str, int] | None:
    found = addresses.endpoint(url)
    return found[1:] if found else None


class Relay:
    """The only way from Chromium to the network: a SOCKS5 relay to the packet's origins.

    Chromium sends a request again, even a POST, if a connection that it had kept open closes with no answer. No
    interception sees that. So a submission is given one new connection, and no other until it is answered.
    """

    def __init__(self) -> None:
        self._places: set[tuple[str, int] | None] = set()
        self._open: set[asyncio.Task[None]] = set()
        self._only: tuple[str, int] | None = None  # where the submission goes, until it has its connection
        self._is_narrowed = False

    async def start(self) -> list[str]:
        """Returns Chromium's flags. WebSockets go by the `socks` rule, and WebRTC by none, so they lead nowhere."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        own = f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return [
            f"--proxy-server=http={own};https={own};socks=socks5://nowhere.invalid",
            "--proxy-bypass-list=<-loopback>",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--disable-quic",
        ]

    def allow(self, origins: Iterable[str]) -> None:
        self._places = {*map(_place, origins)}

    async def narrow(self, url: str) -> None:
        self._is_narrowed = True
        await self._drop_all()
        self._only = _place(url)

    def widen(self) -> None:
        self._only, self._is_narrowed = None, False

    async def close(self) -> None:
        self._server.close()
        await self._drop_all()

    async def _drop_all(self) -> None:
        for task in (tasks := [*self._open]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._open.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._open.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError):
            place = await _handshake(reader, writer)
            if place == self._only:
                self._only = None
            elif place not in self._places or self._is_narrowed:
                writer.write(_REFUSED)
                return
            far_reader, far_writer = await asyncio.open_connection(*place)
            try:
                writer.write(_GRANTED)
                await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))
            finally:
                far_writer.close()


async def _handshake(reader: StreamReader, writer: StreamWriter) -> tuple[str, int]:
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\x05\x00")
    kind = (await reader.readexactly(4))[3]
    if kind == 3:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
    else:
        host = str(ipaddress.ip_address(await reader.readexactly(4 if kind == 1 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _pipe(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
