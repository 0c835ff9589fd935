"""The tasks that a fleet runs. Each is a document, so it is erased with its agent or its scope.

Its `version` is the last entry of the agent's journal that was looked at for it, or NULL while Temporal has it in hand.
"""

from __future__ import annotations

from typing import Final

from perdure.store.base import Store
from perdure.store.tables import documents, journal
from perdure.store.tables.agents import AgentRow
from perdure.store.tables.documents import DocumentRow

KIND = "fleet"
WORKSPACES = "perdure-workspaces"  # the folder, on each worker, of its copies
STATUS: Final = "earlier"  # only current documents travel in bundles, and this one is of no use elsewhere


def every(store: Store) -> list[DocumentRow]:
    return documents.TABLE.where(store, "kind = ? ORDER BY n", (KIND,))


def of_agent(store: Store, agent: AgentRow) -> list[DocumentRow]:
    return documents.TABLE.where(store, "space IN (SELECT n FROM spaces WHERE agent = ?) AND kind = ?", (agent.n, KIND))


def with_news(store: Store) -> list[str]:
    """The ids of the resting tasks whose agents have written since. It reads one index entry for each space."""
    sql = """SELECT d.id FROM agents a JOIN spaces s ON s.agent = a.n JOIN documents d ON d.space = s.n
        WHERE d.kind = ? AND d.version < a.head_seq AND a.archived = 0"""
    return [one for (one,) in store.query(sql, (KIND,))]


def actions_after(store: Store, agent: AgentRow, seq: int) -> set[str]:
    """The ids of the actions that were started or verified after this entry of the journal."""
    start = agent.n << journal.SEQ_BITS
    sql = "SELECT subject FROM journal WHERE n > ? AND n < ? AND kind IN ('action.started', 'action.verified')"
    return {one for (one,) in store.query(sql, (start + seq, start + (1 << journal.SEQ_BITS)))}
