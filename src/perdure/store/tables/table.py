"""Rows as dataclasses: the SQL that every table of records shares."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import compress
from operator import itemgetter, ne
from typing import Any, Generic, Self, TypeVar

from perdure.errors import BadInput, NotFound
from perdure.store.base import Store
from perdure.structs import Struct, field_names, from_fields
from perdure.system import values
from perdure.system.text import one_line

PAGE = 500
NUMBERS = "SELECT CAST(value AS BIGINT) FROM json_each(?)"  # for more than `marks` could hold, given as a JSON list


class Row(Struct):
    n: int = 0  # the order of insertion; 0 until the row is stored
    id: str
    space: int


class JsonObject(Struct):
    """Typed fields over one JSON object in a column. A field that has its default is left out."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Raises `ValueError`, as JSON that is not valid does, if a field is missing or unknown."""
        try:
            return cls(**stored)
        except TypeError as error:
            raise ValueError(str(error)) from None

    def to_json(self) -> dict[str, Any]:
        if (fields := vars(self)) == self._defaults:  # they are in the same order
            return {}
        return dict(compress(fields.items(), map(ne, fields.values(), self._defaults.values())))


R = TypeVar("R", bound=Row)
JsonColumns = Mapping[str, type[JsonObject] | None]


def plain(*columns: str) -> dict[str, type[JsonObject] | None]:
    return dict.fromkeys(columns)


def marks(items: Sequence[object]) -> str:
    return ", ".join("?" * len(items))


class Reader(Generic[R]):
    """`as_json` names the columns that hold JSON: each with the class that types it, or None for plain values.

    `read_as` has an expression for each column that is not read as it is stored.
    """

    def __init__(
        self, name: str, noun: str, row: type[R], *, as_json: JsonColumns, read_as: Mapping[str, str] = {}
    ) -> None:
        self.name = name
        self.noun = noun
        self._row = row
        self._columns = field_names(row)
        self._json = dict(as_json)
        self._select = f"SELECT {', '.join(read_as.get(one, one) for one in self._columns)} FROM {name} WHERE "

    def where(self, store: Store, condition: str, parameters: Sequence[Any] = ()) -> list[R]:
        try:
            return [self.load(cells) for cells in store.query(self._select + condition, parameters)]
        except ValueError as error:
            raise store.fault(error) from error

    def load(self, cells: Sequence[Any]) -> R:
        fields = dict(zip(self._columns, cells, strict=True))
        for column, shape in self._json.items():
            if (text := fields[column]) is not None:
                fields[column] = shape.from_json(json.loads(text)) if shape else json.loads(text)
            elif shape:
                fields[column] = shape.from_json({})
        return from_fields(self._row, fields)

    def first(self, store: Store, condition: str, parameters: Sequence[Any] = ()) -> R | None:
        rows = self.where(store, condition + " LIMIT 1", parameters)
        return rows[0] if rows else None

    def numbered(self, store: Store, numbers: Sequence[int]) -> list[R]:
        """The rows with these numbers, in the order given."""
        rows = {row.n: row for row in self.where(store, f"n IN ({marks(numbers)})", numbers)} if numbers else {}
        return [rows[n] for n in numbers if n in rows]

    def stream(self, store: Store, condition: str, parameters: Sequence[Any] = ()) -> Iterator[R]:
        """Every matching row, oldest first, a page at a time so that no read holds the store for long."""
        numbers = [n for (n,) in store.query(f"SELECT n FROM {self.name} WHERE {condition} ORDER BY n", parameters)]
        for start in range(0, len(numbers), PAGE):
            yield from self.numbered(store, numbers[start : start + PAGE])

    def count(self, store: Store, condition: str, parameters: Sequence[Any] = ()) -> int:
        return int(store.scalar(f"SELECT count(*) FROM {self.name} WHERE {condition}", parameters))

    def get(self, store: Store, record_id: str) -> R | None:
        return self.first(store, "id = ?", (record_id,))

    def claim(self, store: Store, record_id: str, held: ExitStack) -> tuple[bool, R | None]:
        """Try for the lease that is named by an id, to be kept in `held`. Whether it was got, and then the row."""
        lease, rows = store.lease_and_query(record_id, self._select + "id = ?", (record_id,))
        if lease:
            held.enter_context(lease)
        try:
            return lease is not None, self.load(rows[0]) if rows else None
        except ValueError as error:
            raise store.fault(error) from error

    def matching(self, store: Store, prefix: object, spaces: Sequence[int] | None) -> list[R]:
        """A few of the rows whose id starts with `prefix`, in these spaces or in any."""
        if not isinstance(prefix, str) or not prefix:
            raise BadInput(f"an id must be text, not {prefix!r:.80}")
        if not (prefix.isascii() and prefix.isalnum()):
            return []
        # `+ 0` keeps the planner on the index of ids.
        visible = "" if spaces is None else f"AND space + 0 IN ({marks(spaces)})"
        return self.where(store, f"id >= ? AND id < ? {visible} LIMIT 4", (prefix, prefix + "z", *(spaces or ())))

    def find(self, store: Store, prefix: object, spaces: Sequence[int]) -> R:
        """The one row in these spaces whose id starts with `prefix`."""
        rows = self.matching(store, prefix, spaces)
        if not rows:
            raise NotFound(f"no {self.noun} has the id {one_line(str(prefix), 40)}")
        if len(rows) > 1:
            raise BadInput(
                f"{prefix} starts several ids, among them {', '.join(row.id for row in rows)}; give more of it"
            )
        return rows[0]

    def mentioning(self, store: Store, space: int, column: str, text: str) -> list[R]:
        return self.where(store, f"space = ? AND instr({column}, ?) > 0", (space, text))

    def in_space(self, store: Store, space: int) -> Iterator[R]:
        return self.stream(store, "space = ?", (space,))


