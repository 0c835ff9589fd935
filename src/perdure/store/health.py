"""Whether a store is whole: its pages, its rows, its journals and its files' modes. Only reads."""

from __future__ import annotations

from itertools import islice
from typing import Any

from perdure.errors import StoreDamaged
from perdure.store.base import Store
from perdure.store.tables import (
    actions,
    agents,
    checkpoints,
    documents,
    gaps,
    goals,
    incarnations,
    journal,
    memories,
    messages,
    vectors,
)
from perdure.store.tables.table import Reader
from perdure.structs import Record
from perdure.system import clock
from perdure.system.text import count

TABLES: tuple[Reader[Any], ...] = (
    actions.TABLE,
    memories.TABLE,
    goals.TABLE,
    goals.RUNS,
    documents.TABLE,
    messages.TABLE,
    checkpoints.TABLE,
    incarnations.TABLE,
    incarnations.ENTRIES,
    incarnations.JOBS,
)
_GAPS = {
    gaps.BACKUP: "this store is a copy, made by a backup at {}, and lacks what was done after that",
    gaps.SALVAGE: "this store is a copy, salvaged from a damaged one at {}, and may lack some of what was done",
    gaps.DUMP: "this store is a copy, restored from a dump, and lacks what was done after its last entry, of {}",
    gaps.OPERATOR: "the operator said that this store may lack what was done after {}",
    gaps.LOST_COMMITS: "commits made after {} are gone: the write-ahead log was cut short or removed, "
    "or the database is an older copy",
}
_WHILE_BEHIND = (
    "a key that it has never seen, whose checks already hold, is not attempted: it is `unknown` until you resolve it. "
    "When nothing that it lacks can be asked for again, run `perdure doctor --caught-up`"
)


class Finding(Record, kw_only=False):
    name: str
    ok: bool
    detail: str


def database(store: Store) -> Finding:
    try:
        store.verify()
        totals = {table: sum(1 for _ in table.stream(store, "1 = 1")) for table in TABLES}
        sizes = [count(total, table.noun, table.name) for table, total in totals.items() if total] or ["no records"]
    except StoreDamaged as error:
        return Finding("database", False, str(error))
    return Finding("database", True, f"format {store.format()}; {', '.join(sizes)}")


def records(store: Store) -> list[Finding]:
    findings = []
    for agent in agents.every(store):
        with store.transaction(write=False):
            broken = [found.why for found in islice(journal.breaks(store, agent), 3)]
            entries = store.scalar("SELECT head_seq FROM agents WHERE n = ?", (agent.n,))
        whole = f"{count(entries, 'entry', 'entries')}, and the chain verifies"
        findings.append(Finding("journal", not broken, f"{agent.name}: {'; '.join(broken) or whole}"))
    bare = memories.verified_without_evidence(store)
    detail = f"verified without evidence: {', '.join(bare[:5])}" if bare else "every verified memory has its evidence"
    return [*findings, Finding("evidence", not bare, detail)]


def behind(store: Store) -> list[Finding]:
    """Why the store may be behind the world, and what follows. A copy is no fault, but a commit that is gone is."""
    findings = [
        Finding("log" if cause == gaps.LOST_COMMITS else "behind", False, _GAPS[cause].format(clock.stamp(since)))
        for since, cause in gaps.every(store)
    ]
    return [*findings, Finding("behind", False, _WHILE_BEHIND)] if findings else []


def meaning(store: Store) -> list[Finding]:
    """Missing vectors lose nothing, since keyword search still finds their memories."""
    if (model := vectors.last_used_model(store)) is None:
        return []
    missing = vectors.count_missing(store, model.n)
    detail = f"{count(missing, 'memory', 'memories')} with no vector from {model.name}; {vectors.REBUILD}"
    return [Finding("vectors", not missing, detail if missing else f"every live memory has one from {model.name}")]


def privacy(store: Store) -> Finding:
    exposed = store.exposure()
    return Finding("privacy", not exposed, exposed or "its owner's alone")
