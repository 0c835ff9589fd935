"""A caller's `where` as a condition on a column of JSON. Its names and values reach the store only as parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from perdure.errors import BadInput, TooLarge
from perdure.system import values
from perdure.system.text import suggest

_ORDERINGS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$contains")
# As the view `labels_of_meta` keeps a value, given here as JSON.
_ATOM = """(SELECT CASE WHEN typeof(x) != 'text' THEN x WHEN x GLOB '[-0-9]*' AND json_valid(x) THEN x + 0
    ELSE substr(x, 1, 64) END FROM (SELECT {} ->> '$' AS x))"""
_MOST_VALUES, _DEEPEST = 300, 8  # SQLite bounds the depth of an expression


class Sql(NamedTuple):
    text: str
    parameters: tuple[Any, ...] = ()


def joined(parts: Iterable[Sql], by: str = "AND") -> Sql:
    listed = [*parts] or [Sql("1 = 1" if by == "AND" else "1 = 0")]
    text = f" {by} ".join(part.text for part in listed)
    return Sql(f"({text})", tuple(one for part in listed for one in part.parameters))


def _sql(template: str, *parts: object) -> Sql:
    """Each `{}` takes a piece of SQL, or any other value as a parameter."""
    pieces = [part if isinstance(part, Sql) else Sql("?", (part,)) for part in parts]
    return Sql(template.format(*(piece.text for piece in pieces)), joined(pieces).parameters)


def matching(column: str, where: object, name: str) -> Sql:
    """`name` is what the caller calls it."""
    if not isinstance(where, Mapping):
        raise BadInput(f'{name} must be a table like {{"project": "shop"}}, not {type(where).__name__}')
    wanted = values.bounded(where, name)
    if _size(wanted, name, 0) > _MOST_VALUES:
        raise TooLarge(f"{name} has more than {_MOST_VALUES} values")
    if stray := [field for field in wanted if field.startswith("$")]:
        raise BadInput(f'{name} has `{stray[0]:.40}` in place of a field; write it like {{"n": {{"$gt": 1}}}}')
    try:
        # Looking for a text is several times faster than parsing, and rules out most rows.
        hints = [_sql("instr({}, {}) > 0", Sql(column), values.dumps(text)) for text in _needed_texts(wanted)]
        return joined([*hints, *(_passes(_field(Sql(column), field), one) for field, one in wanted.items())])
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def labels(where: Mapping[str, Any]) -> Iterator[Sql]:
    """For a valid `where`, conditions on `memory_labels`. Each finds every memory that passes, and perhaps others."""
    for field, wanted in where.items():
        asked = wanted if isinstance(wanted, dict) else {"$eq": wanted}
        if not any(operator.startswith("$") for operator in asked):
            yield from labels(asked)
            continue
        named = _sql("name IN ({}, {})", field, field.rpartition(".")[2])
        for operator, other in asked.items():
            options = other if operator == "$in" else [other] if operator in ("$eq", "$contains") else []
            if options and all(isinstance(one, str | int | float) for one in options):
                atoms = joined((_sql(_ATOM, values.dumps(one)) for one in options), ",")
                yield _sql("{} AND atom IN {}", Sql("name = ''") if operator == "$contains" else named, atoms)
        bounds = [
            (_ORDERINGS[one][0], at) for one, at in asked.items() if one in _ORDERINGS and not isinstance(at, str)
        ]
        if bounds:
            within = (_sql(f"atom {sign}= CAST({{}} AS NUMERIC)", values.dumps(at + 0)) for sign, at in bounds)
            below_text = [] if "<" in dict(bounds) else [Sql("atom < ''")]
            yield joined([named, *within, *below_text])


def _size(value: Any, name: str, depth: int) -> int:
    if depth > _DEEPEST:
        raise TooLarge(f"{name} is nested more than {_DEEPEST} deep")
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if isinstance(value, dict) and "\0" in "".join(value):
        raise BadInput(f"{name} has a field whose name is binary data, not text")
    return sum(_size(one, name, depth + 1) for one in inner) or 1


def _needed_texts(wanted: Any) -> list[str]:
    if isinstance(wanted, dict):
        needed = (one for field, one in wanted.items() if field in ("$eq", "$contains") or field[:1] != "$")
        return [text for one in needed for text in _needed_texts(one)]
    return [wanted] if isinstance(wanted, str) else []


def _at(document: Sql, *steps: str | int) -> Sql:
    """As JSON text, or NULL where there is nothing."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{values.dumps(step)}" for step in steps)
    return _sql("({} -> {})", document, f"${path}")


