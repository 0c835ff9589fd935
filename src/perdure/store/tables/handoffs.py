"""Handoffs: a row in each of the two stores, with the same id and the same secret."""

from __future__ import annotations

from typing import TypedDict

from perdure.store.base import Store
from perdure.store.tables.table import Row, Table, plain


class Departure(TypedDict):
    checkpoint: str
    spaces: list[int]


class Arrival(TypedDict):
    sha256: str  # of the envelope
    checkpoint: str
    life: str | None  # the incarnation that it began


class HandoffTerms(TypedDict, total=False):
    to: str  # the destination's name; only the source has it
    left: Departure
    came: Arrival


class HandoffRow(Row):
    """Its space is the agent's unscoped one, and 0 while it is only an invitation."""

    status: str  # at the source: sent, back. At the destination: invited, received, returned. At either: reclaimed
    secret: bytes  # signs both envelopes, and is in neither
    terms: HandoffTerms
    moved_at: float  # later than every move that led to it, whatever the two clocks say


TABLE = Table("handoffs", "handoff", HandoffRow, as_json=plain("terms"))


def history(store: Store, space: int) -> list[HandoffRow]:
    """In the order of their last moves."""
    return TABLE.where(store, "space = ? ORDER BY moved_at, n", (space,))


def accept(store: Store, row: HandoffRow, space: int) -> None:
    """Give an invitation to the agent that came with it."""
    row.space = space
    TABLE.save(store, row, "space")
