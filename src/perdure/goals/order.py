"""A backlog is goals with names, some of which come after others. This says where each of them stands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.store.tables.goals import GoalRow
from perdure.system import ids

FINISHED = ("done", "claimed")
ENDED = (*FINISHED, "abandoned")


class Standing(NamedTuple):
    status: str  # done, claimed, active, waiting, set_aside or abandoned
    reason: str | None = None


def turn_name(ctx: Context) -> str:
    """Of the lease that an agent's tick holds."""
    return ids.derived("tick", ctx.agent.id)


def is_at_work(ctx: Context) -> bool:
    return ctx.store.is_leased(turn_name(ctx))


def unfinished(items: Sequence[GoalRow]) -> list[GoalRow]:
    return [row for row in items if row.status not in ENDED]


def ready(items: Sequence[GoalRow]) -> list[GoalRow]:
    """Those that can be worked on now, in their order."""
    finished = {row.terms.name for row in items if row.status in FINISHED}
    return [row for row in unfinished(items) if not row.terms.aside and finished.issuperset(row.terms.after)]


def standings(items: Sequence[GoalRow]) -> dict[str, Standing]:
    """By id. An item that waits for one that is set aside or given up is set aside with it."""
    finished = {row.terms.name for row in items if row.status in FINISHED}
    found, followers = {}, dict[str | None, list[GoalRow]]()
    for row in items:
        awaited = [name for name in row.terms.after if name not in finished]
        if row.status in ENDED:
            found[row.id] = Standing(row.status, row.reason)
        elif row.terms.aside:
            found[row.id] = Standing("set_aside", row.terms.aside)
        else:
            found[row.id] = Standing("waiting", f"it waits for {', '.join(awaited)}") if awaited else Standing("active")
            for name in awaited:
                followers.setdefault(name, []).append(row)
    stuck = [row for row in items if found[row.id].status in ("set_aside", "abandoned")]
    for row in stuck:  # it grows
        for follower in followers.pop(row.terms.name, ()):
            if found[follower.id].status == "waiting":
                found[follower.id] = Standing("set_aside", f"it waits for {row.terms.name}")
                stuck.append(follower)
    return found


def tally(statuses: Sequence[str]) -> str:
    """A claim is never counted among what is done."""
    statuses = [one for one in statuses if one != "abandoned"]
    words = {"claimed": "claimed with no check", "set_aside": "set aside"}
    more = [f"{statuses.count(status):,} {said}" for status, said in words.items() if status in statuses]
    return ", ".join([f"{statuses.count('done'):,} of {len(statuses):,} items done", *more])
