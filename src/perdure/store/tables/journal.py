"""Each agent's append-only events.

An entry's hash covers the hash before it and a salted digest of its payload, not the payload itself. So a payload can
be erased, with its salt, and the chain still verifies while revealing nothing of what was erased.

A row's key holds its agent and its sequence number. The table has no other index, since every action would pay for one.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from perdure.errors import NotFound
from perdure.records import Event
from perdure.store.base import Store
from perdure.store.tables.agents import GENESIS, AgentRow, fenced
from perdure.store.tables.table import PAGE, marks
from perdure.system import clock, values

SEQ_BITS = 40
_LAST_SEQ = (1 << SEQ_BITS) - 1
SALVAGED, BEHIND, CAUGHT_UP = "store.salvaged", "store.behind", "store.caught_up"
# All that may happen to an agent that was handed off: erasing, housekeeping, and what other agents' changes do to it.
_PAST_A_FENCE = {
    *("memory.forgotten", "memory.erased", "memory.refuted", "record.erased", "scope.forgotten", "memory.kept_local"),
    *("transcript.removed", "transcript.cleared", "store.pruned", "checkpoint.pruned", SALVAGED, BEHIND, CAUGHT_UP),
    *("agent.archived", "agent.unarchived", "scope.granted", "scope.revoked"),
    *("memory.doubted", "memory.trusted", "action.undone", "action.reinstated"),
}


class Break(NamedTuple):
    seq: int
    why: str


def _key(agent: AgentRow, seq: int) -> int:
    return (agent.n << SEQ_BITS) + seq


def _digest(salt: bytes, payload: bytes) -> bytes:
    return sha256(salt + payload).digest()


def _header(space: int, at: float, kind: str, subject: str | None, digest: bytes) -> bytes:
    return f"\n{space}\n{at:.6f}\n{kind}\n{subject or ''}\n".encode() + digest


def _link(before: bytes, seq: int, header: bytes) -> bytes:
    return sha256(b"%b%d%b" % (before, seq, header)).digest()


def append(store: Store, agent: AgentRow, space: int, kind: str, subject: str | None, payload: dict[str, Any]) -> None:
    """Add an entry, inside the transaction that makes the change it tells of."""
    at, salt, text = clock.now(), os.urandom(16), values.dumps(payload)
    digest = _digest(salt, text.encode())
    header = _header(space, at, kind, subject, digest)
    passes, cells = kind in _PAST_A_FENCE, (space, at, kind, subject, digest, salt, text)
    if not passes and store.append_entry(agent.n, agent.name, header, cells):
        return
    heads = store.query(
        "SELECT head_seq + 1, head_hash, fence FROM agents WHERE n = ? AND deleted_at IS NULL", (agent.n,)
    )
    if not heads:
        raise NotFound(f"the agent {agent.name} was deleted or replaced by an import; open it again")
    seq, before, fence = heads[0]
    if fence and not passes:
        raise fenced(agent.name, fence)
    link = _link(before, seq, header)
    store.query(
        "INSERT INTO journal (n, space, at, kind, subject, digest, hash, salt, payload)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (_key(agent, seq), space, at, kind, subject, digest, link, salt, text),
    )
    store.query("UPDATE agents SET head_seq = ?, head_hash = ? WHERE n = ?", (seq, link, agent.n))
    store.note_entry(agent.n, seq)


def head(store: Store, agent: AgentRow) -> tuple[int, str]:
    seq, link = store.query("SELECT head_seq, head_hash FROM agents WHERE n = ?", (agent.n,))[0]
    return seq, link.hex()


def heads(store: Store) -> dict[AgentRow, int]:
    """The last entry of every agent that is not archived or fenced. One cheap read shows which have changed."""
    rows = store.query(
        "SELECT n, id, name, head_seq FROM agents WHERE deleted_at IS NULL AND archived = 0 AND fence IS NULL"
    )
    return {AgentRow(*row[:3]): row[3] for row in rows}


def spaces_after(store: Store, agent: AgentRow, seq: int) -> set[int]:
    return _column(store, agent, "space", seq, _LAST_SEQ, "kind != ?", "run.tick")


def _column(
    store: Store, agent: AgentRow, column: str, after: int, last: int, condition: str, parameter: object
) -> set[Any]:
    sql = f"SELECT DISTINCT {column} FROM journal WHERE n > ? AND n <= ? AND {condition}"
    return {cell for (cell,) in store.query(sql, (_key(agent, after), _key(agent, last), parameter))}


def hash_at(store: Store, agent: AgentRow, seq: int) -> str | None:
    link = store.scalar("SELECT hash FROM journal WHERE n = ?", (_key(agent, seq),))
    return link.hex() if link else None


def kinds_after(store: Store, agent: AgentRow, space: int | None, seq: int) -> set[str]:
    """In one space, or with None in all."""
    return _column(store, agent, "kind", seq, _LAST_SEQ, "space = coalesce(?, space)", space)


def subjects_up_to(store: Store, agent: AgentRow, space: int, seq: int) -> set[str]:
    return _column(store, agent, "subject", 0, seq, "space = ?", space)


def subjects_of(store: Store, agent: AgentRow, kind: str) -> set[str]:
    return _column(store, agent, "subject", 0, _LAST_SEQ, "kind = ?", kind)


def delete_all(store: Store, agent: AgentRow) -> None:
    store.query("DELETE FROM journal WHERE n > ? AND n <= ?", (_key(agent, 0), _key(agent, _LAST_SEQ)))


def _events(store: Store, agent: AgentRow, condition: str, parameters: Sequence[Any]) -> list[Event]:
    rows = store.query(
        f"SELECT n - ?, at, kind, subject, payload, hash FROM journal WHERE n > ? AND n < ? AND {condition}",
        (_key(agent, 0), _key(agent, 0), _key(agent, 1 << SEQ_BITS), *parameters),
    )
    try:
        return [
            Event(
                seq=seq,
                at=clock.moment(at),
                kind=kind,
                subject=subject,
                payload=payload and json.loads(payload),
                hash=link.hex(),
            )
            for seq, at, kind, subject, payload, link in rows
        ]
    except ValueError as error:
        raise store.fault(error) from error


def newest(store: Store, agent: AgentRow, spaces: Sequence[int], *, since: float, limit: int) -> list[Event]:
    """The last `limit` entries since a time, oldest first."""
    condition = f"space IN ({marks(spaces)}) AND at >= ? ORDER BY n DESC LIMIT ?"
    return _events(store, agent, condition, (*spaces, since, limit))[::-1]


def latest_of(store: Store, agent: AgentRow, space: int, kind: str, limit: int) -> list[Event]:
    """The newest first, from the last 20,000 entries: no index finds a kind."""
    recent = "n > ? AND space = ? AND kind = ? ORDER BY n DESC LIMIT ?"
    return _events(store, agent, recent, (_key(agent, max(0, head(store, agent)[0] - 20_000)), space, kind, limit))


def numbered(store: Store, agent: AgentRow, seqs: Sequence[int]) -> list[Event]:
    return _events(store, agent, f"n IN ({marks(seqs)}) ORDER BY n", [_key(agent, seq) for seq in seqs])


def about(store: Store, agent: AgentRow, subject: str) -> list[Event]:
    return _events(store, agent, "subject = ? ORDER BY n", (subject,))


def breaks(store: Store, agent: AgentRow) -> Iterator[Break]:
    """Where the chain does not verify, but for what a salvage has put on record. Call it inside a transaction."""
    salvages = _events(store, agent, "kind = ?", (SALVAGED,))
    declared = {seq for event in salvages for seq in (event.payload or {}).get("breaks", ())}
    return (found for found in _walk(store, agent) if found.seq not in declared)


def _walk(store: Store, agent: AgentRow) -> Iterator[Break]:
    last, before = 0, GENESIS
    while rows := store.query(
        "SELECT n - ?, space, at, kind, subject, digest, hash, salt, CAST(payload AS BLOB) FROM journal"
        " WHERE n > ? AND n < ? ORDER BY n LIMIT ?",
        (_key(agent, 0), _key(agent, last), _key(agent, 1 << SEQ_BITS), PAGE),
    ):
        for seq, space, at, kind, subject, digest, link, salt, payload in rows:
            if seq != last + 1:
                yield Break(seq, f"entries {last + 1} to {seq - 1} are missing")
            elif link != _link(before, seq, _header(space, at, kind, subject, digest)):
                yield Break(seq, f"entry {seq} does not match its hash")
            elif (salt or payload) and digest != _digest(salt or b"", payload or b""):
                yield Break(seq, f"the payload of entry {seq} was altered")
            last, before = seq, link
    head_seq, head_hash = store.query("SELECT head_seq, head_hash FROM agents WHERE n = ?", (agent.n,))[0]
    if (head_seq, head_hash) != (last, before):
        yield Break(last + 1, f"it ends at entry {last}, which is not its recorded head, entry {head_seq}")
