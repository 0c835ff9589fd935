"""The writes that take content out of the store. Each leaves what must outlast it: a tombstone, a key, a hash."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from perdure.store import search
from perdure.store.base import Store
from perdure.store.tables import actions, agents, anchors, edges, entries, journal, memories, touches, watches
from perdure.store.tables.agents import CREATED
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import NUMBERS, R, Reader
from perdure.system import clock

_OF_A_SPACE = (
    *("goals", "runs", "checkpoints", "incarnations", "jobs"),
    *("documents", "messages", "edges", "vectors", "watches", "grants", "access_tokens", "writing_tools", "anchors"),
)


def _unindex(store: Store, row: MemoryRow) -> None:
    search.remove(store, row)
    edges.remove(store, row.id)
    store.query("DELETE FROM vectors WHERE memory = ?", (row.n,))
    watches.remove(store, row.n)
    anchors.remove(store, row.n)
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


def erase_failures_of(store: Store, action_ids: Iterable[str]) -> None:
    """Of an action's entries, only these quote what its checks saw."""
    sql = """UPDATE journal SET salt = NULL, payload = NULL
        WHERE kind IN ('action.refuted', 'action.unknown') AND subject IN (SELECT value FROM json_each(?))"""
    store.query(sql, (json.dumps([*action_ids]),))


def _mentions(spaces: Sequence[int], columns: str, needles: Collection[str]) -> tuple[str, list[Any]]:
    has_one = " OR ".join([f"instr(concat({columns}), ?) > 0"] * len(needles)) or "1 = 0"
    return f"space IN ({NUMBERS}) AND ({has_one})", [json.dumps(spaces), *needles]


def mentioning(
    store: Store, table: Reader[R], spaces: Sequence[int], columns: str, needles: Collection[str]
) -> Iterator[R]:
    return table.stream(store, *_mentions(spaces, columns, needles))


def erase_entries_with(
    store: Store, spaces: Sequence[int], needles: Collection[str], is_a_copy: Callable[[str | None, Any], bool]
) -> None:
    """`is_a_copy` is given the subject and the payload of each entry that has one of the needles."""
    condition, parameters = _mentions(spaces, "payload", needles)
    sql = f"SELECT n, subject, payload FROM journal WHERE {condition} AND kind NOT IN (?, ?)"
    rows = store.query(sql, (*parameters, CREATED, journal.SALVAGED))
    numbers = [n for n, subject, payload in rows if is_a_copy(subject, json.loads(payload))]
    store.query(f"UPDATE journal SET salt = NULL, payload = NULL WHERE n IN ({NUMBERS})", (json.dumps(numbers),))


def delete_agent(store: Store, agent: agents.AgentRow) -> None:
    """All that is left is the audit marker: the agent's row, with its id, and when it was made and deleted."""
    spaces, own = "SELECT n FROM spaces WHERE agent = ?", (agent.n,)
    its_actions = f"SELECT id FROM actions WHERE space IN ({spaces})"
    store.query(f"UPDATE touches SET action = '{touches.UNKNOWN}' WHERE action IN ({its_actions})", own)
    for (action_id,) in store.query(its_actions, own):
        store.erase_output(action_id)
    for memory in memories.TABLE.stream(store, f"space IN ({spaces})", own):
        search.remove(store, memory)
    _delete_rows(store, ("memories", "actions", "handoffs", *_OF_A_SPACE), spaces, own)
    search.after_deleting(store)
    drop_unneeded_marks(store)
    journal.delete_all(store, agent)
    store.query("DELETE FROM spaces WHERE agent = ?", own)
    marker = "UPDATE agents SET name = 'deleted ' || id, deleted_at = ?, head_seq = 0, head_hash = ? WHERE n = ?"
    store.query(marker, (clock.now(), agents.GENESIS, agent.n))


def drop_unneeded_marks(store: Store) -> None:
    """The touches and counters of erased actions, but for those that another action's verdict may depend on.

    All agents share them, so the transaction must be `whole`.
    """
    erased = "action IN (SELECT id FROM actions WHERE intent = '') OR action = ?"
    needed = """SELECT t.source FROM touches t JOIN actions a ON a.id = t.action
        WHERE a.intent != '' AND a.status NOT IN ('verified', 'unchecked')"""
    drop_touches(store, f"source != ? AND ({erased}) AND source NOT IN ({needed})", [touches.UNKNOWN] * 2)
    if unused := {probe for (probe,) in store.query("SELECT probe FROM counters")}:
        for (counted,) in store.query("SELECT counters FROM actions WHERE counters IS NOT NULL"):
            unused.difference_update(json.loads(counted))
        store.query("DELETE FROM counters WHERE probe IN (SELECT value FROM json_each(?))", (json.dumps([*unused]),))


def drop_touches(store: Store, condition: str, parameters: Sequence[Any] = ()) -> None:
    """The highest row is only blanked, so that no later one gets a number that a running attempt has seen."""
    blank = "source = '', open = 0, shape = '', probe = '', action = ''"
    store.query(f"UPDATE touches SET {blank} WHERE n = (SELECT max(n) FROM touches) AND {condition}", parameters)
    store.query(f"DELETE FROM touches WHERE n < (SELECT max(n) FROM touches) AND {condition}", parameters)


def _delete_rows(store: Store, tables: Iterable[str], spaces: str, parameters: Sequence[Any]) -> None:
    entries.delete(store, f"space IN ({spaces})", parameters)
    for table in tables:
        store.query(f"DELETE FROM {table} WHERE space IN ({spaces})", parameters)
    store.query(f"DELETE FROM grants WHERE reader IN ({spaces})", parameters)


def clear_space(store: Store, space: int) -> None:
    """All that a scope has but its memories and actions, and then its name."""
    _delete_rows(store, _OF_A_SPACE, "?", (space,))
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


def prunable_expired(store: Store, space: int, before: float) -> list[int]:
    """Memories that expired before then, and that nothing rests on."""
    sql = """SELECT n FROM memories WHERE space = ? AND live = 0 AND status = 'expired' AND ended_at < ?
        AND action IS NULL AND id NOT IN (SELECT premise FROM edges)"""
    return [n for (n,) in store.query(sql, (space, before))]


_NEEDED_ACTIONS = """
    SELECT action FROM memories WHERE space = ? AND live = 1 AND kind != 'event' AND action IS NOT NULL
    UNION SELECT id FROM actions WHERE space = ? AND status IN ('running', 'unknown', 'blocked')"""


def prune_entries(store: Store, spaces: Iterable[int], before: float) -> int:
    """Erase old payloads of the journal, but for those about a live memory or a needed action. The hashes stay."""
    spaces = list(spaces)
    needed = [one for space in spaces for (one,) in store.query(_NEEDED_ACTIONS, (space, space))]
    rows = store.query(
        f"""UPDATE journal SET salt = NULL, payload = NULL
        WHERE at < ? AND payload IS NOT NULL AND kind NOT IN (?, ?) AND space IN ({NUMBERS})
        AND coalesce(subject, '') NOT IN (SELECT value FROM json_each(?))
        AND NOT EXISTS (SELECT 1 FROM memories WHERE id = journal.subject AND live = 1) RETURNING kind, subject""",
        (before, CREATED, journal.SALVAGED, json.dumps(spaces), json.dumps(needed)),
    )
    for action_id in {subject for kind, subject in rows if kind.startswith("action.")}:
        if (row := actions.TABLE.get(store, action_id)) and row.updated_at < before:
            store.erase_output(action_id)
    return len(rows)
