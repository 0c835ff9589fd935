"""From another tracker's issues to the items of the workspace's backlog."""

from __future__ import annotations

from collections.abc import Sequence

from perdure import BadInput
from perdure.authority.context import Context
from perdure.goals import items, rules
from perdure.integrations.importers.entries import Issue
from perdure.store.tables import goals
from perdure.store.tables.goals import GoalRow
from perdure.system import limits, secrets
from perdure.system.text import storable

_MORE = "\n\n[cut short; the rest is in the issue]"


def add(ctx: Context, issues: Sequence[Issue], tracker: str) -> list[str | BadInput]:
    """For each: `added`, `present`, `withdrawn`, `closed`, `open here` or its fault. Call it inside a transaction."""
    known = {row.terms.name: row for row in goals.loose_items(ctx.store, ctx.space) if row.terms.imported == tracker}
    results: list[str | BadInput] = []
    new: list[GoalRow] = []
    for issue in issues:
        row = known.get(issue.name)
        if issue.is_closed:
            results.append("open here" if row and row.status in rules.OPEN else "closed")
        elif row:
            results.append("withdrawn" if row.status == "abandoned" else "present")
        else:
            try:
                new.append(_draft(ctx, issue, tracker))
                results.append("added")
            except BadInput as error:
                results.append(error)
    names = {*known, *(row.terms.name for row in new)}
    for row in new:
        row.terms.after = [name for name in row.terms.after if name in names]  # or it would wait for ever
        rules.add(ctx, row)
    return results


def _draft(ctx: Context, issue: Issue, tracker: str) -> GoalRow:
    text = secrets.mask(storable(issue.text).replace("\0", " "))
    if len(text) > limits.TEXT_CHARS:
        text = text[: limits.TEXT_CHARS - len(_MORE)] + _MORE
    secrets.refuse(issue.name, "its id")
    row = items.draft(ctx, text, (), items.valid_name(issue.name), issue.after, None)
    row.terms.imported, row.terms.aside = tracker, issue.aside
    row.status, row.reason = "suspended" if issue.aside else "active", rules.reason_for(row)
    return row
