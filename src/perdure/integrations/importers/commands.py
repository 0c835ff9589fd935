"""From the shell calls in transcripts to the few commands that are worth a memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.integrations.hosts import learning, session
from perdure.integrations.hosts.outcomes import Outcome
from perdure.integrations.importers.entries import Ran
from perdure.integrations.importers.source import Source
from perdure.store.tables import memories
from perdure.system.text import storable


class Worked(NamedTuple):
    when: str
    number: int  # of its entry in the input
    where: str
    way: learning.Way


class Latest:
    """For each tool and purpose, the last command that worked in the workspace."""

    def __init__(self, ctx: Context, source: Source) -> None:
        self._ctx, self._source = ctx, source
        self._by_key: dict[str, Worked] = {}

    def note(self, number: int, ran: Ran) -> None:
        ctx, when = self._ctx, str(ran.when or "")
        if ran.ending.how != "succeeded" or not (ran.cwd and ran.cwd.isprintable()):
            return
        # Another system's path, like `C:\shop`, would be taken for one under the current folder.
        if not os.path.isabs(ran.cwd) or session.inside(ctx, ran.cwd) is None:
            self._source.note(f"commands that ran outside {ctx.workspace} were not looked at")
            return
        for way in learning.ways(ctx, Outcome(storable(ran.command), ran.cwd, ran.ending)):
            if way.key not in self._by_key or self._by_key[way.key].when <= when:
                self._by_key[way.key] = Worked(when, number, ran.where, way)

    def __iter__(self) -> Iterator[Worked]:
        return iter(sorted(self._by_key.values(), reverse=True))


def has_room(ctx: Context, way: learning.Way) -> bool:
    """Another command that is known for the same tool stands."""
    is_known = any(row.value == way.command for row in memories.with_key(ctx.store, ctx.space, way.key))
    return is_known or learning.has_room(ctx, way.key, way.purpose, None)
