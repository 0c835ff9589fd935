"""Watching the store, which other processes write without telling the daemon. It only reads, and only what changed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.service import queries
from perdure.service.daemon import notices
from perdure.service.daemon.notices import Notice
from perdure.service.queries import AgentRow
from perdure.store.base import Store
from perdure.system import clock

_STILL_DUE_SECONDS = 1.0


class IdleTask(NamedTuple):
    """A task that has no worker."""

    agent: str
    turn: int
    open_run: str | None
    waits_on: tuple[str, float] | None
    failed: tuple[str, float] | None  # its failed run, and when the worker for that began


@dataclass
class Changes:
    tasks: dict[str, tuple[str | None, bool]] = field(default_factory=dict)  # its mail, and whether it is decided
    upkeep: dict[str, list[int]] = field(default_factory=dict)  # the spaces that are due, by agent
    notices: list[Notice] = field(default_factory=list)


class StoreWatcher:
    def __init__(self, store: Store, scope: str | None, recheck: float) -> None:
        self._store, self._scope, self._recheck = store, scope, recheck
        self._heads: dict[AgentRow, int] = {}
        self._watched: dict[str, tuple[IdleTask, int]] = {}
        self._look_at: dict[int, float] = {}
        self._audience: frozenset[str | None] = frozenset()

    def look(self, idle: Mapping[str, IdleTask], audience: frozenset[str | None]) -> Changes:
        """`audience` has the agents whose needs someone wants to hear of, and None for all."""
        changes, now, heads = Changes(), clock.now(), queries.journal_heads(self._store)
        by_name = {agent.name: agent for agent in heads}
        watched = {name: (one, heads[by_name[one.agent]]) for name, one in idle.items() if one.agent in by_name}
        for name, (task, head) in watched.items():
            if self._watched.get(name) != (task, head):
                changes.tasks[name] = self._for_task(by_name[task.agent], task)

        spaces = {space for space, at in self._look_at.items() if at <= now}
        for agent, head in heads.items():
            if audience != self._audience or head < self._heads.get(agent, math.inf):
                spaces.update(queries.spaces_of(self._store, agent))
            elif head != self._heads[agent]:
                spaces |= queries.spaces_written_after(self._store, agent, self._heads[agent])
        for space in spaces:
            due, owner = math.inf, queries.owner_of(self._store, space)
            if owner and owner[0] in heads:
                ctx = Context(self._store, owner[0], self._store.folder.parent, "operator", owner[1])
                if (due := queries.upkeep_due_at(ctx, self._recheck, now)) <= now:
                    changes.upkeep.setdefault(ctx.agent.name, []).append(space)
                if audience & {None, ctx.agent.name}:
                    changes.notices += notices.in_space(ctx)
            if due == math.inf:
                self._look_at.pop(space, None)
            else:
                self._look_at[space] = due if due > now else now + _STILL_DUE_SECONDS
        # Only now, so that what a failed look missed is found by the next.
        self._heads, self._watched, self._audience = heads, watched, audience
        return changes

    def _for_task(self, agent: AgentRow, task: IdleTask) -> tuple[str | None, bool]:
        mail = queries.newest_mail(self._store, agent, self._scope)
        if task.waits_on is None:
            run = queries.get_run(self._store, task.failed[0]) if task.failed else None
            step = queries.approved_step(self._store, run) if run else None
            # An approval that the last worker already had must not start one worker after another.
            return mail, bool(task.failed and step and step.updated_at > task.failed[1])
        action = queries.get_action(self._store, task.waits_on[0])
        run = queries.get_run(self._store, task.open_run or "")
        is_as_it_was = action is not None and abs(action.updated_at - task.waits_on[1]) < 1e-5
        return mail, not is_as_it_was or run is None or run.ended_at is not None
