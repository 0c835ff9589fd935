"""Approvals: each bound to one exact request, used once, and good for a limited time."""

from __future__ import annotations

from typing import Any

from perdure.store.actions import ActionRow
from perdure.system import clock


def is_asked(row: ActionRow) -> bool:
    """Once an action has asked for approval, leaving the flag off a later call does not get round it."""
    return row.hold is not None and "binding" in row.hold


def obstacle(row: ActionRow, binding: str) -> str | None:
    """Why this exact request may not start: `approval`, `denied` or `expired`. None if it is approved."""
    hold = row.hold or {}
    if hold.get("binding") != binding:
        return "approval"
    if hold.get("denied"):
        return "denied"
    if "until" not in hold:
        return "approval"
    return "expired" if hold["until"] < clock.now() else None


def is_undecided(row: ActionRow) -> bool:
    return is_asked(row) and obstacle(row, (row.hold or {})["binding"]) in ("approval", "expired")


def good_until(row: ActionRow) -> float | None:
    return (row.hold or {}).get("until")


def ask(row: ActionRow, binding: str) -> None:
    if (row.hold or {}).get("binding") != binding:
        _decide(row, binding=binding)


def grant(row: ActionRow, seconds: float) -> None:
    _decide(row, until=clock.now() + seconds)


def refuse(row: ActionRow) -> None:
    _decide(row, denied=True)


def use(row: ActionRow) -> None:
    _decide(row)


def _decide(row: ActionRow, **decision: Any) -> None:
    row.hold = {name: value for name, value in (row.hold or {}).items() if name not in ("until", "denied")} | decision
