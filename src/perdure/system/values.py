"""JSON values: strict for what a caller asks to store, forgiving for what a tool returns."""

from __future__ import annotations

import json
import math
import os
import re
from _json import encode_basestring, encode_basestring_ascii, make_encoder
from collections.abc import Callable, Mapping
from datetime import date, time
from enum import Enum
from hashlib import sha256
from typing import Any

from perdure.errors import BadInput, TooLarge
from perdure.system import limits
from perdure.system.text import storable

_spaced = json.JSONEncoder(ensure_ascii=False).encode


def _compact(quote: Callable[[str], str], *, sort_keys: bool) -> Callable[[Any], str]:
    """As `json.dumps` with no spaces. That builds its C encoder for each call, which is most of a short one's time."""
    chunks = make_encoder(None, json.JSONEncoder().default, quote, None, ":", ",", sort_keys, False, True)
    return lambda value: "".join(chunks(value, 0))


dumps = _compact(encode_basestring, sort_keys=False)
_canonical = _compact(encode_basestring_ascii, sort_keys=True)


def digest(value: Any) -> str:
    return sha256(_canonical(value).encode()).hexdigest()


def plain(value: Any, name: str, *, strict: bool = False) -> Any:
    """`value` as JSON types. Unless `strict`, an object with no JSON form becomes its text."""
    if value is None or (type(value) is int and value.bit_length() < 64):
        return value
    nodes_left = limits.NODES

    def convert(item: Any, depth: int) -> Any:
        nonlocal nodes_left
        nodes_left -= 1
        if depth > limits.NESTING:
            raise TooLarge(f"{name} is nested more than {limits.NESTING} deep")
        if nodes_left < 0:
            raise TooLarge(f"{name} holds more than {limits.NODES:,} values")
        if item is None or item is True or item is False or (type(item) is str and item.isascii()):
            return item
        if isinstance(item, Enum):
            return convert(item.value, depth + 1)
        if isinstance(item, str):
            return storable(item)
        if isinstance(item, int):
            if item.bit_length() > 10_000:
                raise TooLarge(f"{name} holds a number of more than 3,000 digits")
            return item
        if isinstance(item, float) and math.isfinite(item):
            return item
        if isinstance(item, Mapping):
            return {storable(str(key)): convert(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [convert(inner, depth + 1) for inner in item]
        if isinstance(item, date | time):
            return item.isoformat()
        if isinstance(item, os.PathLike):
            return storable(os.fsdecode(item))
        if hasattr(item, "as_integer_ratio") and not isinstance(item, float):  # a Decimal, kept exact as text
            return str(item)
        if strict:
            raise BadInput(f"{name} must be JSON data; {item!r:.60} is not")
        return convert(_stand_in(item), depth + 1)

    return convert(value, 0)


def _stand_in(item: Any) -> Any:
    if hasattr(type(item), "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)
    if isinstance(item, bytes | bytearray):
        return item.decode("utf-8", "backslashreplace")
    if callable(getattr(type(item), "model_dump", None)):
        return item.model_dump()
    return str(item)


def bounded(value: Any, name: str) -> Any:
    """`value` as JSON types, if it has an exact JSON form of a size that may be stored."""
    converted = plain(value, name, strict=True)
    if (size := len(as_text(converted))) > limits.VALUE_CHARS:
        raise TooLarge(f"{name} takes {size:,} characters as JSON; the limit is {limits.VALUE_CHARS:,}")
    return converted


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) or type(value) is int else _spaced(value)


def table(text: str, name: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise BadInput(f'{name} must be a JSON object like {{"project": "shop"}}, not {text!r:.80}')
    return found


def flag(value: object, name: str) -> bool:
    if isinstance(value, str):
        value = {"true": True, "false": False}.get(value.strip().lower(), value)
    if not isinstance(value, bool):
        raise BadInput(f"`{name}` must be true or false, not {value!r:.80}")
    return value


def size(value: object, name: str) -> int:
    """Bytes, for a whole number or text such as `500k`, `100MB` or `2GiB`. Units count in 1,024s."""
    if isinstance(value, str) and (spelled := re.fullmatch(r"(\d{1,12}) ?([kmgt]?)i?b?", value.strip().lower())):
        value = int(spelled[1]) * 1024 ** " kmgt".index(spelled[2] or " ")
    if not isinstance(value, int) or isinstance(value, bool) or value < 0:
        raise BadInput(f"`{name}` must be a size, like 500k, 100MB or 2GB, not {value!r:.80}")
    return value


def whole(value: object, name: str, low: int, high: int) -> int:
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise BadInput(f"`{name}` must be a whole number from {low:,} to {high:,}, not {value!r:.80}")
    return value
