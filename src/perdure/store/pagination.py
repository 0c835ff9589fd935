"""Records a page at a time, newest first. Each query walks an index from a position, so no page reads the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from perdure.records import Event
from perdure.store.base import Store
from perdure.store.tables import actions, goals, journal, memories
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.agents import AgentRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import R, Reader, marks
from perdure.system import clock

END = 2**62  # a position that is after every row
_IN_USE = "SELECT s.n FROM spaces s JOIN agents a ON a.n = s.agent WHERE a.archived = 0 AND a.fence IS NULL"
# Some spaces; all of one agent's, which can be too many to name; or with None, all but those archived or handed off.
Whose = Sequence[int] | AgentRow | None
# Spaces to walk, each by itself. An agent stands for all of its own, in one walk.
Among = Sequence[int | AgentRow]


def _each(among: Among) -> list[tuple[str, int]]:
    """A condition on `space`, with its parameter."""
    return [
        ("space IN (SELECT n FROM spaces WHERE agent = ?)", one.n) if isinstance(one, AgentRow) else ("space = ?", one)
        for one in among
    ]


def _spaces(whose: Whose) -> tuple[str, list[int]]:
    if isinstance(whose, AgentRow):
        return "SELECT n FROM spaces WHERE agent = ?", [whose.n]
    return (_IN_USE, []) if whose is None else (marks(whose), [*whose])


class Queue(NamedTuple):
    """Rows that wait for something. The condition repeats that of an index; a `?` in it is the time now."""

    table: Reader[Any]
    condition: str

    def _where(self, whose: Whose) -> tuple[str, list[Any]]:
        spaces, parameters = _spaces(whose)
        return f"space IN ({spaces}) AND {self.condition}", [*parameters, *[clock.now()] * self.condition.count("?")]

    def page(self, store: Store, whose: Whose, before: int, limit: int) -> list[Any]:
        where, parameters = self._where(whose)
        sql = f"SELECT n FROM {self.table.name} WHERE {where} AND n < ? ORDER BY n DESC LIMIT ?"
        return self.table.numbered(store, [n for (n,) in store.query(sql, (*parameters, before, limit))])

    def size(self, store: Store, whose: Whose, most: int = -1) -> int:
        where, parameters = self._where(whose)
        sql = f"SELECT count(*) FROM (SELECT 1 FROM {self.table.name} WHERE {where} LIMIT ?) waiting"
        return int(store.scalar(sql, (*parameters, most)))


RUNNING = Queue(actions.TABLE, "status = 'running'")


def _walks(
    store: Store, table: Reader[R], walks: Sequence[tuple[str, Sequence[Any]]], before: int, limit: int
) -> list[R]:
    """One walk down an index for each condition, where one query for all would sort every row."""
    found = [
        n
        for condition, parameters in walks
        for (n,) in store.query(
            f"SELECT n FROM {table.name} WHERE {condition} AND n < ? ORDER BY n DESC LIMIT ?",
            (*parameters, before, limit),
        )
    ]
    return table.numbered(store, sorted(found, reverse=True)[:limit])


def in_space(store: Store, table: Reader[R], among: Among, before: int, limit: int) -> list[R]:
    return _walks(store, table, [(within, [n]) for within, n in _each(among)], before, limit)


def of_goals(store: Store, among: Among, statuses: Sequence[str], before: int, limit: int) -> list[goals.GoalRow]:
    walks = [(f"{within} AND status = ?", (n, status)) for within, n in _each(among) for status in statuses]
    return _walks(store, goals.TABLE, walks, before, limit)


def of_queued_memories(
    store: Store, among: Among, kinds: Sequence[str], queue: Queue, before: int, limit: int
) -> list[MemoryRow]:
    # `|| ''` keeps the planner on the queue's own index.
    condition = f"{queue.condition} AND kind || '' IN ({marks(kinds)})"
    walks = [(f"{within} AND {condition}", (n, clock.now(), *kinds)) for within, n in _each(among)]
    return _walks(store, memories.TABLE, walks, before, limit)


def of_memories(
    store: Store, among: Among, kinds: Sequence[str], status: str | None, before: int, limit: int
) -> list[MemoryRow]:
    """With no status, the live ones. Those that are pending have a queue."""
    live = f"live = {status not in ('refuted', 'superseded', 'forgotten'):d}"

    def walk(within: str, n: int, kind: str) -> tuple[str, Sequence[Any]]:
        if status is None:
            return f"{within} AND {live} AND kind = ?", (n, kind)
        if kind == "event":  # no index has their status, since every action would pay for it
            return f"{within} AND {live} AND kind = 'event' AND status = ?", (n, status)
        return f"{within} AND status = ? AND kind = ? AND kind != 'event' AND 0 + {live}", (n, status, kind)

    walks = [walk(*one, kind) for one in _each(among) for kind in kinds]
    walks = [(f"{one} AND ({memories.OVERDUE}) IS NOT TRUE", (*given, clock.now())) for one, given in walks]
    return _walks(store, memories.TABLE, walks, before, limit)


def of_actions(
    store: Store, among: Among, statuses: Sequence[str], before: tuple[float, int], limit: int
) -> list[ActionRow]:
    """By when each last changed. `before` is that time and the number of a row."""
    sql = "SELECT updated_at, n FROM actions WHERE {} AND status = ? AND updated_at <= ?"
    sql += " AND (updated_at < ? OR n < ?) AND intent != '' ORDER BY updated_at DESC, n DESC LIMIT ?"
    found = [
        tuple(row)
        for within, n in _each(among)
        for status in statuses
        for row in store.query(sql.format(within), (n, status, before[0], *before, limit))
    ]
    return actions.TABLE.numbered(store, [n for _, n in sorted(found, reverse=True)[:limit]])


def latest_actions(store: Store, limit: int) -> list[ActionRow]:
    """The last that any agent began."""
    return actions.TABLE.where(store, f"intent != '' AND space + 0 IN ({_IN_USE}) ORDER BY n DESC LIMIT ?", (limit,))


def of_journal(store: Store, agent: AgentRow, spaces: Sequence[int], before: int, limit: int) -> list[Event]:
    start = agent.n << journal.SEQ_BITS
    sql = f"SELECT n FROM journal WHERE n > ? AND n < ? AND space IN ({marks(spaces)}) ORDER BY n DESC LIMIT ?"
    rows = store.query(sql, (start, start + min(before, 1 << journal.SEQ_BITS), *spaces, limit))
    return journal.numbered(store, agent, [n - start for (n,) in rows])[::-1] if rows else []


def times_journaled(store: Store, agent: AgentRow, kind: str) -> dict[str, int]:
    """How many entries of one kind each subject has. It reads the agent's whole journal."""
    start = agent.n << journal.SEQ_BITS
    sql = "SELECT subject, count(*) FROM journal WHERE n > ? AND n < ? AND kind = ? GROUP BY subject"
    return dict(store.query(sql, (start, start + (1 << journal.SEQ_BITS), kind)))


