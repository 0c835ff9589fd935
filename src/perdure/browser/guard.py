"""Judges every request of the whole browser before it leaves, each hop of a redirect too."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from playwright.async_api import CDPSession
from playwright.async_api import Error as DriverError

from perdure.browser import addresses
from perdure.browser.relay import Relay

Request = dict[str, Any]  # as the DevTools protocol gives it
_MOST_NOTES = 5


@dataclass
class Passage:
    """Leave for one submission. `objection` says how a navigation differs from the form that was approved, if it does.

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
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self.origins: Sequence[str] = ()
        self.frame: str | None = None  # of the one page
        self.sealed = False  # the page holds values from the packet, which any request could carry
        self.person_has_it = False
        self.passage: Passage | None = None
        self.denied_origin: str | None = None  # where the page itself was last led
        self.notes: list[str] = []
        self._awaited: dict[str, Passage] = {}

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

    def close_passage(self) -> None:
        if self.passage:
            self.passage.answered.set()
        self.passage = None

    async def _paused(self, event: dict[str, Any]) -> None:
        named: dict[str, Any] = {"requestId": event["requestId"]}
        with suppress(DriverError):  # the page, or the browser, has gone meanwhile
            if passage := self._awaited.pop(event["requestId"], None):
                passage.status = event.get("responseStatusCode")
                self._relay.widen()
                passage.answered.set()
            elif why := await self._objection(event):
                if event["resourceType"] != "Other":  # such as the browser's own request for an icon
                    self.note(f"Denied: {why}.")
                # `Aborted` leaves the page as it is, where any other reason would show an error in its place.
                await self._session.send("Fetch.failRequest", named | {"errorReason": "Aborted"})
                return
            elif event["requestId"] in self._awaited:
                named["interceptResponse"] = True
            await self._session.send("Fetch.continueRequest", named)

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
        if (passage := self.passage) is None:
            return (
                None if reads and not self.sealed else "a request that could submit the form; only browser_submit may"
            )
        if event["resourceType"] == "Ping":
            return "a beacon"
        if passage.sent is not None:
            if not (reads or passage.is_compared or "redirectedRequestId" in event):
                passage.is_in_doubt |= any(request.get(one) != passage.sent.get(one) for one in ("url", "postData"))
            await passage.answered.wait()
            is_again = not reads or request["url"] == passage.sent["url"]
            # A redirect is the site's own word on where the submission goes.
            redirected = "redirectedRequestId" in event
            is_over = self.passage is not passage
            return "a second submission" if is_over or (is_again and not redirected) else None
        if passage.objected:
            return passage.objected
        if why := passage.objection(request) if navigates else None:
            passage.objected = why
            passage.answered.set()
            return why
        if reads and request["url"] in passage.read:
            return "a second submission"
        passage.read.add(request["url"])
        passage.anything_left = True
        if navigates or not reads:
            passage.sent, self._awaited[event["requestId"]] = request, passage
            passage.is_compared = navigates
            await self._relay.narrow(request["url"])
        return None
