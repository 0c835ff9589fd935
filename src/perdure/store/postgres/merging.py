"""One statement in place of the same statement from many callers.

To start a statement costs the server more than a row does, and the driver hands Python's lock to another thread twice
for each. Merging runs every caller's first statement before any caller's second. So it is only for writes that cannot
tell: those that add rows of their own, change a row that no other caller changes, or add to a count.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from perdure.store.postgres import keywords
from perdure.store.postgres.wire import Statement, array
from perdure.store.tables import touches

APPEND_ENTRY = "CALL append_entry(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"

_Rows = Sequence[Sequence[Any]]
_Merge = Callable[[_Rows], Statement]  # whose first parameter is the rows, as JSON

_GIVEN = "jsonb_array_elements(CAST(? AS jsonb)) WITH ORDINALITY AS given (cells, place)"
_BY_HAND = {
    APPEND_ENTRY: "CALL append_entries(?)",
    touches.END: f"""
        UPDATE touches SET open = 0, n = DEFAULT WHERE n = ANY (ARRAY(SELECT (SELECT max(n) FROM touches
            WHERE source = cells ->> 0 AND open = 1 AND probe = cells ->> 1 AND action = cells ->> 2)
        FROM {_GIVEN}))""",
    keywords.ADD_AND_COUNT: f"""
        WITH new AS (SELECT cells ->> 0 AS tokens, cells ->> 1 AS memory, (cells ->> 2)::bigint AS space FROM {_GIVEN}),
        added AS (INSERT INTO memory_terms SELECT (SELECT n FROM memories WHERE id = memory), tokens::tsvector FROM new)
        UPDATE spaces SET indexed = indexed + (SELECT count(*) FROM new WHERE space = spaces.n)
        WHERE n = ANY (ARRAY(SELECT space FROM new))""",
}
_INSERT = re.compile(r"INSERT INTO (\w+) \(([\w, ]+)\) VALUES \(([?\d, ]+)\)(?: RETURNING n)?")
_UPDATE = re.compile(r"UPDATE (\w+) SET (\w+ = \?(?:, \w+ = \?)*) WHERE id = \?")

_dumps = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, separators=(",", ":"), default=lambda data: "\\x" + bytes.hex(data)
).encode


def _records(columns: Sequence[str], rows: _Rows) -> str:
    return _dumps(
        [
            {
                name: +cell if type(cell) is bool else cell
                for name, cell in zip(columns, row, strict=True)
                if cell is not None
            }
            for row in rows
        ]
    )


def _insert(table: str, columns: list[str], values: list[str]) -> _Merge:
    given = [column for column, value in zip(columns, values, strict=True) if value == "?"]
    cells = ", ".join(column if value == "?" else value for column, value in zip(columns, values, strict=True))
    sql = f"INSERT INTO {table} ({', '.join(columns)}) SELECT {cells} FROM json_populate_recordset(NULL::{table}, ?)"
    return lambda rows: (sql, (_records(given, rows),))


def _update(table: str, columns: list[str]) -> _Merge:
    # The list of ids keeps a plan that was made for a small table from reading all of a large one.
    sql = f"""UPDATE {table} SET {", ".join(f"{column} = given.{column}" for column in columns)}
        FROM json_populate_recordset(NULL::{table}, ?) given WHERE {table}.id = given.id AND {table}.id = ANY (?)"""
    return lambda rows: (sql, (_records([*columns, "id"], rows), array([row[-1] for row in rows])))


@lru_cache(maxsize=2048)
def _merger(sql: str) -> _Merge | None:
    if merged := _BY_HAND.get(sql):
        return lambda rows: (merged, (_dumps(rows),))
    if found := _INSERT.fullmatch(sql):
        return _insert(found[1], found[2].split(", "), found[3].split(", "))
    if found := _UPDATE.fullmatch(sql):
        return _update(found[1], re.findall(r"\w+", found[2]))
    return None


def _merged(alike: list[Sequence[Statement]]) -> list[Statement] | None:
    merged, changers = [], dict[str, int]()
    for statements in zip(*alike, strict=True):
        sql, rows = statements[0][0], [parameters for _, parameters in statements]
        if (merge := _merger(sql)) is None:
            return None
        if _UPDATE.fullmatch(sql) and any(changers.setdefault(row[-1], who) != who for who, row in enumerate(rows)):
            return None
        merged.append(merge(rows))
    # The server refuses a NUL in JSON, and would put the text around it in its log.
    return None if any("\\u0000" in parameters[0] for _, parameters in merged) else merged


def writes(transactions: Iterable[Sequence[Statement]]) -> list[Statement]:
    """Statements that do what these would do one after another, in some order."""
    kinds: dict[tuple[str, ...], list[Sequence[Statement]]] = {}
    for statements in transactions:
        kinds.setdefault(tuple([sql for sql, _ in statements]), []).append(statements)
    result: list[Statement] = []
    for alike in kinds.values():
        merged = _merged(alike) if len(alike) > 1 else None
        result += merged or [statement for statements in alike for statement in statements]
    return result


@lru_cache(maxsize=2048)
def _for_each(select: str) -> str:
    places = count()
    one = re.sub(r"'[^']*'|\?", lambda found: f"(cells ->> {next(places)})" if found[0] == "?" else found[0], select)
    return f"SELECT place, found.* FROM {_GIVEN}, LATERAL (SELECT * FROM ({one}) one OFFSET 0) found"


def reads(statements: Sequence[Statement], run: Callable[[list[Statement]], list[list[Any]]]) -> list[list[Any]]:
    """The rows of each SELECT, whose parameters are all text. Each kind runs where the first of that kind stood."""
    kinds: dict[str, list[int]] = {}
    for place, (sql, _) in enumerate(statements):
        kinds.setdefault(sql, []).append(place)
    merged = [
        (_for_each(sql), (_dumps([statements[place][1] for place in places]),)) if places[1:] else statements[places[0]]
        for sql, places in kinds.items()
    ]
    answers: list[list[Any]] = [[] for _ in statements]
    for places, rows in zip(kinds.values(), run(merged), strict=True):
        if not places[1:]:
            answers[places[0]] = rows
            continue
        for row in rows:
            answers[places[row[0] - 1]].append(row[1:])
    return answers
