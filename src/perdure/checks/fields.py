"""A read tool's reply as named fields, so that two replies can be compared without keeping either.

A field is all the values at one path, whatever their places in lists. Text has a field for each label, as in
`Status: open`, and one for its other lines. Fields are known by hashes, since a path can hold what a user wrote.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from perdure.checks import answers
from perdure.checks.tool_names import words
from perdure.system import clock, limits, values

_MOST = 256  # the fields after so many are taken as one
_NOW_SECONDS = 120
_LABELLED = re.compile(r"\W{0,6}([A-Za-z][\w ]{0,39})\W{0,3}:\W{0,2}? +(\S.*)")
_NEXT_LABEL = re.compile(r"(?:[,;]| \|) (?=\W{0,2}[A-Za-z][\w ]{0,39}\W{0,2}: )")
_ONE_NUMBER = re.compile(r"(\D{0,40}?)(-?\d{1,15}(?:\.\d{1,17})?)(\D{0,40})")
_AN_ID = re.compile(r"\d{3}|^\d|[@/ ]")  # as the key of a table
_TIME = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)?[T ]?(?P<time>\d\d:\d\d(?(date)(?::\d\d)?|:\d\d))(?:[.,]\d+)?"
    r"(?P<zone>Z|[+-]\d\d:?\d\d)?"
    r"|(?<![\d.])(?P<epoch>[12]\d{9})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)"
    r"|(?P<age>\b(?:\d{1,4} ?[a-z]{1,7} ago|just now)\b)"
)
_OF_THE_REPLY = re.compile(
    r"(?:now|as of|took|ttl|nonce|accessed|(?:uptime|elapsed|latency)(?: \w+)?|(?:request|trace|correlation) id"
    r"|(?:server|current) time|(?:generated|retrieved|fetched) at)"
)


class Leaf(NamedTuple):
    field: str
    name: tuple[str, ...]
    value: Any
    row: dict[str, Any] | None  # the nearest table around it that is an item of a list
    lists: int  # how many lists it is in
    is_item: bool  # it stands directly in a list
    key: str = ""  # the ids that its path left out
    top: str | None = None  # the first label of its path


def short(text: str, size: int = 4) -> str:
    return blake2b(text.encode(errors="backslashreplace"), digest_size=size).hexdigest()


@lru_cache(maxsize=4096)
def _field(path: str) -> str:
    return short(path, 3)


WHOLE = _field("")


def document(reply: Any) -> Any:
    """Many tools give data as text: JSON, or what Python prints."""
    if not isinstance(reply, str) or reply.lstrip()[:1] not in ("{", "["):
        return reply
    if (parsed := answers.as_json(reply)) is None and len(reply) < limits.MIB:
        import ast

        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return values.plain(ast.literal_eval(reply.strip()), "it")
    return reply if parsed is None else parsed


@lru_cache(maxsize=4096)
def _step(path: str, label: str) -> tuple[str, bool, tuple[str, ...]]:
    """The path below a label, whether the label is an id and so left out of it, and the label's words."""
    is_an_id = _AN_ID.search(label) is not None
    return f"{path}.{'*' if is_an_id else label}", is_an_id, words(label)


def leaves(root: Any) -> list[Leaf]:
    if isinstance(root, str):
        return [_line(part) for line in root.splitlines() for part in _NEXT_LABEL.split(line)]
    found: list[Leaf] = []
    top = None

    def walk(node: Any, path: str, name: tuple[str, ...], row: Any, lists: int, is_item: bool, key: str) -> None:
        nonlocal top
        if isinstance(node, dict):
            for label, inner in node.items():
                top = top if path else label
                below, is_an_id, called = _step(path, label)
                walk(
                    inner, below, called, node if is_item else row, lists, False, f"{key}/{label}" if is_an_id else key
                )
        elif isinstance(node, list):
            for item in node:
                walk(item, f"{path}[]", name, row, lists + 1, True, key)
        if not (node and isinstance(node, dict | list)) and (key or not isinstance(node, dict | list)):
            found.append(Leaf(_field(path), name, node, row, lists, is_item, key, top))

    walk(root, "", (), None, 0, False, "")
    return found


def _line(line: str) -> Leaf:
    if labelled := _LABELLED.fullmatch(line):
        return Leaf(_field(f".{labelled[1]}"), words(labelled[1]), labelled[2], None, 0, False)
    return Leaf(WHOLE, (), line, None, 0, False)


