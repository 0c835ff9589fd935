"""Keeping a packet's sensitive values out of all that is read from a page."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from perdure.system import secrets

_BETWEEN = r"(?:[^0-9A-Za-z]|%[0-9A-Fa-f]{2}){0,3}"
_SHORT = 4  # a shorter value is masked only as a whole word


def _pattern(value: str) -> str:
    """Valid in Python and in JavaScript. A page may change a value's case and its separators."""
    letters = [letter for letter in value if letter.isalnum()]
    if len(letters) >= _SHORT:
        return _BETWEEN.join(letters)
    return rf"(?<![0-9A-Za-z]){re.escape(value)}(?![0-9A-Za-z])"


class Mask:
    def __init__(self, values: Iterable[str] = ()) -> None:
        spellings = {one for value in values for one in (value, quote(value), quote_plus(value))}
        sources = dict.fromkeys(map(_pattern, sorted(spellings, key=lambda one: (-len(one), one))))
        self.pattern = re.compile("|".join(sources), re.IGNORECASE) if sources else None

    def finds(self, text: str) -> bool:
        return bool(self.pattern and self.pattern.search(text))

    def address(self, url: str) -> str:
        """An address also names a form, so a short value, which turns up in one by chance, is left in it."""
        origin = re.match(r"[^/]*(//[^/]*)?", url)[0]  # type: ignore[index]
        rest = url.removeprefix(origin)
        if self.pattern:
            rest = self.pattern.sub(lambda found: secrets.MASK if len(found[0]) >= _SHORT else found[0], rest)
        return origin + secrets.mask(rest)

    def __call__(self, text: str) -> str:
        return secrets.mask(self.pattern.sub(secrets.MASK, text) if self.pattern else text)
