"""A write that takes SQL: the table that it is about, and the values that it should leave there."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from perdure.system import limits

ROWS = 501  # a table with so many is read in part, which proves no absence

_NAME = r"""(?:[A-Za-z_]\w*|"\w+"|`\w+`)"""
_LITERAL = r"(?:'(?:[^'\\]|'')*'|-?\d+(?:\.\d+)?(?![\w.]))"
_START = re.compile(
    rf"\s*(?:(insert)\s+into|(update)|(delete)\s+from|(create)\s+table(?:\s+if\s+not\s+exists)?"
    rf"|(drop)\s+table(?:\s+if\s+exists)?)\s+(?!or\s)({_NAME}(?:\.{_NAME})?)",
    re.IGNORECASE,
)
_ONE_CONDITION = re.compile(rf"\bwhere\s+({_NAME})\s*=\s*({_LITERAL})\s*\Z", re.IGNORECASE)
_SETTING = re.compile(rf"(?:\bset|,)\s*({_NAME})\s*=\s*(\1\s*[+-]\s*)?({_LITERAL})\s*(?=,|\bwhere\b|\Z)", re.IGNORECASE)
_ITEM = re.compile(rf"(?:\bvalues\s*\(|,\s*\(?)\s*({_LITERAL})\s*(?=[,)])", re.IGNORECASE)


class Statement(NamedTuple):
    verb: str
    table: str
    values: dict[str, Any]  # by column, and under "" those whose columns are not known
    select: str | None  # None if it is about the table itself


def parse(text: Any) -> Statement | None:
    """None for anything but one plain statement."""
    if not isinstance(text, str) or len(text) > limits.VALUE_CHARS or not (start := _START.match(text)):
        return None
    rest = text[start.end() :].rstrip().removesuffix(";")
    if ";" in re.sub(_LITERAL, "", rest):
        return None
    verb, table = "".join(filter(None, start.groups()[:-1])).lower(), start[6]
    if verb in ("create", "drop"):
        return Statement(verb, table.rpartition(".")[2].strip('"`'), {}, None)
    if verb == "insert":
        return Statement(verb, table, {"": [*map(_value, _ITEM.findall(rest))]}, f"SELECT * FROM {table} LIMIT {ROWS}")
    settings = _SETTING.findall(rest) if verb == "update" else []
    asked = {"" if by else name.strip('"`'): _value(literal) for name, by, literal in settings}
    where = ""
    # Only a name and a literal go into the read, so that it cannot call a function of the statement's.
    if (one := _ONE_CONDITION.search(rest)) and not re.search(rf"{re.escape(one[1])}\s*=", rest[: one.start()]):
        where = f" WHERE {one[1]} = {one[2]}"
    return Statement(verb, table, asked, f"SELECT * FROM {table}{where} LIMIT {ROWS}")


def _value(literal: str) -> Any:
    if literal[0] == "'":
        return literal[1:-1].replace("''", "'")
    return float(literal) if "." in literal or len(literal) > 30 else int(literal)