def spelled(value: Any) -> str:
    """The same for 5 and 5.0, and for sums that differ only by rounding."""
    if isinstance(value, float):
        value = round(value, 8)
        return str(int(value) if value.is_integer() else value)
    return str(value)


def number_in(value: Any) -> re.Match[str] | None:
    """A number, or a text such as `$12.50` that has just one."""
    return _ONE_NUMBER.fullmatch(spelled(value)) if type(value) in (int, float, str) else None


def moved_by(value: Any, amount: float) -> set[str]:
    """How such a value may be spelled with `amount` added."""
    if not (found := number_in(value)):
        return set()
    total, places = float(found[2]) + amount, len(found[2].partition(".")[2])
    ways = (
        spelled(total),
        str(round(total, 8)),
        f"{total:.{places}f}" if round(total, places) == round(total, 8) else "",
    )
    return {f"{found[1]}{one}{found[3]}" for one in ways if one}


def hash_of(texts: list[str]) -> str:
    return short("\0".join(texts))


def hashes(found: list[Leaf], noise: Collection[str], clocks: Collection[str]) -> dict[str, str]:
    """Without the fields that are `noise`, and without the times in those that are `clocks`."""
    texts: dict[str, list[str]] = {}
    for leaf in found:
        if leaf.field not in noise:
            text = _TIME.sub("", spelled(leaf.value)) if leaf.field in clocks else spelled(leaf.value)
            field = leaf.field if leaf.field in texts or len(texts) < _MOST else "rest"
            texts.setdefault(field, []).append(leaf.key + text)
    return {field: hash_of(some) for field, some in texts.items()}


@lru_cache(maxsize=4096)
def _is_of_the_reply(name: tuple[str, ...]) -> bool:
    return _OF_THE_REPLY.fullmatch(" ".join(name)) is not None


def noise_by_name(found: list[Leaf]) -> set[str]:
    return {leaf.field for leaf in found if _is_of_the_reply(leaf.name)}


def noise_between(first: list[Leaf], second: list[Leaf]) -> set[str]:
    """What differs between two reads with no write between them. If their shapes differ, someone else did write."""
    if [leaf.field for leaf in first] != [leaf.field for leaf in second]:
        return set()
    pairs = zip(first, second, strict=True)
    return {one.field for one, other in pairs if one.value != other.value and not _differ_in_time(one, other)}


def _differ_in_time(one: Leaf, other: Leaf) -> bool:
    """Then `clocks` has the field, and the rest of its text still counts."""
    return _tells_the_time(other.value) and _TIME.sub("", str(one.value)) == _TIME.sub("", str(other.value))


def clocks_in(found: list[Leaf]) -> set[str]:
    """The fields that give the present time. Two quick reads do not find one that counts in seconds."""
    return {leaf.field for leaf in found if _tells_the_time(leaf.value)}


def _tells_the_time(value: Any) -> bool:
    if isinstance(value, str):
        is_plain = ":" not in value and not (10 <= len(value) <= 24 or _has_an_age(value))
    else:
        is_plain = not isinstance(value, int | float) or abs(value) < 10**9
    return not is_plain and any(map(_is_now, _TIME.finditer(str(value))))


def _has_an_age(text: str) -> bool:
    return " ago" in text or "just now" in text


def is_a_time(value: Any) -> bool:
    return _TIME.fullmatch(str(value)) is not None


def _is_now(found: re.Match[str]) -> bool:
    if found["age"]:
        return True
    now = clock.now()
    if found["epoch"]:
        return abs(int(found["epoch"]) - now) < _NOW_SECONDS
    return any(abs(moment - now) < _NOW_SECONDS for moment in _moments(found, now))


def _moments(found: re.Match[str], now: float) -> Iterator[float]:
    """A time with no zone is taken as UTC and as local, and one with no date as today's."""
    for zone in (UTC, None):
        day = found["date"] or datetime.fromtimestamp(now, zone).date().isoformat()
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(f"{day}T{found['time']}{found['zone'] or ''}")
            yield moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def without(root: Any, noise: Collection[str], path: str = "") -> Any:
    """The reply without its noise."""
    if not noise:
        return root
    if isinstance(root, dict):
        steps = {label: _step(path, label)[0] for label in root}
        return {label: without(root[label], noise, at) for label, at in steps.items() if _field(at) not in noise}
    return [without(item, noise, f"{path}[]") for item in root] if isinstance(root, list) else root
