"""Copying a whole store, even one in use, into another of either kind: as a backup, or to move it there."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apsw

from perdure import system
from perdure.errors import BadInput, Busy, NotFound, StoreDamaged
from perdure.store import search
from perdure.store.base import Gap, Store
from perdure.store.location import Location
from perdure.store.sqlite import folder
from perdure.store.sqlite.store import SqliteStore
from perdure.store.tables import agents, gaps, journal
from perdure.store.tables.table import PAGE, marks
from perdure.system import clock, crash, ids, limits

_PRINTED = """SELECT id FROM actions WHERE instr(terms, '"processes"') > 0"""
_COPIED_APART = ("memory_terms", "outputs")
_LARGE_ROWS = {"blobs": 8, "actions": 64, "entries": 64}


@dataclass(frozen=True)
class Moved:
    source: Path | str
    target: Path | str
    home: Path  # where the source's relative paths started from
    rows: dict[str, int]
    heads: dict[str, str]  # each agent's last hash


def _tables(source: Store, target: Store) -> dict[str, list[str]]:
    """Those of the shared schema, in its order. The others hold what is made again, or is of use only where it is."""
    theirs = target.tables()
    shared = {
        name: [one for one in columns if one in theirs.get(name, ())] for name, columns in source.tables().items()
    }
    return {name: columns for name, columns in shared.items() if columns[:1] == ["n"] and name not in _COPIED_APART}


def _rows(store: Store, table: str, columns: list[str]) -> Iterator[Any]:
    last, sql = -1, f"SELECT {', '.join(columns)} FROM {table} WHERE n > ? ORDER BY n LIMIT ?"
    while rows := store.query(sql, (last, _LARGE_ROWS.get(table, PAGE))):
        yield from rows
        last = rows[-1][0]


def copy(source: Store, target: Store) -> dict[str, int]:
    """Give `target` the rows that `source` has at one moment, in one commit. Returns how many each table has."""
    with source.transaction(write=False), target.transaction(whole=True):
        return _copy(source, target)


def _copy(source: Store, target: Store) -> dict[str, int]:
    tables = _tables(source, target)
    for (action_id,) in target.query(_PRINTED):
        target.erase_output(action_id)
    for table in ("scanned", *tables):
        target.query(f"DELETE FROM {table}")
    for table, columns in tables.items():
        insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(columns)})"
        for row in _rows(source, table, columns):
            target.query(insert, row)
        crash.point("migrate.table")
    for (action_id,) in source.query(_PRINTED):
        target.erase_output(action_id)
        if printed := source.output(action_id, 2 * limits.OUTPUT_BYTES):
            target.add_output(action_id, printed)
    search.rebuild(target)
    target.after_copying(source.folder.parent)
    counts = {table: source.scalar(f"SELECT count(*) FROM {table}") for table in tables}
    for table, count in counts.items():
        if (arrived := target.scalar(f"SELECT count(*) FROM {table}")) != count:
            raise StoreDamaged(f"{arrived:,} of the {count:,} rows of `{table}` arrived, so the copy was dropped")
    return counts


def move(origin: Location, destination: Location) -> Moved:
    """The source refuses writes before the target has anything, so at no moment can both act."""
    if not origin.exists():
        raise NotFound(f"there is no store at {origin}")
    with ExitStack() as held:
        source = held.enter_context(closing(origin.open()))
        target = held.enter_context(closing(destination.open(home=source.folder.parent)))
        for store in (source, target):
            if (lease := store.lease("migrate")) is None:
                raise Busy(f"{store.address} is the store being moved, or is part of another move")
            held.enter_context(lease)
        _require_nothing_lost(source, target)
        was_refusing = _stop(source, f"this store has moved to {target.address}; name that one as the store")
        copied = False
        try:
            with source.transaction(write=False), target.transaction(whole=True, crash_point="migrate.writing"):
                _require_nothing_lost(source, target)
                target.refuse_writes(None)
                rows, heads = _copy(source, target), _verified_heads(source, target)
                copied = True
        finally:
            # If the commit itself failed, it may have happened. Running the move again is safe either way.
            if not copied:
                with source.transaction(whole=True):
                    source.refuse_writes(was_refusing)
        target.purge()
        return Moved(source.address, target.address, source.folder.parent, rows, heads)


def _stop(source: Store, why: str) -> str | None:
    with source.transaction(whole=True):
        if (already := source.refusal()) not in (None, why):
            raise BadInput(f"{source.address} cannot be moved twice: {already}")
        for (action_id,) in source.query("SELECT id FROM actions WHERE status = 'running'"):
            if source.is_leased(action_id):
                raise Busy(f"the action {ids.short(action_id)} is being attempted; move the store when it has ended")
        source.refuse_writes(why)
    return already


def _require_nothing_lost(source: Store, target: Store) -> None:
    """The target must be empty, or hold only what the source once held: a move that was cut short, or moving back."""
    for n, agent_id, name, seq, link, deleted in target.query(
        "SELECT n, id, name, head_seq, head_hash, deleted_at FROM agents"
    ):
        if not agents.was_deleted(source, agent_id) and (
            deleted or journal.hash_at(source, agents.AgentRow(n, agent_id, name), seq) != link.hex()
        ):
            raise BadInput(
                f"{target.address} has records of its own (of the agent {name}); move to a new folder or schema"
            )


def _verified_heads(source: Store, target: Store) -> dict[str, str]:
    heads = {}
    for agent in agents.every(source):
        head, broken = journal.head(source, agent), next(journal.breaks(target, agent), None)
        if broken or journal.head(target, agent) != head:
            why = broken.why if broken else "its head differs"
            raise StoreDamaged(f"nothing was moved: the journal of {agent.name} does not verify ({why})")
        heads[agent.name] = head[1]
    return heads


def back_up(store: Store, target: Path) -> Path:
    """`target` becomes a SQLite store as of one moment, which knows that it is a copy. It is never half made."""
    if target.is_relative_to(store.folder) or (target.exists() and any(target.iterdir())):
        raise BadInput(f"a backup needs a new or empty folder outside the store, and {target} is not one")

    draft = target.with_name(f"{target.name}-{ids.random('draft')}")
    found = [*filter(None, [store.unrecorded_gap]), Gap(clock.now(), gaps.BACKUP)]
    try:
        if isinstance(store, SqliteStore):
            folder.prepare(draft, store.copy_to)
            folder.copy_companions(store.folder, draft)
        with closing(SqliteStore(draft)) as made:
            if not isinstance(store, SqliteStore):
                copy(store, made)
            with made.transaction():
                for gap in found:
                    gaps.add(made, gap)
        # Copied over a store's files, its own mark would hide that the log there is another database's.
        (draft / folder.MARK).unlink(missing_ok=True)
        system.replace(draft, target)
    except (apsw.Error, OSError) as error:
        raise BadInput(f"cannot write the backup {target}: {getattr(error, 'strerror', None) or error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target
