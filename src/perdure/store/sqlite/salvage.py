"""Salvage: every row of a damaged store that can still be read, copied into a new one. The damaged one is only read."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apsw

from perdure import system
from perdure.store import erasure, health, migrations, search
from perdure.store.base import Gap, Store
from perdure.store.sqlite import folder, raw_pages
from perdure.store.sqlite.store import SqliteStore
from perdure.store.tables import action_writes, actions, agents, gaps, journal, memories
from perdure.store.tables.agents import AgentRow
from perdure.system import clock, ids

Shape = list[tuple[str, bool]]  # each column's type, and whether it must have a value

_TYPES: dict[str, tuple[type, ...]] = {"INTEGER": (int,), "REAL": (int, float), "TEXT": (str,), "BLOB": (bytes,)}
_NAMED_BUT_GONE = """
    SELECT count(*) FROM (
        SELECT value FROM actions, json_each(actions.memories)
        UNION SELECT subject FROM journal WHERE kind = 'memory.added' AND payload IS NOT NULL
        EXCEPT SELECT id FROM memories)"""
_ALL_OLD = {"old_terms": 2**62}  # in a space that was never migrated, every memory has them
_CHECKED = {table.name: table for table in health.TABLES}


@dataclass(frozen=True)
class Salvage:
    store: Path
    kept: dict[str, int]
    lost_entries: int  # of the journals, as far as their numbering shows
    lost_memories: int  # as far as other records name them
    lost_actions: int  # known from the journal alone, and now `unknown` unless it says that they were verified


def shapes(store: Store) -> dict[str, Shape]:
    """A stray row is known by its shape, so no two tables may share one."""
    names = store.query("SELECT name FROM pragma_table_list WHERE strict AND type = 'table'")
    columns = {
        name: store.query('SELECT name, type, "notnull" FROM pragma_table_info(?)', (name,)) for (name,) in names
    }
    return {
        name: [(kind, bool(needed)) for _, kind, needed in listed[1:]]
        for name, listed in columns.items()
        if listed[0][0] == "n"
    }


def layouts(store: Store) -> list[tuple[str, Shape, list[Any]]]:
    """Each table's shape, then those it had in earlier formats, with the values of the columns that were added since.

    SQLite does not rewrite a row when its table gains a column, so a migrated store has short rows too.
    """
    now = shapes(store)
    found: list[tuple[str, Shape, list[Any]]] = [(name, shape, []) for name, shape in now.items()]
    with closing(apsw.Connection(":memory:")) as earlier:
        for step in migrations.STEPS[:-1]:
            earlier.execute(step).fetchall()
            for name, shape in now.items():
                if 0 < (had := len(earlier.execute(f"PRAGMA table_info({name})").fetchall())) <= len(shape):
                    added = store.query("SELECT name, dflt_value FROM pragma_table_info(?) WHERE cid >= ?", (name, had))
                    values = [
                        _ALL_OLD.get(column) or earlier.execute(f"SELECT {sql or 'NULL'}").get for column, sql in added
                    ]
                    found.append((name, shape[: had - 1], values))
    return found


def _fits(cells: list[Any], shape: Shape) -> bool:
    if len(cells) != len(shape) + 1 or cells[0] is not None:  # the rowid's own column is stored empty
        return False
    pairs = zip(cells[1:], shape, strict=True)
    return all(not needed if cell is None else isinstance(cell, _TYPES[kind]) for cell, (kind, needed) in pairs)


def salvage(damaged: Path) -> Salvage:
    """The new store is beside the damaged one, named so that no command takes it for that one."""
    target = next(
        path
        for number in range(1, 10_000)
        if not (path := damaged.with_name(f"{damaged.name}-salvaged-{number}")).exists()
    )
    draft = target.with_name(f"{target.name}-{ids.random('draft')}")
    store = SqliteStore(draft)
    try:
        with store.transaction():
            kept = _copy_rows(damaged / folder.DATABASE, store)
            _mend_touches(store)
            gaps.add(store, Gap(clock.now(), gaps.SALVAGE))
            lost_entries = _mend_journals(store)
            lost_actions = _mark_lost_actions(store)
            lost_memories = store.scalar(_NAMED_BUT_GONE)
            store.query("DELETE FROM vectors WHERE memory NOT IN (SELECT n FROM memories)")
            search.rebuild(store)
            memories.recount_live(store)
        store.close()
        (draft / folder.MARK).unlink(missing_ok=True)
        folder.copy_companions(damaged, draft)
        system.replace(draft, target)
    finally:
        store.close()
        shutil.rmtree(draft, ignore_errors=True)
    return Salvage(target, dict(kept), lost_entries, lost_memories, lost_actions)


def _copy_rows(database: Path, store: Store) -> Counter[str]:
    known = layouts(store)
    kept: Counter[str] = Counter()
    for rowid, cells in raw_pages.rows(database, folder.PAGE_SIZE):
        name, added = next(((name, added) for name, shape, added in known if _fits(cells, shape)), (None, []))
        if name is None or not 0 < rowid < 2**63:
            continue
        cells += added
        try:
            if name in _CHECKED:
                _CHECKED[name].load([rowid, *cells[1:]])
            elif name == "journal" and cells[-1]:
                json.loads(cells[-1])
        except ValueError:
            continue
        marks = ", ".join("?" * len(cells))
        kept[name] += len(
            store.query(f"INSERT OR IGNORE INTO {name} VALUES ({marks}) RETURNING 1", [rowid, *cells[1:]])
        )
    return kept


def _mend_touches(store: Store) -> None:
    """Nothing would ever close the touch of a lost action, and the numbers must go on above any that was seen."""
    erasure.drop_touches(store, "action NOT IN (SELECT id FROM actions)")
    if seen := store.scalar("SELECT max(terms ->> 'since') FROM actions"):
        store.query("INSERT OR IGNORE INTO touches VALUES (?, '', 0, '', '', '')", (seen,))


def _mend_journals(store: Store) -> int:
    """Point each agent's head at what is left of its journal, and put the breaks in it on record."""
    agent_n, seq = f"n >> {journal.SEQ_BITS}", f"& {(1 << journal.SEQ_BITS) - 1}"
    births = f"SELECT {agent_n}, subject, payload ->> 'name', at FROM journal WHERE kind = ?"
    for born in store.query(births, (agents.CREATED,)):
        store.query("INSERT OR IGNORE INTO agents VALUES (?, ?, ?, ?, 0, ?, 0, NULL, NULL)", (*born, agents.GENESIS))
    lost = 0
    for agent in agents.every(store):
        agents.add_space(store, agent, None)
        ending = f"SELECT count(*), max(n) {seq}, hash FROM journal WHERE {agent_n} = ?"
        left, last, link = store.query(ending, (agent.n,))[0]
        missing = max(last or 0, store.scalar("SELECT head_seq FROM agents WHERE n = ?", (agent.n,))) - left
        store.query(
            "UPDATE agents SET head_seq = ?, head_hash = ? WHERE n = ?", (last or 0, link or agents.GENESIS, agent.n)
        )
        _record_salvage(store, agent, missing)
        lost += missing
    return lost


def _record_salvage(store: Store, agent: AgentRow, missing: int) -> None:
    payload = {
        "text": f"{missing:,} entries were lost",
        "breaks": [found.seq for found in journal.breaks(store, agent)],
        "lost_entries": missing,
    }
    journal.append(store, agent, agents.space_of(agent, None), journal.SALVAGED, None, payload)


def _mark_lost_actions(store: Store) -> int:
    """An action that only the journal remembers keeps its key, so that its effect is not repeated unasked."""
    lost = store.query(
        "SELECT subject, space, kind, payload ->> 'text', at, max(n) FROM journal"
        " WHERE kind LIKE 'action.%' AND subject NOT IN (SELECT id FROM actions) GROUP BY subject"
    )
    for action_id, space, kind, text, at, _ in lost:
        done = kind in ("action.verified", "action.unchecked")
        row = actions.ActionRow(
            id=action_id,
            space=space,
            key=None,
            intent=f"Known only from the journal: {text}",
            status=kind.partition(".")[2] if done else "unknown",
            reason=None if done else "cannot_tell",
            attempts=1,
            checks=[],
            terms=actions.Terms(workspace=".", author="operator", lost=True),
            created_at=at,
            updated_at=at,
        )
        action_writes.save(store, row)
    return len(lost)
