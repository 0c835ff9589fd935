"""The writes that take content out of the store. Each leaves what must outlast it: a tombstone, a key, a hash."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from perdure.store import search
from perdure.store.base import Store
from perdure.store.tables import actions, agents, edges, journal, memories
from perdure.store.tables.agents import CREATED
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock

_OF_A_SPACE = (
    *("goals", "runs", "checkpoints", "incarnations", "entries", "jobs"),
    *("documents", "messages", "edges", "vectors", "grants", "access_tokens"),
)
# Looked up from each touch, since they have no index by action.
_AGENT_OF_A_TOUCH = "SELECT s.agent FROM actions a JOIN spaces s ON s.n = a.space WHERE a.id = touches.action"


def _unindex(store: Store, row: MemoryRow) -> None:
    search.remove(store, row)
    edges.remove(store, row.id)
    store.query("DELETE FROM vectors WHERE memory = ?", (row.n,))
    store.query("UPDATE spaces SET erasures = erasures + 1 WHERE n = ?", (row.space,))


def blank_memory(store: Store, row: MemoryRow) -> None:
    """Leave a tombstone: its id, its keyed content hash, its place in a thread and its times."""
    _unindex(store, row)
    kept = {
        name: getattr(row, name) for name in ("n", "id", "space", "kind", "source", "content", "strand", "position")
    }
    kept |= {"created_at": row.created_at, "ended_at": row.ended_at}
    memories.TABLE.save(store, MemoryRow(**kept, status="forgotten", live=False, text=""))


def delete_memory(store: Store, row: MemoryRow) -> None:
    _unindex(store, row)
    store.query("DELETE FROM memories WHERE n = ?", (row.n,))
    search.after_deleting(store)


def erase_entries_about(store: Store, subjects: Iterable[str]) -> None:
    sql = "UPDATE journal SET salt = NULL, payload = NULL WHERE subject IN (SELECT value FROM json_each(?))"
    store.query(sql, (json.dumps([*subjects]),))


def delete_agent(store: Store, agent: agents.AgentRow) -> None:
    """All that is left is the audit marker: the agent's row, with its id, and when it was made and deleted."""
    drop_touches(store, f"({_AGENT_OF_A_TOUCH}) = ?", (agent.n,))
    for space in agents.spaces_of(store, agent):
        for memory in memories.TABLE.in_space(store, space):
            delete_memory(store, memory)
        for action in actions.TABLE.in_space(store, space):
            store.erase_output(action.id)
        _delete_rows(store, space, ("actions", "handoffs", *_OF_A_SPACE))
    journal.delete_all(store, agent)
    store.query("DELETE FROM spaces WHERE agent = ?", (agent.n,))
    marker = "UPDATE agents SET name = 'deleted ' || id, deleted_at = ?, head_seq = 0, head_hash = ? WHERE n = ?"
    store.query(marker, (clock.now(), agents.GENESIS, agent.n))


def drop_touches(store: Store, condition: str, parameters: Sequence[Any] = ()) -> None:
    """The highest row is only blanked, so that no later one gets a number that a running attempt has seen."""
    blank = "source = '', open = 0, shape = '', probe = '', action = ''"
    store.query(f"UPDATE touches SET {blank} WHERE n = (SELECT max(n) FROM touches) AND {condition}", parameters)
    store.query(f"DELETE FROM touches WHERE n < (SELECT max(n) FROM touches) AND {condition}", parameters)


def _delete_rows(store: Store, space: int, tables: Iterable[str]) -> None:
    for table in tables:
        store.query(f"DELETE FROM {table} WHERE space = ?", (space,))
    store.query("DELETE FROM grants WHERE reader = ?", (space,))


def clear_space(store: Store, space: int) -> None:
    """All that a scope has but its memories and actions, and then its name."""
    _delete_rows(store, space, _OF_A_SPACE)
    store.query("UPDATE journal SET salt = NULL, payload = NULL WHERE space = ?", (space,))
    store.query("UPDATE spaces SET scope = NULL, erasures = erasures + 1 WHERE n = ?", (space,))


def prunable_events(store: Store, space: int, before: float) -> list[int]:
    """Events that nothing rests on, that have no check of their own, and whose action is not open or behind a fact."""
    sql = f"""
        SELECT n FROM memories m WHERE space = ? AND kind = 'event' AND created_at < ? AND proof IS NULL
        AND status NOT IN ('forgotten', 'refuted', 'pending') AND key IS NULL
        AND NOT EXISTS (SELECT 1 FROM edges WHERE anchor = m.id)
        AND (action IS NULL OR action NOT IN ({_NEEDED_ACTIONS}))"""
    return [n for (n,) in store.query(sql, (space, before, space, space))]


_NEEDED_ACTIONS = """
    SELECT action FROM memories WHERE space = ? AND live = 1 AND kind != 'event' AND action IS NOT NULL
    UNION SELECT id FROM actions WHERE space = ? AND status IN ('running', 'unknown', 'blocked')"""


def prune_entries(store: Store, spaces: Iterable[int], before: float) -> int:
    """Erase old payloads of the journal, but for those about a live memory or a needed action. The hashes stay."""
    spaces = list(spaces)
    needed = [one for space in spaces for (one,) in store.query(_NEEDED_ACTIONS, (space, space))]
    rows = store.query(
        """UPDATE journal SET salt = NULL, payload = NULL
        WHERE at < ? AND payload IS NOT NULL AND kind NOT IN (?, ?)
        AND space IN (SELECT CAST(value AS BIGINT) FROM json_each(?))
        AND coalesce(subject, '') NOT IN (SELECT value FROM json_each(?))
        AND NOT EXISTS (SELECT 1 FROM memories WHERE id = journal.subject AND live = 1) RETURNING kind, subject""",
        (before, CREATED, journal.SALVAGED, json.dumps(spaces), json.dumps(needed)),
    )
    for action_id in {subject for kind, subject in rows if kind.startswith("action.")}:
        if (row := actions.TABLE.get(store, action_id)) and row.updated_at < before:
            store.erase_output(action_id)
    return len(rows)
