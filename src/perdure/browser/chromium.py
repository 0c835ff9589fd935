"""One Chromium with one page, behind the guard. Every call ends in bounded time, in a value or a `Refusal`."""

from __future__ import annotations

import asyncio
import mimetypes
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from perdure.browser.control import Options
from perdure.browser.forms import Form
from perdure.browser.pages import Page
from perdure.browser.refusals import Refusal
from perdure.system import extras, limits

with extras.needing("browser"):
    from playwright import async_api as playwright

    from perdure.browser import widgets
    from perdure.browser.network import Guard, Permit, Relay
    from perdure.system.async_thread import AsyncThread

T = TypeVar("T")
_READER = files("perdure.browser").joinpath("page.js").read_text(encoding="utf-8")
_STARTING_SECONDS, _CLOSING_SECONDS, _SETTLING_SECONDS = 60, 10, 0.1
_GONE = "the browser has closed, and its page with it; open the page again"


class Chromium:
    def __init__(self, options: Options) -> None:
        self._timeout, self._thread = options.timeout, AsyncThread()
        self._page: playwright.Page | None = None
        self._reader: playwright.JSHandle | None = None
        self._contexts: dict[str | None, playwright.BrowserContext] = {}  # one for each saved session, by its id
        self._documents = 0
        self._downloads: list[playwright.Download] = []
        self._relay = Relay()
        self.guard = Guard(self._relay)
        try:
            self._thread.call(self._start, options, options.program())
        except BaseException as error:
            self.close()
            if not isinstance(error, playwright.Error):
                raise
            raise Refusal("browser_gone", f"Chromium did not start: {error.message.splitlines()[0]}") from None

    async def _start(self, options: Options, program: str) -> None:
        flags = await self._relay.start()
        self._driver = await playwright.async_playwright().start()
        self._browser = await self._driver.chromium.launch(
            executable_path=program,
            args=[*flags, *["--disable-gpu"] * options.headless],
            headless=options.headless,
            chromium_sandbox=options.sandbox,
            timeout=_STARTING_SECONDS * 1000,
        )
        await self.guard.start(await self._browser.new_browser_cdp_session())

    @property
    def is_alive(self) -> bool:
        return self._browser.is_connected()

    @property
    def page(self) -> playwright.Page:
        if self._page is None or self._page.is_closed():
            raise Refusal("no_page", "no page is open; call browser_open")
        return self._page

    def close(self) -> None:
        async def close() -> None:
            for part in ("_browser", "_driver", "_relay"):
                with suppress(Exception):  # it may be dead already, or never have started
                    owned = getattr(self, part)
                    await asyncio.wait_for(owned.stop() if part == "_driver" else owned.close(), _CLOSING_SECONDS)

        with suppress(RuntimeError):
            self._thread.call(close)
        self._thread.close()

    def call(self, work: Callable[[], Awaitable[T]], *, timeouts: int = 2) -> T:
        """Playwright's own messages quote the page and the values typed, so none is passed on."""

        async def bounded() -> T:
            return await asyncio.wait_for(work(), self._timeout * timeouts)

        try:
            return self._thread.call(bounded)
        except Refusal:
            raise
        except Exception as error:
            if not self.is_alive or re.search("has been closed|crashed|Connection closed", str(error)):
                raise Refusal("browser_gone", _GONE) from None
            if isinstance(error, TimeoutError | playwright.TimeoutError):
                raise Refusal("page_timeout", f"the page did not answer in {self._timeout:g} seconds") from None
            if isinstance(error, playwright.Error):
                raise Refusal("stale_reference", "the page changed under the call; observe it again") from None
            raise

    # Pages

    def open(self, url: str, origins: Sequence[str], sign_in: str | None = None, state: Any = None) -> None:
        """`state` has the cookies of the saved session `sign_in`, which no page of another session is given."""

        async def open() -> None:
            if sign_in not in self._contexts:
                self._contexts[sign_in] = await self._browser.new_context(service_workers="block", storage_state=state)
            self._context = self._contexts[sign_in]
            self._context.set_default_timeout(self._timeout * 1000)
            # A new page, whose frame alone the guard then lets through: the old one cannot send as it unloads.
            self.guard.frame, old, self._reader = (
                None,
                [one for each in self._contexts.values() for one in each.pages],
                None,
            )
            self._page = page = await self._context.new_page()
            await asyncio.gather(*(one.close() for one in old))
            session = await self._context.new_cdp_session(page)
            self.guard.frame = (await session.send("Target.getTargetInfo"))["targetInfo"]["targetId"]
            self.guard.sealed, self.guard.denied_origin, self.guard.notes = False, None, []
            self.guard.allow(origins)
            self._relay.widen()
            page.on("popup", self._on_popup)
            page.on("download", lambda download: self._downloads.append(download))
            page.on("dialog", self._on_dialog)
            try:
                await page.goto(url, wait_until="domcontentloaded")
            except playwright.Error as error:
                if "Download is starting" in error.message:
                    await asyncio.sleep(_SETTLING_SECONDS)
                    return
                await page.close()
                if self.guard.denied_origin:
                    raise Refusal("origin_denied", "it redirects to an origin that the packet does not name") from None
                if cause := re.search(r"net::\w+", error.message):
                    raise Refusal("page_unreachable", f"the page could not be loaded ({cause[0]})") from None
                raise
            with suppress(playwright.TimeoutError):  # an image that never comes should not cost the page
                await page.wait_for_load_state(timeout=self._timeout * 250)

        self.call(open, timeouts=3)

    def storage_state(self) -> dict[str, Any]:
        return dict(self.call(self._context.storage_state))

    def cookies(self) -> list[str]:
        return [one["value"] for one in self.call(self._context.cookies)]

    async def _on_popup(self, popup: playwright.Page) -> None:
        if not self.guard.person_has_it:
            self.guard.note("Denied: a popup or a frame.")
            with suppress(playwright.Error):
                await popup.close()

    async def _on_dialog(self, dialog: playwright.Dialog) -> None:
        """The operator has approved a submission, so the page's "Are you sure?" about it is answered."""
        with suppress(playwright.Error):
            if self.guard.permit and dialog.type in ("confirm", "beforeunload"):
                await dialog.accept()
            elif not self.guard.person_has_it:
                self.guard.note("A dialog was dismissed.")
                await dialog.dismiss()

    async def _read(self, call: str, argument: Any = None) -> Any:
        """Call the reader of the present document."""
        while True:
            try:
                if self._reader is None:
                    await self.page.wait_for_load_state("domcontentloaded")
                    self._reader = await self.page.evaluate_handle(_READER)
                    self._documents += 1
                return await self._reader.evaluate(f"(reader, given) => reader.{call}", argument)
            except playwright.Error as error:
                if not re.search("context was destroyed|Cannot find context|JSHandles can be", error.message):
                    raise
                self._reader = None

    def observe(self) -> Page:
        told = self.call(lambda: self._read("observe()"), timeouts=1)
        return Page.read(self._documents, told)

    def form(self, button: int) -> dict[str, Any]:
        told: dict[str, Any] = self.call(lambda: self._read("form(given)", button))
        return told

    def text(self) -> str:
        return str(self.call(lambda: self.page.evaluate("document.body?.innerText ?? ''"), timeouts=1))

    def screenshot(self, hidden: Sequence[int], pattern: re.Pattern[str] | None) -> bytes:
        async def screenshot() -> bytes:
            places = await self._read("places(...given)", [hidden, pattern and pattern.pattern])
            # By XPath, since Playwright's CSS also counts the elements in shadow trees.
            covered = [self.page.locator(f"xpath=(//*)[{place + 1}]") for place in places]
            covered += [self.page.get_by_text(pattern)] if pattern else []
            return await self.page.screenshot(mask=covered, mask_color="#444", caret="initial")

        return self.call(screenshot)

    def downloads(self) -> list[tuple[str, str, bytes | None]]:
        """The name, address and bytes of each since the last call. One that failed or is too large has no bytes."""

        async def take(download: playwright.Download) -> bytes | None:
            try:
                path = Path(await asyncio.wait_for(download.path(), self._timeout))
                return path.read_bytes() if path.stat().st_size <= limits.BROWSER_FILE_BYTES else None
            except (TimeoutError, playwright.Error):
                return None
            finally:
                with suppress(playwright.Error):
                    await download.cancel()
                    await download.delete()

        async def take_all() -> list[tuple[str, str, bytes | None]]:
            taken, self._downloads = self._downloads, []
            found = await asyncio.gather(*map(take, taken))
            return [(one.suggested_filename, one.url, data) for one, data in zip(taken, found, strict=True)]

        return self.call(take_all) if self._downloads else []

    # Acts

    def _act(self, number: int, act: Callable[[playwright.ElementHandle], Awaitable[object]]) -> None:
        async def work() -> None:
            assert self._reader is not None
            handle = await self._reader.evaluate_handle("(reader, number) => reader.element(number)", number)
            if (element := handle.as_element()) is None:
                raise Refusal("stale_reference", "the element is gone; observe the page again")
            try:
                await act(element)
            except playwright.Error as error:
                if re.search("intercepts pointer events|not visible|outside of the viewport", error.message):
                    raise Refusal("hidden_element", "the element is hidden, or something covers it") from None
                if re.search("Malformed value|Cannot type text", error.message):
                    raise Refusal("value_rejected", "the field does not take a value of that form") from None
                raise
            await asyncio.sleep(_SETTLING_SECONDS)

        self.call(work)

    def click(self, number: int) -> None:
        self._act(number, lambda element: element.click())

    def fill(self, number: int, value: str) -> None:
        """Sets the value, and presses no key."""

        async def fill(element: playwright.ElementHandle) -> None:
            if await element.evaluate("element => element.readOnly || element.type === 'hidden'"):
                await widgets.set_picker(element, value)
                return
            await element.fill(value)
            # A date's field drops what it cannot read, and not every Playwright says so.
            if await element.evaluate("element => /date|time|month|week/.test(element.type) && !element.value"):
                raise Refusal("value_rejected", "the field does not take a value of that form")
            await element.evaluate("element => element.blur()")

        self._act(number, fill)

    def choose(self, number: int, places: list[int]) -> None:
        self._act(number, lambda element: element.select_option(index=places))

    def pick(self, number: int, labels: Sequence[str]) -> list[int]:
        """Choose in a widget, as a person does. Returns how many options had each label, up to the first miss."""
        counts: list[int] = []

        async def pick(label: str, _element: playwright.ElementHandle) -> None:
            assert self._reader is not None
            counts.append(await widgets.pick(self.page, self._reader, number, label, self.guard))

        for label in labels:
            self._act(number, partial(pick, label))
            if counts[-1] != 1:
                break
        return counts

    def check(self, number: int, checked: bool) -> None:
        script = "(element, wanted) => element.checked === wanted || element.click()"
        self._act(number, lambda element: element.evaluate(script, checked))

    def attach(self, number: int, name: str, data: bytes) -> None:
        """From memory, so that no copy on disk can be changed before it is sent."""
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        self._act(number, lambda element: element.set_input_files({"name": name, "mimeType": kind, "buffer": data}))

    def scroll(self, screens: int) -> None:
        script = "screens => scrollBy({top: screens * innerHeight * 0.9, behavior: 'instant'})"
        self.call(lambda: self.page.evaluate(script, screens))

    def new_permit(self, form: Form) -> Permit:
        return Permit(form.objection)

    def submit(self, number: int, permit: Permit) -> None:
        """Press the button, and wait for the answer to what that sends. The caller closes the permit."""

        async def press(element: playwright.ElementHandle) -> None:
            await element.click(trial=True)
            self.guard.permit = permit
            await element.click(no_wait_after=True)

        self._act(number, press)
        with suppress(Refusal):
            self.call(permit.answered.wait, timeouts=1)

    def close_permit(self) -> None:
        async def close() -> None:
            self.guard.close_permit()

        with suppress(Refusal):
            self.call(close)
