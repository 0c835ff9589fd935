"""Anchors: the code that a memory names, and the doubt that falls on the memory when that code changes."""

from __future__ import annotations

from collections.abc import Iterable

from perdure.authority.context import Context
from perdure.store.tables.memories import MemoryRow


def about(ctx: Context, paths: Iterable[str], limit: int) -> list[MemoryRow]:
    """The newest live memories that are anchored in any of these files, whose paths are from the workspace."""
    wanted = {*paths}
    from perdure.store.tables import memories

    rows = memories.TABLE.stream(ctx.store, "space = ? AND live = 1 AND anchors IS NOT NULL", (ctx.space,))
    return [row for row in rows if any(one["path"] in wanted for one in (row.anchors or {})["items"])][::-1][:limit]
