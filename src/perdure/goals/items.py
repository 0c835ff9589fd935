"""Adding an item to a backlog, claiming one that has no check, and setting one aside."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from perdure.authority.context import Context
from perdure.checks import permissions, runner
from perdure.checks.base import Check
from perdure.errors import BadInput, WrongState
from perdure.goals import order, rules
from perdure.records import Goal
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow
from perdure.system import ids, limits
from perdure.system.text import required, suggest

_NAME_CHARS = 64
_MOST_PROPOSED = 50  # in one backlog, or a night would have no end


def valid_name(name: object) -> str:
    text = required(name, "an item's name", _NAME_CHARS)
    if not re.fullmatch(r"\w[\w .:/#+-]*(?<! )", text):
        raise BadInput(
            f"`{text}` cannot name an item: start with a letter or a digit, and use only those, spaces and .:/#+-"
        )
    return text


def name_for(text: str, taken: Collection[str | None]) -> str:
    """From its first words."""
    stem = "-".join(re.findall(r"\w+", text.partition("\n")[0].lower())[:5])[:40].rstrip("-") or "item"
    return next(one for one in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 3))) if one not in taken)


def draft(ctx: Context, text: str, done: Sequence[Check], name: str, after: Sequence[str], run: str | None) -> GoalRow:
    """An item is a standing goal for as long as its run lasts."""
    row = rules.draft(ctx, text, done)
    row.terms.name, row.terms.after, row.terms.part_of, row.terms.keep = name, list(after), run, run is not None
    return row


def current(ctx: Context) -> tuple[str | None, list[GoalRow]]:
    """The workspace's backlog, with its run: the newest unfinished one that has items or is at work, if any."""
    for run in reversed(goals.unfinished_runs(ctx.store, [ctx.space])):
        goal = goals.TABLE.get(ctx.store, run.goal)
        if goal and not run.steps and ctx.real_path(goal.terms.workspace) == ctx.workspace:
            items = goals.items_of(ctx.store, goal)
            if items or ("stop" not in run.state and order.is_at_work(ctx)):
                return run.id, items
    return None, [
        row for row in goals.loose_items(ctx.store, ctx.space) if ctx.real_path(row.terms.workspace) == ctx.workspace
    ]


def propose(ctx: Context, text: str, done: rules.Checks, name: str | None, after: Sequence[str]) -> Goal:
    """Its checks and pins are fixed now. One of them must fail, or its passing later would show nothing."""
    checks = rules.parse_done(done)
    if isinstance(after, str) or len(after) > limits.LIST_ITEMS:
        raise BadInput(f"`after` must be a list of at most {limits.LIST_ITEMS} names")
    permissions.admit(ctx, checks)
    row = draft(ctx, text, checks, "" if name is None else valid_name(name), after, None)
    findings = runner.run_all(checks, permissions.place_of(ctx, row.terms.workspace, row.pins))
    if unread := next((one for one in findings if not one.readable), None):
        raise BadInput(
            f"an item's checks must be seen to fail at first, and one cannot be read: {runner.public(unread.evidence)}"
        )
    if all(one.held for one in findings):
        raise BadInput("an item's checks must fail at first, and these hold already")
    with ctx.store.transaction():
        run, items = current(ctx)
        if same := next((one for one in order.unfinished(items) if one.terms.done == row.terms.done), None):
            return rules.public(ctx, same)
        _require_room(row, items if run else order.unfinished(items), [one.terms.name or "" for one in items])
        row.terms.name = row.terms.name or name_for(text, {one.terms.name for one in items})
        row.terms.part_of, row.terms.keep, row.terms.proposed = run, run is not None, True
        row.evidence = [one.evidence for one in findings]
        rules.add(ctx, row)
    return rules.public(ctx, row)


def _require_room(row: GoalRow, counted: list[GoalRow], names: list[str]) -> None:
    if row.terms.name in names:
        raise BadInput(f"the backlog has an item named `{row.terms.name}` already, whose checks cannot change")
    if (unknown := next((name for name in row.terms.after if name not in names), None)) is not None:
        raise BadInput(f"no item is named `{unknown!s:.80}`" + (f"; {suggest(str(unknown), names)}" if names else ""))
    if sum(one.terms.proposed for one in counted) >= _MOST_PROPOSED:
        raise BadInput(f"the backlog has {_MOST_PROPOSED} proposed items, which is the limit")


def claim(ctx: Context, name: str) -> Goal:
    """`name` may also be its id."""
    with ctx.store.transaction():
        items = current(ctx)[1]
        row = next((one for one in items if name in (one.terms.name, one.id, ids.short(one.id))), None)
        if row is None:
            raise BadInput(f"the backlog has no item named `{name:.80}`")
        if row.terms.done or row.status == "abandoned":
            why = "has checks, and only they can call it done" if row.terms.done else "is abandoned"
            raise WrongState(f"the item `{row.terms.name}` {why}")
        mark_claimed(ctx, row)
    return rules.public(ctx, row)


def mark_claimed(ctx: Context, row: GoalRow) -> None:
    set_aside(ctx, row, None)
    rules.conclude(ctx, row, "claimed", reason="it has no check")


def set_aside(ctx: Context, row: GoalRow, why: str | None) -> None:
    """With None, take it up again. Call it inside a transaction."""
    if why != row.terms.aside:
        row.terms.aside = why
        goals.TABLE.save(ctx.store, row, "terms")
        rules.conclude(ctx, row, "suspended" if why else "active", reason=rules.reason_for(row))