def last_active(store: Store, agent: AgentRow) -> float | None:
    at: float | None = store.scalar(
        "SELECT at FROM journal WHERE n = ?", ((agent.n << journal.SEQ_BITS) + journal.head(store, agent)[0],)
    )
    return at


def of_agents(store: Store, after: int, limit: int) -> list[AgentRow]:
    """By name, from after the agent with this number."""
    start = store.scalar("SELECT name FROM agents WHERE n = ?", (after,)) or ""
    sql = "SELECT n, id, name FROM agents WHERE deleted_at IS NULL AND name > ? ORDER BY name LIMIT ?"
    return [AgentRow(*row) for row in store.query(sql, (start, limit))]


def count_live(store: Store, whose: Whose) -> int:
    return memories.count_live_in(store, *_spaces(whose))


def count_agents(store: Store) -> int:
    return int(store.scalar("SELECT count(*) FROM agents WHERE deleted_at IS NULL AND archived = 0"))


def agent_with_id(store: Store, agent_id: str) -> AgentRow | None:
    rows = store.query("SELECT n, id, name FROM agents WHERE id = ? AND deleted_at IS NULL", (agent_id,))
    return AgentRow(*rows[0]) if rows else None


def scopes(store: Store, agent: AgentRow, limit: int) -> list[str]:
    sql = "SELECT scope FROM spaces WHERE agent = ? AND scope IS NOT NULL ORDER BY scope LIMIT ?"
    return [scope for (scope,) in store.query(sql, (agent.n, limit))]


def newest_ids(store: Store, table: Reader[Any], prefix: str, limit: int) -> list[str]:
    """Of any agent's records, the ids that start with `prefix`."""
    sql = f"SELECT id FROM {table.name} WHERE id >= ? AND id < ? ORDER BY n DESC LIMIT ?"
    return [record_id for (record_id,) in store.query(sql, (prefix, prefix + "z", limit))]
