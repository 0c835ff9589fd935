"""The turns of threads among the memories, and the readings that were drawn from the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from perdure.store.base import Store
from perdure.store.tables import memories
from perdure.store.tables.memories import TABLE, TIME, MemoryRow
from perdure.store.tables.table import marks

# These repeat the conditions of partial indexes.
_USERS = "live = 1 AND source = 'user' AND kind = 'observation' AND strand IS NOT NULL"
_READINGS = "live = 1 AND quote IS NOT NULL"
_PAGE = 200
ONLY_QUOTED = "kept_for_a_quote"  # in the `meta` of a turn that is stored only because it was quoted


def is_the_users(row: MemoryRow) -> bool:
    return row.live and (row.source, row.kind) == ("user", "observation") and row.strand is not None


def is_only_quoted(turn: MemoryRow) -> bool:
    return bool((turn.meta or {}).get(ONLY_QUOTED))


def said_at(turn: MemoryRow) -> float:
    return turn.created_at if turn.occurred is None else turn.occurred


def latest_with(
    store: Store, space: int, words: Sequence[str], thread: str | None, may_say_it: Callable[[str], object]
) -> Iterator[MemoryRow]:
    """The user's turns that have all these lower-case words, and whose text passes the test, the last said first."""
    condition = " AND instr(lower(text), ?) > 0" * len(words) + " AND thread = ?" * (thread is not None)
    sql = f"SELECT n FROM memories WHERE space = ? AND {_USERS}{condition} ORDER BY {TIME} DESC, n DESC"
    numbers = [n for (n,) in store.query(sql, [space, *words, *filter(None, [thread])])]
    for start in range(0, len(numbers), _PAGE):
        page = numbers[start : start + _PAGE]
        texts = dict(store.query(f"SELECT n, text FROM memories WHERE n IN ({marks(page)})", page))
        for n in page:
            if may_say_it(texts.get(n, "")):
                yield from TABLE.numbered(store, [n])


def others_said(store: Store, turn: MemoryRow, within: int) -> list[str]:
    """The texts of the assistant's and the tools' turns, among so many before this one."""
    sql = "SELECT text FROM memories WHERE strand = ? AND position BETWEEN ? AND ? AND source != 'user'"
    position = turn.position or 0
    return [text for (text,) in store.query(sql, (turn.strand, position - within, position - 1))]


def before(store: Store, turn: MemoryRow) -> MemoryRow | None:
    condition = "strand = ? AND position < ? AND live = 1 AND source != 'external' ORDER BY position DESC"
    return TABLE.first(store, condition, (turn.strand, turn.position))


def unread(store: Store, spaces: Sequence[int], *, failed_too: bool) -> list[int]:
    """The numbers of those that wait for consolidation, as they were said. Any that a model failed on come last."""
    waiting = "coalesce(consolidated, 0) = 0" if failed_too else "consolidated IS NULL"
    sql = f"SELECT n, consolidated IS NOT NULL, {TIME} FROM memories WHERE space = ? AND {_USERS} AND {waiting}"
    found = [(failed, at, n) for space in spaces for n, failed, at in store.query(sql, (space,))]
    return [n for _, _, n in sorted(found)]


def spaces_with_unread(store: Store) -> list[int]:
    sql = f"SELECT DISTINCT space FROM memories WHERE {_USERS} AND consolidated IS NULL"
    return [space for (space,) in store.query(sql)]


def drawn_from(store: Store, turn: MemoryRow) -> list[MemoryRow]:
    """Whatever their status."""
    return TABLE.where(store, "space = ? AND quote IS NOT NULL AND quote ->> 'turn' = ?", (turn.space, turn.id))


def was_superseded(store: Store, turn: MemoryRow, key: str) -> bool:
    """Whether a reading of the turn under this key was."""
    condition = "space = ? AND key = ? AND status = 'superseded' AND quote ->> 'turn' = ?"
    return TABLE.first(store, condition, (turn.space, key, turn.id)) is not None


def readings(store: Store, spaces: Sequence[int], limit: int) -> list[MemoryRow]:
    """The live ones, newest first."""
    return memories.newest_where(store, spaces, _READINGS, limit)


def order_of(reading: MemoryRow) -> list[Any]:
    """When its quote was said: the time, and then what tells apart words that have the same time."""
    return list((reading.quote or {})["order"])


def note(store: Store, reading: MemoryRow) -> None:
    """Keep on a turn what it said of a key, so that a search can tell that it is outdated from the turn alone."""
    turn = TABLE.get(store, reading.quote["turn"]) if reading.quote and reading.key else None
    if turn is None or reading.key is None or turn.status == "forgotten":
        return
    drawn = dict(turn.drawn or {})
    if reading.live or (reading.status == "superseded" and reading.key not in drawn):
        drawn[reading.key] = reading.value_digest
    elif reading.status in ("refuted", "forgotten") and drawn.get(reading.key) == reading.value_digest:
        del drawn[reading.key]
    turn.drawn = drawn or None
    TABLE.save(store, turn, "drawn")


class Turn(NamedTuple):
    n: int
    content: str
    text: str  # empty once it is forgotten
    speaker: str | None
    occurred: float | None


def between(store: Store, strand: int, first: int, last: int) -> dict[int, Turn]:
    """The newest memory at each of these positions of a thread."""
    columns = "position, n, content, text, speaker, occurred"
    sql = f"SELECT {columns} FROM memories WHERE strand = ? AND position BETWEEN ? AND ? ORDER BY position, n"
    return {position: Turn(*turn) for position, *turn in store.query(sql, (strand, first, last))}


def positions_of(store: Store, strand: int, content: str | None, before: int) -> list[int]:
    """Where a thread has this text. `+ 0` keeps the planner from walking the thread."""
    sql = "SELECT DISTINCT position FROM memories WHERE content = ? AND strand + 0 = ? AND position < ?"
    return sorted(position for (position,) in store.query(sql, (content, strand, before)))


def next_position(store: Store, strand: int) -> int:
    return int(store.scalar("SELECT coalesce(max(position) + 1, 0) FROM memories WHERE strand = ?", (strand,)))


def said_then(store: Store, row: MemoryRow) -> MemoryRow | None:
    """The same words at the same moment. They may be in another thread, since a forked session copies its past."""
    if row.occurred is None:
        return next(iter(memories.like(store, row, any_key=False)), None)
    condition = "content = ? AND occurred = ? AND speaker IS NOT DISTINCT FROM ? ORDER BY live DESC, n DESC"
    return TABLE.first(store, condition, (row.content, row.occurred, row.speaker))


def said_elsewhere(store: Store, row: MemoryRow) -> MemoryRow | None:
    """The same words, earlier and in another thread."""
    condition = "content = ? AND occurred <= ? AND speaker = ? AND thread != ? ORDER BY live DESC, n DESC"
    return TABLE.first(store, condition, (row.content, row.occurred, row.speaker, row.thread))