def _field(document: Sql, name: str) -> Sql:
    """A name with dots is the field of that very name, or else a path."""
    if "." not in name:
        return _at(document, name)
    return _sql("coalesce({}, {})", _at(document, name), _at(document, *name.split(".")))


def _starts(found: Sql, characters: str) -> Sql:
    return _sql(f"instr('{characters.replace('{', '{{')}', substr({{}}, 1, 1)) > 0", found)


def _passes(found: Sql, wanted: Any) -> Sql:
    if not isinstance(wanted, dict):
        return _equals(found, wanted)
    if any(name.startswith("$") for name in wanted):
        return joined(_compares(found, name, other) for name, other in wanted.items())
    return joined([_starts(found, "{"), *(_passes(_at(found, name), inner) for name, inner in wanted.items())])


def _as_number(found: Sql, sign: str, number: float) -> Sql:
    """As in Python, true is 1. A number that is stored as text is ordered as a number, but equals none."""
    is_number = _starts(found, "-0123456789tf")
    if sign != "=":
        text = _sql("""trim({}, '"')""", found)
        is_number = joined([is_number, joined([_starts(text, "-0123456789"), _sql("json_valid({})", text)])], "OR")
    # The comparison comes first, as it rules out most rows. It takes any other value for 0.
    compares = _sql(f"json_extract({{}}, '$') + 0 {sign} CAST({{}} AS NUMERIC)", found, values.dumps(number + 0))
    return joined([compares, is_number])


def _equals(found: Sql, wanted: Any) -> Sql:
    if isinstance(wanted, int | float):
        return _as_number(found, "=", wanted)
    if not isinstance(wanted, dict | list):
        return _sql("coalesce({}, 'null') = (CAST({} AS TEXT) -> '$')", found, values.dumps(wanted))
    members = wanted.items() if isinstance(wanted, dict) else enumerate(wanted)
    size = _sql(f"(SELECT count(*) FROM json_each({{}}, '$')) = {len(wanted)}", found)
    shape = _starts(found, "{" if isinstance(wanted, dict) else "[")
    return joined([shape, size, *(_equals(_at(found, step), inner) for step, inner in members)])


def _compares(found: Sql, operator: str, other: Any) -> Sql:
    if operator in ("$ne", "$nin"):
        return _sql("({}) IS NOT TRUE", _compares(found, "$eq" if operator == "$ne" else "$in", other))
    if operator == "$eq":
        return _equals(found, other)
    if operator == "$in":
        if not isinstance(other, list):
            raise BadInput(f"$in and $nin take a list, not {other!r:.40}")
        return joined((_equals(found, one) for one in other), "OR")
    if operator == "$contains":
        item = _equals(_sql("({} -> item.fullkey)", found), other)
        has_it = _sql("EXISTS (SELECT 1 FROM json_each({}, '$') item WHERE {})", found, item)
        return joined([_starts(found, "["), has_it])
    if operator not in _ORDERINGS:
        raise BadInput(f"there is no operator {operator:.40}; {suggest(operator, _OPERATORS)}")
    if isinstance(other, int | float):
        return _as_number(found, _ORDERINGS[operator], other)
    if not isinstance(other, str) or "\0" in other:
        raise BadInput(f"{operator} takes a number or text, not {other!r:.40}")
    return joined([_starts(found, '"'), _sql(f"json_extract({{}}, '$') {_ORDERINGS[operator]} {{}}", found, other)])
