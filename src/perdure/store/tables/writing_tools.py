"""What an agent has learned of each writing tool of a toolset: how far its pairings are proven, and its coverage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from perdure.store.base import Store
from perdure.store.tables.table import Row, Table, marks, plain
from perdure.system import ids


class WritingToolRow(Row):
    toolset: str
    tool: str
    offered: bool = True  # the toolset still has it
    confirmed: bool = False  # the operator's plan vouches for a pairing
    calls: int = 0
    checked: int = 0  # those that a read verified or refuted
    pairings: dict[str, dict[str, Any]] = {}


TABLE = Table("writing_tools", "tool", WritingToolRow, as_json=plain("pairings"))


def find(store: Store, space: int, toolset: str, tool: str) -> WritingToolRow:
    """A new row, which is not stored yet, if there is none."""
    row_id = ids.derived("w", space, toolset, tool)
    return TABLE.get(store, row_id) or WritingToolRow(id=row_id, space=space, toolset=toolset, tool=tool)


def of_toolset(store: Store, space: int, toolset: str) -> list[WritingToolRow]:
    return TABLE.where(store, "space = ? AND toolset = ? ORDER BY n", (space, toolset))


def offered(store: Store, spaces: Sequence[int]) -> list[WritingToolRow]:
    return TABLE.where(store, f"space IN ({marks(spaces)}) AND offered = 1 ORDER BY toolset, n", spaces)
