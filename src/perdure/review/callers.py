"""Who asked for an approval, and so what must happen for the approved action to run. An approval runs nothing."""

from __future__ import annotations

import re
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.store.tables import actions, entries, fleet, goals
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.goals import RunRow

_OF_ONE_RUN = r"(go-on:)?r[0-9a-f]{20}:.*|call:e[0-9a-f]{20}:\d+"  # keys that the loop makes, and no later run repeats


class Caller(NamedTuple):
    """With no `run`, it is a program or a command, unless it `is_gone`."""

    run: RunRow | None = None  # the unfinished run that will make the call when it goes on
    is_gone: bool = False
    last_run: RunRow | None = None  # of the same task, if that had a step in this place too
    last_time: ActionRow | None = None  # that step's action

    @property
    def advice(self) -> str:
        """For an action that is approved."""
        if self.is_gone:
            return "Nothing will run it: the run that asked has ended or gone on. To have it done, tell the agent."
        if self.run is None:
            return "Nothing runs it by itself: repeat the command or the call that asked."
        if not self.run.goal:
            return "It runs when the chat goes on."
        return "It runs when its task goes on: by itself if a daemon or a fleet serves it, or else when you run it."


def of(ctx: Context, row: ActionRow) -> Caller:
    for run in goals.unfinished_runs(ctx.store, [row.space]):
        steps = [action_id for action_id, _ in run.steps]
        if row.id in steps:
            place, last = steps.index(row.id), goals.run_before(ctx.store, run)
            if last is None or place >= len(last.steps):
                return Caller(run)
            return Caller(run, last_run=last, last_time=actions.TABLE.get(ctx.store, last.steps[place][0]))
        if _is_next_in(ctx, run, row.key or ""):
            return Caller(run)
    return Caller(is_gone=bool(re.fullmatch(_OF_ONE_RUN, row.key or "")))


def _is_next_in(ctx: Context, run: RunRow, key: str) -> bool:
    """A model's call is, until it has its result. A model that was told of a denial does not make that call again."""
    if not (call := re.fullmatch(r"call:(\w+):(\d+)", key)):
        return run.id in key
    said = [one.id for one in entries.of(ctx.store, run.state.get("transcript") or "")]
    return call[1] in said and len(said) - said.index(call[1]) - 1 <= int(call[2])


def can_be_run(run: RunRow) -> bool:
    """Whether `perdure run` with its task's file would resume it."""
    return bool(run.goal) and run.ended_at is None and f"{fleet.WORKSPACES}/" not in run.task
