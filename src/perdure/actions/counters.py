"""`changes_by` measures one action's change, so actions that use it on one probe take turns.

Each probe also has a running total of the changes that were measured across attempts. It lets a later look at an old
attempt set aside what other actions have changed since, instead of taking their effect for its own. An attempt that
could not be measured starts a new *era*, and no baseline from an earlier one can be used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from perdure.checks.base import Check
from perdure.checks.runner import Stored
from perdure.store.base import Store
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow


def _counted(row: ActionRow) -> Iterable[tuple[int, str, dict[str, Any]]]:
    for place, spec in enumerate(row.checks):
        if "changes_by" in spec:
            yield place, Check.stored(spec).probe(row.terms.workspace), spec


def probes(row: ActionRow) -> list[str]:
    """In one order for every process, so that two cannot each wait for the other."""
    return sorted({probe for _, probe, _ in _counted(row)})


def claim(store: Store, row: ActionRow) -> None:
    """Record, with the intent, whose turn it is."""
    row.counters = {}
    for probe in probes(row):
        counter = actions.counter(store, probe)._replace(holder=row.id)
        actions.set_counter(store, probe, counter)
        row.counters[probe] = {"era": counter.era, "total": counter.total, "own": "0"}
    row.counters = row.counters or None


def credit(store: Store, row: ActionRow, *, attempt_just_ended: bool) -> None:
    """Add to each total what this action is now known to have changed: all that moved in its turn, or a late effect."""
    if not row.counters:
        return
    baseline = baseline_now(store, row)
    for place, probe, _ in _counted(row) if baseline and row.evidence else ():
        before, after = baseline[place] or {}, (row.evidence or [])[place]
        counter, mine = actions.counter(store, probe), (row.counters or {})[probe]
        if "number" in before and "number" in after:
            if attempt_just_ended or (row.status == "verified" and after["outcome"] == "held"):
                own = Decimal(after["number"]) - Decimal(before["number"])
                # A late effect may be in the baseline of an action that had its turn since, or may not.
                if not attempt_just_ended and counter.holder != row.id and own != Decimal(mine["own"]):
                    counter = counter._replace(era=counter.era + 1)
                    mine["era"] = counter.era
                counter = counter._replace(total=str(Decimal(counter.total) + own - Decimal(mine["own"])))
                mine["own"] = str(own)
        elif attempt_just_ended:
            mine["era"] += mine["era"] == counter.era  # a baseline of an earlier era stays of no use
            counter = counter._replace(era=counter.era + 1)
        actions.set_counter(store, probe, counter)


def baseline_now(store: Store, row: ActionRow) -> list[Stored | None]:
    """The action's baseline, with each counter moved by what other actions have changed since."""
    baseline = list(row.baseline or ())
    for place, probe, _ in _counted(row) if row.counters and baseline else ():
        if (before := baseline[place]) and "number" in before:
            counter, mine = actions.counter(store, probe), (row.counters or {})[probe]
            others = Decimal(counter.total) - Decimal(mine["total"]) - Decimal(mine["own"])
            baseline[place] = before | {"number": str(Decimal(before["number"]) + others)}
            if counter.era != mine["era"]:
                baseline[place] = {name: before[name] for name in before if name != "number"} | {"digest": None}
    return baseline


def restart(store: Store, probe: str) -> None:
    """Begin a new era, which needs nothing of the total so far."""
    counter = actions.counter(store, probe)
    actions.set_counter(store, probe, counter._replace(era=counter.era + 1, total="0"))


def scrub(row: ActionRow, is_forgotten: Callable[[str, str], bool]) -> bool:
    """Take forgotten numbers out of the action's part, which is then of no era. True if it had any."""
    parts = [
        part
        for probe, part in (row.counters or {}).items()
        if is_forgotten(probe, part["total"]) or is_forgotten(probe, part["own"])
    ]
    for part in parts:
        part.update(era=-1, total="0", own="0")
    return bool(parts)
