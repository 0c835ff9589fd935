"""The values that a write was given, and where a read tool's reply shows them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perdure.checks import digests, fields, matchers
from perdure.checks.fields import Leaf
from perdure.checks.habits import Asked
from perdure.checks.tool_names import is_id, names_a_thing, words
from perdure.system import limits, secrets

_MOST = 50
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d)(?::00(?:\.0+)?|(:\d\d)(?:\.0+)?)?(?:z|\+00:?00)?")


def of(arguments: Mapping[str, Any], *, secret: bool = False) -> list[Asked]:
    """Of very many, the first and the last, which shows a write that stopped half way."""
    found = [one for arg, value in arguments.items() for one in _scalars(arg, arg, value, many=False)]
    found = found if len(found) <= _MOST else found[: _MOST // 2] + found[-_MOST // 2 :]
    for one in found:
        if isinstance(text := one["value"], str) and (
            (secret and not names_a_thing(one["name"]))
            or len(text) > limits.EXCERPT_CHARS
            or secrets.mask_value(text, name=one["name"]) != text
        ):
            one["value"] = digests.of_text(text)
        one["name"] = secrets.mask(one["name"][: limits.EXCERPT_CHARS])
    return found


def is_all_of(value: Any) -> bool:
    """Whether `of` has all that these arguments ask for. A null may clear a field, and a list replace a longer one."""

    def count(one: Any) -> int:
        if isinstance(one, dict) and one:
            return sum(map(count, one.values()))
        return _MOST + 1 if one is None or isinstance(one, dict | list) else 1

    return not value or count(value) <= _MOST


def _scalars(arg: str, name: str, value: Any, *, many: bool) -> Iterator[Asked]:
    if isinstance(value, dict):
        for label, inner in value.items():
            yield from _scalars(arg, label, inner, many=False)
    elif isinstance(value, list):
        for item in value:
            yield from _scalars(arg, name, item, many=True)
    elif value is not None:
        yield Asked(arg=arg, name=name, value=value, many=True) if many else Asked(arg=arg, name=name, value=value)


def name_of(asked: Asked) -> tuple[str, ...]:
    name = words(asked["name"])
    return name[1:] if name[1:] and name[0] == "new" and not asked.get("many") else name


def _folded(value: Any) -> str:
    """A time is the same with its zero seconds, and with its zone if that is UTC."""
    text = _in_words(value)
    return f"{moment[1]}t{moment[2]}{moment[3] or ''}" if (moment := _MOMENT.fullmatch(text)) else text


def _in_words(value: Any) -> str:
    """A server may well trim a text, change its case, or give a number as text."""
    if isinstance(value, str):
        text = value.strip().casefold()
        return text.rstrip("0").rstrip(".") if "." in text and text.replace(".", "", 1).isdecimal() else text
    return fields.spelled(value).casefold()


def is_equal(asked: Asked, value: Any) -> bool:
    if digests.is_digest(asked["value"]):
        return digests.stands_for(asked["value"], value)
    return _folded(asked["value"]) == _folded(value)


def is_exactly(asked: Asked, value: Any) -> bool:
    return matchers.same(value, asked["value"])


def is_telling(asked: Asked) -> bool:
    """Whether it is unlikely to stand in a field of another name by chance."""
    if isinstance(value := asked["value"], str):
        return len(value.strip()) >= (2 if value.strip().isdecimal() else 3)
    return not isinstance(value, bool) and (abs(value) >= 10 or value != int(value))


def times_in(asked: Asked, text: str) -> int:
    """As whole words."""
    if digests.is_digest(asked["value"]):
        return digests.times_in(asked["value"], text)
    if not (wanted := _in_words(asked["value"])) or wanted not in (text := text.casefold()):
        return int(not wanted and not text.strip())
    before, after = (r"(?<!\w)" * wanted[0].isalnum()), (r"(?!\w)" * wanted[-1].isalnum())
    return len(re.findall(before + re.escape(wanted) + after, text))


def _is_akin(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """As `reason` and `cancel_reason` are. A bare value has no name to go against it."""
    size = min(len(one), len(other))
    return not size or one[-size:] == other[-size:]


def contradicts(row: Mapping[str, Any], asked: Sequence[Asked]) -> bool:
    """Whether a row has a field with the name of an argument, and a value that the write was not given."""
    for label, value in row.items():
        if value is not None and not isinstance(value, dict | list):
            same = [one for one in asked if name_of(one) == words(label) and "many" not in one]
            if same and not any(is_equal(one, value) for one in same):
                return True
    return False


class Index:
    """The leaves of a reply, by their values."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self._by_value: dict[str, list[Leaf]] = {}
        self._texts = [leaf for leaf in leaves if isinstance(leaf.value, str)]
        self._prose = [leaf for leaf in self._texts if " " in leaf.value or "\n" in leaf.value]
        for leaf in leaves:
            self._by_value.setdefault(_folded(leaf.value), []).append(leaf)

    def showing(self, asked: Asked) -> list[Leaf]:
        """A leaf comes once for each time that it has the value."""
        if digests.is_digest(asked["value"]):
            return [leaf for leaf in self._texts for _ in range(times_in(asked, leaf.value))]
        equal = self._by_value.get(_folded(asked["value"]), [])
        is_text = isinstance(asked["value"], str)
        if not is_telling(asked):
            may_be_bare = is_text or asked.get("many")
            return [leaf for leaf in equal if _is_akin(leaf.name, name_of(asked)) or (leaf.is_item and may_be_bare)]
        prose = [leaf for leaf in self._prose if leaf not in equal] if is_text else []
        return equal + [leaf for leaf in prose for _ in range(times_in(asked, leaf.value))]


def rows_with(root: Any, marks: Sequence[Asked]) -> Any:
    """The rows of a listing that carry any of a write's own values and contradict none. Of text, its lines."""
    if isinstance(root, str):
        return "\n".join(line for line in root.splitlines() if _is_marked_line(line, marks))
    return [*_rows(root, marks, [_folded(one["value"]) for one in marks])]


def _is_marked_line(line: str, marks: Sequence[Asked]) -> bool:
    """The 2 of `priority: 2` is not the id of a line that says `id: 7`."""
    if not any(times_in(one, line) for one in marks):
        return False
    ids = [
        (one, leaf) for leaf in fields.leaves(line) for one in marks if is_id(one["name"]) and name_of(one) == leaf.name
    ]
    return not ids or any(times_in(one, leaf.value) for one, leaf in ids)


def _rows(node: Any, marks: Sequence[Asked], needles: Sequence[str]) -> Iterator[Any]:
    if isinstance(node, list):
        yield from (row for row in node if _may_have(row, needles) and _is_marked(row, marks))
    elif isinstance(node, dict):
        own = {label: value for label, value in node.items() if not isinstance(value, dict | list)}
        if own and _is_marked(own, marks):
            yield node
            return
        for label, inner in node.items():
            if any(is_equal(one, label) for one in marks):
                yield {"key": label, "value": inner}
            else:
                yield from _rows(inner, marks, needles)


def _may_have(row: Any, needles: Sequence[str]) -> bool:
    """A quick test, which passes over most rows of a long listing."""
    text = str(row).casefold()
    return any(one in text or not one.replace(" ", "").isalnum() for one in needles)


def _is_marked(row: Any, marks: Sequence[Asked]) -> bool:
    if isinstance(row, dict) and contradicts(row, marks):
        return False
    return any(map(Index(fields.leaves([row])).showing, marks))
