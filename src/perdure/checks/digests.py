"""Expected values that are too large or too sensitive to store. A digest stands in their place, and is still text."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from typing import Any

from perdure.system import limits, secrets, values
from perdure.system.text import comparable

_OF_TEXT = re.compile(r"\(text of (\d+) characters, sum (\d+), sha256 ([0-9a-f]{64})\)")
_OF_DATA = re.compile(r"\(data with sha256 ([0-9a-f]{64})\)")
_LONG_CHARS = 1_000
_MOST_HASHED_CHARS = 1024 * limits.MIB


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def of_text(text: str) -> str:
    """The sum of its characters lets a search skip nearly every place in a longer text."""
    text = comparable(text)
    return f"(text of {len(text)} characters, sum {sum(map(ord, text))}, sha256 {_sha256(text)})"


def is_digest(value: Any) -> bool:
    return type(value) is str and value[:1] == "(" and bool(_OF_TEXT.fullmatch(value) or _OF_DATA.fullmatch(value))


def storable(value: Any, *, name: str | None, whole: bool) -> Any:
    """`name` is the label that it goes by. If it is compared `whole`, one digest can stand for a table or a list."""
    if value is None or isinstance(value, int | float):
        return value
    is_large = len(values.as_text(value)) > limits.VALUE_CHARS

    def kept(item: Any, label: str | None) -> Any:
        if isinstance(item, dict):
            return {key: kept(inner, key) for key, inner in item.items()}
        if isinstance(item, list):
            return [kept(inner, None) for inner in item]
        is_long = is_large and isinstance(item, str) and len(item) > _LONG_CHARS
        return of_text(item) if is_long or secrets.mask_value(item, name=label) != item else item

    smaller = kept(value, name)
    if is_large and whole and len(values.as_text(smaller)) > limits.VALUE_CHARS:
        return f"(data with sha256 {values.digest(value)})"
    return smaller


def stands_for(digest: str, seen: Any) -> bool:
    if found := _OF_TEXT.fullmatch(digest):
        return seen == digest or (isinstance(seen, str) and _sha256(comparable(seen)) == found[3])
    if isinstance(seen, str):
        with suppress(ValueError, RecursionError):
            seen = json.loads(comparable(seen))
    return seen == digest or values.digest(seen) in digest


def times_in(digest: str, text: str) -> int:
    if not (found := _OF_TEXT.fullmatch(digest)) or len(text) < (size := int(found[1])):
        return 0
    if len(text) <= size + 1 and stands_for(digest, text):
        return 1
    import numpy

    codes = numpy.frombuffer(("\0" + text).encode("utf-32-le", "surrogatepass"), numpy.uint32)
    sums = numpy.cumsum(codes, dtype=numpy.uint32)  # they wrap, and so do their differences
    times = end = hashed = 0
    for start in numpy.flatnonzero(sums[size:] - sums[: len(sums) - size] == int(found[2]) % 2**32).tolist():
        if start >= end:
            if (hashed := hashed + size) > _MOST_HASHED_CHARS:
                raise TimeoutError
            if _sha256(text[start : start + size]) == found[3]:
                times, end = times + 1, start + size
    return times
