"""`changes_by` measures one action's change, so actions that use it on one probe take turns.

Each probe also has a running total of verified changes. It lets a later look at an old attempt set aside what other
actions have changed since, instead of taking their effect for its own.
"""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from perdure.checks import matchers
from perdure.checks.base import Check
from perdure.checks.running import Stored
from perdure.store import actions
from perdure.store.actions import ActionRow
from perdure.store.sqlite import Store


def _counted(row: ActionRow) -> Iterable[tuple[int, str, dict[str, Any]]]:
    for place, spec in enumerate(row.checks):
        if "changes_by" in spec:
            yield place, Check.stored(spec).probe(row.terms["workspace"]), spec


def probes(row: ActionRow) -> list[str]:
    """In one order for every process, so that two cannot each wait for the other."""
    return sorted({probe for _, probe, _ in _counted(row)})


def claim(store: Store, row: ActionRow) -> None:
    """Record, with the intent, whose turn it is."""
    totals = {probe: actions.counter(store, probe)[1] for probe in probes(row)}
    for probe, total in totals.items():
        actions.set_counter(store, probe, row.id, total)
    row.counters = totals or None


def credit(store: Store, row: ActionRow) -> None:
    """Add a verified action's change to the totals. An undo's change is measured, since it expects a value."""
    changes: dict[str, Decimal | None] = {}
    for place, probe, spec in _counted(row) if row.baseline and row.evidence else ():
        before, after = ((side or [])[place] or {} for side in (row.baseline, row.evidence))
        if "reads_as" not in spec:
            changes[probe] = matchers.number(spec["changes_by"])
        elif "number" in before and "number" in after:
            changes[probe] = Decimal(after["number"]) - Decimal(before["number"])
    for probe, change in changes.items():
        holder, total = actions.counter(store, probe)
        actions.set_counter(store, probe, holder or row.id, str(Decimal(total) + (change or 0)))


def baseline_now(store: Store, row: ActionRow) -> list[Stored | None]:
    """The action's baseline, with each counter moved by what other actions have verifiably changed since."""
    baseline = list(row.baseline or ())
    for place, probe, _ in _counted(row) if row.counters and baseline else ():
        if (before := baseline[place]) and "number" in before:
            since = Decimal(actions.counter(store, probe)[1]) - Decimal((row.counters or {})[probe])
            baseline[place] = before | {"number": str(Decimal(before["number"]) + since)}
    return baseline
