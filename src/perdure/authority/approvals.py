"""Approvals: each bound to one exact request, used once, and good for a limited time. These only read one."""

from __future__ import annotations

from perdure.store.tables.actions import ActionRow
from perdure.system import clock

QUESTION = "nothing: this is a question"  # as the command of an action that only asks, and that a message answers


def is_question(row: ActionRow) -> bool:
    return row.terms.command == QUESTION and not row.terms.processes


def is_asked(row: ActionRow) -> bool:
    """Once an action has asked for approval, leaving the flag off a later call does not get round it."""
    return row.hold.binding is not None


def obstacle(row: ActionRow, binding: str) -> str | None:
    """Why this exact request may not start: `approval`, `denied` or `expired`. None if it is approved."""
    hold = row.hold
    if hold.binding != binding:
        return "approval"
    if hold.denied:
        return "denied"
    if hold.until is None:
        return "approval"
    return "expired" if hold.until < clock.now() else None


def is_granted(row: ActionRow) -> bool:
    return row.hold.binding is not None and obstacle(row, row.hold.binding) is None


def is_undecided(row: ActionRow) -> bool:
    return row.hold.binding is not None and obstacle(row, row.hold.binding) in ("approval", "expired")
