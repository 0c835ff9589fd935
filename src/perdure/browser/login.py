"""The operator signs in to a site, in a Chromium that no agent has and no guard limits."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from perdure.browser import addresses
from perdure.browser.control import Options
from perdure.browser.refusals import Refusal
from perdure.errors import BadInput
from perdure.system import extras

with extras.needing("browser"):
    from playwright import sync_api as playwright

_PASSWORD = "input[type=password]:visible"
_USER = "input:is([type=text], [type=email], :not([type])):visible"


@contextmanager
def _page(options: Options, url: str, *, headless: bool) -> Iterator[playwright.Page]:
    """Playwright's own messages quote what was typed, so none is passed on."""
    try:
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(
                executable_path=options.program(), headless=headless, chromium_sandbox=options.sandbox
            )
            page = browser.new_context(no_viewport=not headless).new_page()
            page.set_default_timeout(options.timeout * 1000)
            page.goto(url)
            yield page
    except playwright.Error as error:
        cause = re.search(r"net::\w+|Timeout|has been closed", error.message)
        raise Refusal(
            "page_unreachable", f"no session was saved ({cause[0] if cause else 'Chromium failed'})"
        ) from None


def in_a_window(options: Options, url: str, tell: Callable[[str], None]) -> Any:
    if options.headless:
        raise BadInput("there is no window to sign in with; give --user NAME, or --state FILE from another machine")
    with _page(options, url, headless=False) as page:
        tell("Sign in, and then close the window.")
        context, state = page.context, page.context.storage_state()
        with suppress(playwright.Error):  # the whole browser may go with its last window
            while context.pages:
                state = context.storage_state()
                with suppress(playwright.TimeoutError):
                    context.pages[0].wait_for_event("close", timeout=500)
            state = context.storage_state()
        return state


def by_password(options: Options, url: str, user: str, password: str) -> Any:
    """For a login of one page, on the site's own origin."""
    with _page(options, url, headless=True) as page:
        with suppress(playwright.TimeoutError):
            page.locator(_PASSWORD).first.wait_for()
        if addresses.origin_of(page.url) != addresses.origin_of(url):
            raise BadInput(f"the login is at another origin, {addresses.origin_of(page.url)}; use a window or --state")
        form = page.locator("form", has=page.locator(_PASSWORD))
        fields = form if form.count() == 1 else page.locator("body")
        if fields.locator(_PASSWORD).count() != 1 or not fields.locator(_USER).count():
            raise BadInput("that page does not ask for a name and a password; give the address of the login page")
        fields.locator(_USER).first.fill(user)
        fields.locator(_PASSWORD).fill(password)
        fields.locator(_PASSWORD).press("Enter")
        try:
            page.locator(_PASSWORD).wait_for(state="hidden")
            page.wait_for_load_state()
        except playwright.TimeoutError:
            pass
        if page.locator(_PASSWORD).count():
            raise BadInput("the site still asks for a password, so no session was saved")
        return page.context.storage_state()
