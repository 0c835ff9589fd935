"""A stored row with the agent and scope that own it, as templates take it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from perdure.authority.context import Context
from perdure.browser import packets
from perdure.documents import versions
from perdure.review import overview
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web import file_diff
from perdure.service.web.server_state import ServerState

# By the first letter of an id. A goal is shown from its row: its record counts every action since it was set.
_NOUNS = {"a": "action", "m": "memory", "g": "goal", "d": "document", "n": "message"}


class Entry:
    def __init__(self, ctx: Context, row: Any) -> None:
        self.ctx, self.row = ctx, row
        self.noun = _NOUNS.get(row.id[0], "record")

    @cached_property
    def record(self) -> Any:
        return queries.public(self.ctx, self.row)

    @property
    def status(self) -> str:
        if self.noun == "action" and overview.is_interrupted(self.ctx, self.row):
            return "interrupted"
        return str(self.row.source if self.noun == "message" else self.row.status)

    def related(self, record_id: str) -> Entry | None:
        """A memory or an action that this one names, unless it is gone."""
        row = queries.memory_or_action(self.ctx.store, record_id)
        return Entry(self.ctx, row) if row else None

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


def owned(state: ServerState, rows: Sequence[Any]) -> list[Entry]:
    owners = {space: state.owner(space) for space in {row.space for row in rows}}
    return [Entry(ctx, row) for row in rows if (ctx := owners[row.space])]


def owned_page(state: ServerState, page: Page[Any]) -> Page[Entry]:
    return Page(owned(state, page.items), page.next)
