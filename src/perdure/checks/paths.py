"""Paths into documents: dotted, with brackets, or JSONPath. One that is not understood never passes for absent."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from perdure.checks.formats import Element, Leaf
from perdure.checks.matchers import Numeral, number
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
    is_query = is_jsonpath(path) and not (isinstance(root, dict) and "$" in root)
    found = _find(root, path) if is_query else _walk(root, path, is_root=True)
    if found is ABSENT and not re.search(r"""\[["']""", path):  # quotes in brackets leave no doubt what is meant
        if is_query:
            _refuse_a_missing_root(root, path[2:])
        if (names := _spelled_otherwise(root, _words(path))) is not None:
            meant = "".join(f"[{json.dumps(name, ensure_ascii=False)}]" for name in names)
            # A plain path may yet come to hold, since an action can rewrite the document in that shape.
            error = Unreadable if ".".join(_words(path)) == path else NotUnderstood
            raise error(f"nothing is at `{path:.80}` as perdure reads it; it may mean {meant:.200}")
    return found


def _words(path: str) -> list[str]:
    """Without the signs by which other tools quote and join names."""
    return re.findall(r"""[^\s.:"'\\{}\[\]]+""", re.sub(r"^\$(?=.*\.)", "", path))


def _spelled_otherwise(value: Any, words: list[str]) -> list[str | int] | None:
    """The steps to a value whose path has these words."""
    if not words:
        return []
    steps: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, dict):
        steps = ((name, one) for name, one in value.items() if words[0] in name)
    elif isinstance(value, list) and words[0].isdecimal() and int(words[0]) < len(value):
        steps = [(int(words[0]), value[int(words[0])])]
    for step, inner in steps:
        own = _words(str(step))
        if own and own == words[: len(own)] and (rest := _spelled_otherwise(inner, words[len(own) :])) is not None:
            return [step, *rest]
    return None


def _find(root: Any, path: str) -> Any:
    query = _query(path)
    found = query.find(_for_queries(root)).values()
    if not found and _is_xml(root):
        found = query.find(_for_queries(root, lists=re.findall(r"""([\w-]+)\[(?!["'])""", path))).values()
    # JSONPath compares by type, and many a service gives as text the id that it was sent as a number.
    if not found and "[?" in path and any(query.find(_for_queries(root, one)) for one in (_as_number, _as_text)):
        raise NotUnderstood("its filter compares text with a number, which JSONPath never finds equal; use `where`")
    if not query.singular_query():
        return Matches(found)
    return found[0] if found else ABSENT


def _as_number(value: Any) -> Any:
    amount = number(value) if isinstance(value, str) else None
    return value if amount is None else int(amount) if amount == amount.to_integral_value() else float(amount)


def _as_text(value: Any) -> Any:
    return value if number(value) is None else str(value)


def _as_written(value: Any) -> Any:
    return value.plain() if isinstance(value, Numeral) else value


def _for_queries(value: Any, scalar: Callable[[Any], Any] = _as_written, lists: Sequence[str] = ()) -> Any:
    """An XML leaf with attributes becomes a table, with its text as `#text`. A lone one of `lists` becomes a list."""
    if isinstance(value, Leaf) and value.attributes:
        value = value.attributes | {"#text": str(value)}
    if isinstance(value, dict):
        return {
            name: _for_queries([one] if name in lists and isinstance(one, Element | Leaf) else one, scalar, lists)
            for name, one in value.items()
        }
    return [_for_queries(one, scalar, lists) for one in value] if isinstance(value, list) else scalar(value)


def pick(value: Any, path: str) -> Any:
    """The value at a dotted path, or ABSENT wherever `select` would raise."""
    try:
        return _walk(value, path)
    except Unreadable:
        return ABSENT


def _walk(value: Any, path: str, *, is_root: bool = False) -> Any:
    """A name that has dots or brackets of its own, like `db.port`, wins over any other reading of it."""
    if isinstance(value, Element | Leaf) or (is_root and _is_xml(value)):
        path = re.sub(r"^(@?)[\w-]+:", r"\1", path)  # the document's names have lost their prefixes too
        if isinstance(value, Leaf) and path in ("#text", "text()"):
            return str(value)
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
    if isinstance(value, str) and re.match(r"""\s*(?:\{\s*["'\w]|\[\s*["'{])""", value):
        raise Unreadable(f"`{path:.80}` is applied to text, in which no path is followed: {value:.80}")
    if not isinstance(value, dict):
        return ABSENT
    head = path.partition(".")[0]
    word = re.search(r"[\w-]+", path)
    if word and word[0] in value and (not head or re.search(r"[/\[\]|()\s>]", head)):
        raise NotUnderstood(f"`{path:.80}` is in a spelling that perdure does not know; {_SPELLINGS}")
    if is_root:
        _refuse_a_missing_root(value, path)
    return ABSENT


def _is_xml(root: Any) -> bool:
    return isinstance(root, dict) and len(root) == 1 and isinstance(next(iter(root.values())), Element)


def _refuse_a_missing_root(root: Any, path: str) -> None:
    if _is_xml(root) and not re.match(rf"{re.escape(name := next(iter(root)))}(?:[.\[]|$)", path):
        raise NotUnderstood(f"a path into this XML starts with its root, `{name}`")
