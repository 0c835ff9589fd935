"""A tool call's arguments as JSON, as a digest and as a line for people."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

Arguments = Mapping[str, Any]

_ARGUMENT_CHARS = 120
_INTENT_CHARS = 1_000


def plain(value: Any) -> Any:
    """JSON that is the same in the next process: with sets in order, and without addresses."""
    from pydantic import BaseModel  # each of the frameworks brings it
    from pydantic_core import to_jsonable_python

    if isinstance(value, Mapping | BaseModel):
        return {str(name): plain(item) for name, item in dict(value).items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, Iterator):  # reading it would leave nothing for the tool
        return type(value).__name__
    return to_jsonable_python(value, fallback=lambda item: re.sub(r" at 0x[0-9a-f]+", "", str(item)), bytes_mode="hex")


def digest(*parts: Any) -> str:
    return sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:32]


def spelled(name: str, arguments: Arguments) -> str:
    """A long argument is left out whole, since the secret screen may not know half a credential."""
    text = ""
    for label, value in arguments.items():
        shown = json.dumps(plain(value), ensure_ascii=False)
        fits = len(shown) <= _ARGUMENT_CHARS and len(text) + len(shown) <= _INTENT_CHARS
        text += f", {label}={shown if fits else '…'}"
    return f"{name}({text[2:][: 2 * _INTENT_CHARS]})"
