"""A stored row with the agent and scope that own it, as templates take it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from perdure.actions import views as action_views
from perdure.authority.context import Context
from perdure.browser import packets
from perdure.documents import inbox, versions
from perdure.memory import views as memory_views
from perdure.service.web import file_diff, standing
from perdure.service.web.site import Site
from perdure.store.tables import actions, agents, memories

# By the first letter of an id. A goal is shown from its row: its record counts every action since it was set.
_NOUNS = {"a": "action", "m": "memory", "g": "goal", "d": "document", "n": "message"}
_VIEWS: dict[str, Callable[[Context, Any], Any]] = {
    "a": action_views.public,
    "m": memory_views.public,
    "d": versions.public,
    "n": lambda _, row: inbox.public(row),
}


class Entry:
    def __init__(self, ctx: Context, row: Any, view: Callable[[Context, Any], Any] | None = None) -> None:
        self.ctx, self.row, self._view = ctx, row, view
        self.noun = _NOUNS.get(row.id[0], "record")

    @cached_property
    def record(self) -> Any:
        return (self._view or _VIEWS[self.row.id[0]])(self.ctx, self.row)

    @property
    def status(self) -> str:
        if self.noun == "action" and standing.is_interrupted(self.ctx, self.row):
            return "interrupted"
        return str(self.row.source if self.noun == "message" else self.row.status)

    def related(self, record_id: str) -> Entry | None:
        """A memory or an action that this one names, unless it is gone."""
        store = self.ctx.store
        row = memories.TABLE.get(store, record_id) or actions.TABLE.get(store, record_id)
        return Entry(self.ctx, row) if row and agents.owner_of(store, row.space) else None

    @property
    def against_identity(self) -> list[str]:
        """A proposed identity's lines beside the current one's. Empty if they cannot all be shown."""
        current = versions.identity(self.ctx, None)
        lines, left_out = file_diff.compare(current.value if current else "", self.row.value or "")
        return [] if left_out else lines

    @property
    def approved_packet(self) -> dict[str, Any] | None:
        """The version that a draft would replace."""
        row = packets.approved(self.ctx, self.row.name)
        return row.value if row else None


def owned(site: Site, rows: Iterable[Any], view: Callable[[Context, Any], Any] | None = None) -> list[Entry]:
    rows = list(rows)
    owners = {space: site.owner(space) for space in {row.space for row in rows}}
    return [Entry(ctx, row, view) for row in rows if (ctx := owners[row.space])]
