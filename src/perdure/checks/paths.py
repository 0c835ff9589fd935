"""Paths into documents: dotted, with brackets, or JSONPath. One that is not understood never passes for absent."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from perdure.checks.formats import Element, Leaf
from perdure.checks.matchers import Numeral
from perdure.checks.reading import NotUnderstood, Unreadable
from perdure.errors import BadInput

ABSENT = object()
_SPELLINGS = "write it like items.0.id, items[0].id or items[*].id, or as JSONPath that starts with $"
_BRACKET = r"""\[(?:(-?\d+|\*?)|"([^"]*)"|'([^']*)')\]\.?"""


class Matches(list[Any]):
    """All that a pattern found, as against a list that is in the document."""


def is_jsonpath(path: str) -> bool:
    """`$schema` and `$ref` are names."""
    return path == "$" or path.startswith(("$.", "$["))


@lru_cache(maxsize=256)
def _query(path: str) -> Any:
    import jsonpath_rfc9535

    try:
        return jsonpath_rfc9535.compile(path)
    except (jsonpath_rfc9535.JSONPathError, RecursionError) as error:
        raise BadInput(f"`at` is not valid JSONPath: {error}") from None


def validate(path: str) -> None:
    """Refuse what no document could make sense of. Nearly any other text may be a name in one."""
    if is_jsonpath(path):
        _query(path)
    elif path.count("[") != path.count("]") or re.search(r"\[\?|\[-?\d*:-?\d*\]", path):
        raise BadInput(f"`at` is not a path that perdure understands: {path:.80}; {_SPELLINGS}")


def select(root: Any, path: str) -> Any:
    """What is at `path`: a value, `Matches` or ABSENT."""
    if not is_jsonpath(path) or (isinstance(root, dict) and "$" in root):
        return _walk(root, path, is_root=True)
    query = _query(path)
    found = query.find(_for_queries(root)).values()
    if not query.singular_query():
        return Matches(found)
    return found[0] if found else ABSENT


def _for_queries(value: Any) -> Any:
    """JSONPath compares by type. An XML leaf with attributes becomes a table, with its text as `#text`."""
    if isinstance(value, Numeral):
        return value.plain()
    if isinstance(value, Leaf) and value.attributes:
        return value.attributes | {"#text": str(value)}
    if isinstance(value, dict):
        return {name: _for_queries(one) for name, one in value.items()}
    return [*map(_for_queries, value)] if isinstance(value, list) else value


def pick(value: Any, path: str) -> Any:
    """The value at a dotted path, or ABSENT wherever `select` would raise."""
    try:
        return _walk(value, path)
    except Unreadable:
        return ABSENT


def _walk(value: Any, path: str, *, is_root: bool = False) -> Any:
    """A name that has dots or brackets of its own, like `db.port`, wins over any other reading of it."""
    table = value.attributes if isinstance(value, Leaf) else value if isinstance(value, dict) else None
    if table is not None:
        if path in table:
            return table[path]
        cuts = [cut for cut, char in enumerate(path) if char in ".[" and path[:cut] in table]
        for cut in cuts:
            if (found := _walk(table[path[:cut]], path[cut + (path[cut] == ".") :])) is not ABSENT:
                return found
        if cuts:
            return ABSENT
    if bracket := re.match(_BRACKET, path):
        rest = path[bracket.end() :]
        if bracket[1] is None:
            name = bracket[2] if bracket[2] is not None else bracket[3]
            return _then(table.get(name, ABSENT), rest) if table is not None else _unknown(value, path, is_root)
        head = bracket[1] or "*"
    else:
        head, rest = re.match(r"([^.\[]*)\.?(.*)", path, re.DOTALL).groups()  # type: ignore[union-attr]
    items = value if isinstance(value, list) else [value] if isinstance(value, Element | Leaf) else None
    if head == "*" and items is None and table is not None and (bracket or rest or is_root):
        items = [*table.values()]
    if items is not None and head == "*":
        return _each(items, rest)
    if items is not None and head.removeprefix("-").isdecimal():
        return _then(items[int(head)], rest) if -len(items) <= int(head) < len(items) else ABSENT
    if table is not None and bracket and head in table:
        return _then(table[head], rest)
    return _unknown(value, path, is_root)


def _then(value: Any, rest: str) -> Any:
    return _walk(value, rest) if rest and value is not ABSENT else value


def _each(items: list[Any], rest: str) -> Matches:
    found = [one for item in items if (one := _then(item, rest)) is not ABSENT]
    if items and not found:
        raise Unreadable(f"none of its {len(items):,} items has `{rest:.80}`")
    return Matches(inner for one in found for inner in (one if isinstance(one, Matches) else [one]))


def _unknown(value: Any, path: str, is_root: bool) -> Any:
    """ABSENT, unless the path looks meant for what is there in a way that perdure does not know."""
    if isinstance(value, list) and value:
        raise NotUnderstood(f"`{path:.80}` is applied to a list, which has no names; {_SPELLINGS}")
    if not isinstance(value, dict):
        return ABSENT
    head = path.partition(".")[0]
    word = re.search(r"[\w-]+", path)
    if word and word[0] in value and (not head or re.search(r"[/\[\]|()\s>]", head)):
        raise NotUnderstood(f"`{path:.80}` is in a spelling that perdure does not know; {_SPELLINGS}")
    if is_root and len(value) == 1 and isinstance(next(iter(value.values())), Element):
        raise NotUnderstood(f"a path into this XML starts with its root, `{next(iter(value))}`")
    return ABSENT
