"""Controls that scripts make: comboboxes, known by their ARIA roles, and date pickers."""

from __future__ import annotations

import asyncio
from time import monotonic

from playwright import async_api as playwright

from perdure.browser.network import Guard
from perdure.browser.pages import folded
from perdure.browser.refusals import Refusal

_POLL_SECONDS = 0.05
_STEADY_SECONDS = 0.15  # for which a match must stand
_QUIET_SECONDS = 1.5  # with no request and no change, after which no match will come; widgets delay by up to a second
_FADING_POLLS = 20
_IS_TYPED_IN = "() => document.activeElement?.matches('input:read-write, textarea:read-write')"
_IS_OPEN = "widget => widget.matches('[aria-expanded=true], :has([aria-expanded=true])')"
_SET = """(element, value) => {
  Reflect.set(HTMLInputElement.prototype, "value", value, element);
  for (const kind of ["input", "change"]) element.dispatchEvent(new Event(kind, { bubbles: true }));
}"""


async def set_picker(element: playwright.ElementHandle, value: str) -> None:
    """A picker's field takes no keys, and each has a calendar of its own. So it is given the text that it sends."""
    await element.evaluate(_SET, value)


class _Lookups:
    """The requests that a widget makes for its options."""

    def __init__(self, page: playwright.Page) -> None:
        self.open: set[playwright.Request] = set()
        self.has_failed = False
        self.handlers = {
            "request": self._began,
            "response": self._answered,
            "requestfinished": self._ended,
            "requestfailed": self._ended,
        }
        for event, handler in self.handlers.items():
            page.on(event, handler)  # type: ignore[call-overload]

    def _began(self, request: playwright.Request) -> None:
        if request.resource_type in ("xhr", "fetch"):
            self.open.add(request)

    def _answered(self, response: playwright.Response) -> None:
        """A redirect is most likely to a login."""
        self.has_failed |= response.request in self.open and response.status >= 300 and response.status != 304

    def _ended(self, request: playwright.Request) -> None:
        # A widget itself aborts a lookup that a later one outdates.
        self.has_failed |= request in self.open and "ABORTED" not in (request.failure or "ABORTED")
        self.open.discard(request)


async def pick(page: playwright.Page, reader: playwright.JSHandle, number: int, label: str, guard: Guard) -> int:
    """Open the widget, type the label, and click its option if there is exactly one. Returns how many there are."""
    widget = (await reader.evaluate_handle("(reader, number) => reader.widget(number)", number)).as_element()
    assert widget is not None
    lookups, guard.held_back = _Lookups(page), []
    try:
        await page.evaluate("document.activeElement?.blur()")  # or the label could go into another field
        if await widget.evaluate(_IS_OPEN):  # as when the agent has typed in it
            await widget.press("Escape")
        await reader.evaluate("reader => reader.beforeOpening()")
        # Its middle may be an option that it already holds.
        fields = [one for one in await widget.query_selector_all("input, textarea") if await _takes_a_click(one)]
        await (fields[0] if fields else widget).click()
        await asyncio.sleep(_POLL_SECONDS)
        if is_typed := await page.evaluate(_IS_TYPED_IN):
            await page.keyboard.press("ControlOrMeta+A")
            await page.keyboard.insert_text(label)
            await page.keyboard.press("End")  # some listen only for keys
        places = await _matches(reader, label, lookups)
        if len(places) == 1:
            option = await reader.evaluate_handle("(reader, at) => reader.offered()[at]", places[0])
            if (element := option.as_element()) is None:
                raise Refusal("stale_reference", "the options changed under the call; observe the page again")
            await element.click()
        elif is_typed:
            await page.keyboard.press("ControlOrMeta+A")
            await page.keyboard.press("Delete")
        if await widget.evaluate(_IS_OPEN):  # otherwise the key could close a dialog round the form
            await page.keyboard.press("Escape")
        await page.evaluate("document.activeElement?.blur()")
        for _ in range(_FADING_POLLS):  # a list that is still fading would outdate the next observation
            if not await reader.evaluate("reader => reader.offered().length"):
                break
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        for event, handler in lookups.handlers.items():
            page.remove_listener(event, handler)
    if not places and guard.held_back:
        raise Refusal(
            "needs_look",
            f"the field asks its server for options, by {guard.mask(guard.held_back[-1]):.200}. Only the operator can "
            "allow that, with `perdure packet set --look`, and never for a sensitive value",
        )
    if not places and lookups.has_failed:
        raise Refusal("page_unreachable", "the site gave no options, as when a session expires; open the page again")
    return len(places)


async def _takes_a_click(field: playwright.ElementHandle) -> bool:
    """A widget that cannot be typed in may keep a speck of a field, for the focus."""
    box = await field.bounding_box()
    return bool(box and box["height"] > 1) and await field.is_visible()


async def _matches(reader: playwright.JSHandle, label: str, lookups: _Lookups) -> list[int]:
    """The places of the options with this label, once the list has settled. The caller bounds the time."""
    last, since = None, monotonic()
    while True:
        labels = await reader.evaluate("reader => reader.offered().map(one => one.innerText)")
        if labels != last or lookups.open:
            last, since = labels, monotonic()
        places = [at for at, one in enumerate(labels) if folded(one) == folded(label)]
        if monotonic() - since > (_STEADY_SECONDS if places else _QUIET_SECONDS):
            return places
        await asyncio.sleep(_POLL_SECONDS)
