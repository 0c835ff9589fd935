"""Agents, and the spaces that hold their records."""

from __future__ import annotations

from hashlib import blake2b
from typing import NamedTuple

from perdure.errors import Fenced
from perdure.store.base import Store
from perdure.system import clock, ids

GENESIS = bytes(32)
CREATED = "agent.created"


class AgentRow(NamedTuple):
    n: int
    id: str
    name: str


def find(store: Store, name: str) -> AgentRow | None:
    rows = store.query("SELECT n, id, name FROM agents WHERE name = ? AND deleted_at IS NULL", (name,))
    return AgentRow(*rows[0]) if rows else None


def every(store: Store) -> list[AgentRow]:
    return [
        AgentRow(*row) for row in store.query("SELECT n, id, name FROM agents WHERE deleted_at IS NULL ORDER BY name")
    ]


def create(store: Store, name: str, agent_id: str) -> AgentRow:
    n = store.insert(
        "INSERT INTO agents (id, name, created_at, head_seq, head_hash) VALUES (?, ?, ?, 0, ?)",
        (agent_id, name, clock.now(), GENESIS),
    )
    agent = AgentRow(n, agent_id, name)
    add_space(store, agent, None)
    return agent


def was_deleted(store: Store, agent_id: str) -> bool:
    return store.scalar("SELECT deleted_at FROM agents WHERE id = ?", (agent_id,)) is not None


def is_archived(store: Store, agent: AgentRow) -> bool:
    return bool(store.scalar("SELECT archived FROM agents WHERE n = ?", (agent.n,)))


def set_archived(store: Store, agent: AgentRow, archived: bool) -> None:
    store.query("UPDATE agents SET archived = ? WHERE n = ?", (int(archived), agent.n))


def fence_of(store: Store, agent: AgentRow) -> str | None:
    """The handoff that took the agent away from this store."""
    fence: str | None = store.scalar("SELECT fence FROM agents WHERE n = ?", (agent.n,))
    return fence


def set_fence(store: Store, agent: AgentRow, handoff: str | None) -> None:
    store.query("UPDATE agents SET fence = ? WHERE n = ?", (handoff, agent.n))


def fenced(name: str, handoff: str) -> Fenced:
    return Fenced(
        f"the agent {name} left this store with the handoff {ids.short(handoff)}, so here it can only be read "
        "and erased; see `perdure handoff status`"
    )


def holder_of(store: Store, space: int) -> int | None:
    holder: int | None = store.scalar("SELECT agent FROM spaces WHERE n = ?", (space,))
    return holder


def add_nameless_space(store: Store, agent: AgentRow, space: int) -> None:
    store.query("INSERT INTO spaces (n, agent) VALUES (?, ?) ON CONFLICT DO NOTHING", (space, agent.n))


def space_of(agent: AgentRow, scope: str | None) -> int:
    """Derived rather than allotted, so that reading a scope needs no lookup and no write."""
    return int.from_bytes(blake2b(ascii((agent.id, scope)).encode(), digest_size=8).digest()) >> 1


def add_space(store: Store, agent: AgentRow, scope: str | None) -> None:
    store.query(
        "INSERT INTO spaces (n, agent, scope) VALUES (?, ?, ?)"
        " ON CONFLICT (n) DO UPDATE SET scope = excluded.scope WHERE spaces.scope IS NULL",
        (space_of(agent, scope), agent.n, scope),
    )


def owner_of(store: Store, space: int) -> tuple[AgentRow, str | None] | None:
    rows = store.query(
        "SELECT a.n, a.id, a.name, s.scope FROM spaces s JOIN agents a ON a.n = s.agent WHERE s.n = ?", (space,)
    )
    owner = (AgentRow(*rows[0][:3]), rows[0][3]) if rows else None
    return owner if owner and space_of(*owner) == space else None  # a forgotten scope has no name


def spaces_of(store: Store, agent: AgentRow) -> list[int]:
    return [n for (n,) in store.query("SELECT n FROM spaces WHERE agent = ?", (agent.n,))]


def set_grant(store: Store, to: AgentRow, owner: AgentRow, scope: str | None, *, granted: bool) -> None:
    reader, space = space_of(to, scope), space_of(owner, scope)
    store.query("DELETE FROM grants WHERE reader = ? AND space = ?", (reader, space))
    if granted:
        add_nameless_space(store, to, reader)  # so that the grant leads to both agents
        add_space(store, owner, scope)
        store.query("INSERT INTO grants (reader, space) VALUES (?, ?)", (reader, space))


def granted_to(store: Store, readers: tuple[int, ...]) -> list[int]:
    sql = "SELECT space FROM grants WHERE reader IN (?, ?) ORDER BY n"
    return [space for (space,) in store.query(sql, (readers[0], readers[-1]))]
