"""Forms that are sent by GET. Opening an address that fills one in would submit it, with values from no packet."""

from __future__ import annotations

from urllib.parse import parse_qsl, urlsplit

from perdure.browser import addresses
from perdure.browser.pages import Page


def _split(url: str) -> tuple[str, set[str]]:
    """The address without its query, and the names in the query."""
    parts = urlsplit(addresses.canonical(url))
    return parts.netloc + parts.path, {name for name, _ in parse_qsl(parts.query, keep_blank_values=True)}


class QueryForms:
    def __init__(self) -> None:
        self._fields: dict[str, set[str]] = {}
        self._offered: set[str] = set()

    def learn(self, page: Page) -> None:
        for target, names in page.query_forms:
            if addresses.origin_of(target):
                self._fields.setdefault(_split(target)[0], set()).update(names)
        # The site's own addresses, such as the next page of a search, have nothing of the model's in them.
        offered = [page.url, *(one.value for one in page.controls if one.kind == "link")]
        self._offered |= {addresses.canonical(url) for url in offered if addresses.origin_of(url) and self._fills(url)}

    def _fills(self, url: str) -> bool:
        target, names = _split(url)
        return not names.isdisjoint(self._fields.get(target, ()))

    def would_submit(self, url: str) -> bool:
        return self._fills(url) and addresses.canonical(url) not in self._offered