class Table(Reader[R]):
    def __init__(
        self, name: str, noun: str, row: type[R], *, as_json: JsonColumns, read_as: Mapping[str, str] = {}
    ) -> None:
        super().__init__(name, noun, row, as_json=as_json, read_as=read_as)
        self._written = self._columns[1:]
        self._insert = f"INSERT INTO {name} ({', '.join(self._written)}) VALUES ({marks(self._written)})"
        self._changeable = tuple(self._columns[3:])
        self._updates: dict[tuple[str, ...], str] = {}
        self._cells = itemgetter(*self._written)
        self._json_places = [place for place, column in enumerate(self._written) if column in self._json]

    def save(self, store: Store, row: R, *columns: str, numbered: bool = True) -> None:
        """Insert a new row. Of a stored one, write the named columns, or all.

        Without `numbered`, a new row's `n` may say no more than that it is stored.
        """
        fields = vars(row)
        if not row.n:
            cells = list(self._cells(fields))
            for place in self._json_places:
                if cells[place] is not None:
                    cells[place] = _dumped(cells[place])
            row.n = (store.insert if numbered else store.insert_unnumbered)(self._insert, cells)
            return
        columns = columns or self._changeable
        if (sql := self._updates.get(columns)) is None:
            sql = self._updates[columns] = f"UPDATE {self.name} SET {' = ?, '.join(columns)} = ? WHERE id = ?"
        cells = []
        for column in columns:
            cell = fields[column]
            cells.append(_dumped(cell) if cell is not None and column in self._json else cell)
        store.query(sql, [*cells, row.id])

    def delete(self, store: Store, row: R) -> None:
        store.query(f"DELETE FROM {self.name} WHERE id = ?", (row.id,))


def _dumped(cell: Any) -> str | None:
    if isinstance(cell, JsonObject):
        return values.dumps(fields) if (fields := cell.to_json()) else None
    return values.dumps(cell)
