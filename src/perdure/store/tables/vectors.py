"""A vector for each part of a memory, tagged with its model. A row with no data records that the model failed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perdure.store.base import Store
from perdure.store.tables.table import marks
from perdure.system import limits

REBUILD = "keyword search still finds them, and `perdure reindex` or `agent.reindex()` rebuilds them"
_PAGE = 8192
_LACKS = f"""NOT EXISTS (SELECT 1 FROM vectors WHERE memory = m.n AND model = ? AND data IS NOT NULL
    AND part = CASE WHEN length(m.text) > {limits.PASSAGE_CHARS} THEN 1 ELSE 0 END)"""


class Model(NamedTuple):
    n: int
    name: str
    dimensions: int
    fingerprint: bytes


def models(store: Store) -> list[Model]:
    return [Model(*row) for row in store.query("SELECT n, name, dimensions, fingerprint FROM models ORDER BY n")]


def add_model(store: Store, name: str, dimensions: int, fingerprint: bytes) -> Model:
    n = store.insert(
        "INSERT INTO models (name, dimensions, fingerprint) VALUES (?, ?, ?)", (name, dimensions, fingerprint)
    )
    return Model(n, name, dimensions, fingerprint)


def last_used_model(store: Store) -> Model | None:
    last = store.scalar("SELECT model FROM vectors ORDER BY n DESC LIMIT 1")
    return next((model for model in models(store) if model.n == last), None)


def put(store: Store, memory: int, memory_id: str, model: int, parts: Sequence[bytes]) -> None:
    """Store those that its memory lacks, unless it was forgotten while they were being made."""
    if parts:
        # A cache reads on from the last row that it saw, so a late vector needs a new number, never a used one.
        store.query(
            "UPDATE vectors SET data = ?, n = (SELECT max(n) + 1 FROM vectors)"
            " WHERE memory = ? AND model = ? AND data IS NULL",
            (parts[0], memory, model),
        )
    for part, data in enumerate(parts) if parts else [(0, None)]:
        store.query(
            "INSERT INTO vectors (memory, model, space, data, part) SELECT n, ?, space, ?, ? FROM memories"
            " WHERE n = ? AND id = ? AND status != 'forgotten' ON CONFLICT DO NOTHING",
            (model, data, part, memory, memory_id),
        )


def of_memories(store: Store, numbers: Sequence[int], model: int) -> list[tuple[int, bytes]]:
    """Each one's in the order of its parts."""
    sql = """SELECT memory, data FROM vectors WHERE memory IN ({}) AND model + 0 = ? AND data IS NOT NULL
        ORDER BY memory, part"""
    pages = (numbers[start : start + _PAGE] for start in range(0, len(numbers), _PAGE))
    return [row for page in pages for row in store.query(sql.format(marks(page)), (*page, model))]


def erasures(store: Store, space: int) -> int:
    """Goes up with every erasure in the space, which tells other processes to drop what they cached of it."""
    return int(store.scalar("SELECT erasures FROM spaces WHERE n = ?", (space,)) or 0)


def pages(store: Store, space: int, model: int, after: int) -> Iterator[list[tuple[int, int, bytes]]]:
    """The row number, memory and data of each vector after a row."""
    sql = "SELECT n, memory, data FROM vectors WHERE space = ? AND model = ? AND n > ? AND data IS NOT NULL ORDER BY n"
    while rows := store.query(f"{sql} LIMIT {_PAGE}", (space, model, after)):
        yield rows
        after = rows[-1][0]


def untried(store: Store, spaces: Sequence[int], model: int, kinds: Sequence[str], among: int) -> list[int]:
    """Of the newest live memories of each kind, those that the model has not been asked about."""
    newest = f"SELECT n FROM memories WHERE space = ? AND live = 1 AND kind = ? ORDER BY n DESC LIMIT {among:d}"
    sql = f"SELECT n FROM ({newest}) m WHERE NOT EXISTS (SELECT 1 FROM vectors WHERE memory = m.n AND model = ?)"
    return [n for space in spaces for kind in kinds for (n,) in store.query(sql, (space, kind, model))]


def missing(store: Store, space: int, model: int) -> list[int]:
    sql = f"SELECT n FROM memories m WHERE space = ? AND status != 'forgotten' AND {_LACKS} ORDER BY n"
    return [n for (n,) in store.query(sql, (space, model))]


def count_missing(store: Store, model: int) -> int:
    return int(store.scalar(f"SELECT count(*) FROM memories m WHERE live = 1 AND {_LACKS}", (model,)))


def has_other_models(store: Store, spaces: Sequence[int], model: int) -> bool:
    others = [other.n for other in models(store) if other.n != model]
    sql = "SELECT 1 FROM vectors WHERE space = ? AND model = ? LIMIT 1"
    return any(store.scalar(sql, (space, other)) for space in spaces for other in others)


def drop_replaced(store: Store, space: int, model: int) -> None:
    """Delete other models' vectors where this model now has one."""
    store.query(
        "DELETE FROM vectors WHERE space = ? AND model != ?"
        " AND memory IN (SELECT memory FROM vectors WHERE space = ? AND model = ? AND data IS NOT NULL)",
        (space, model, space, model),
    )
    store.query("UPDATE spaces SET erasures = erasures + 1 WHERE n = ?", (space,))
