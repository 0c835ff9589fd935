"""Other actions on the things that an action's checks read, whichever agent of the store made them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from perdure import system
from perdure.actions.verdict import Other, Spec
from perdure.checks import matchers
from perdure.checks.base import Check
from perdure.store.base import Store
from perdure.store.tables import actions, touches
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.touches import Touch
from perdure.system import forks, values

_MOST = 1_000  # past this many, the rest count as one that could have done anything
_NAMES_A_ROW = r"(?i:(?:^|[^a-z])(?:id|uuid|ref|key|name|number|sku|slug|email))$|[a-z](?:Id|ID|Ref|Key|Name|Number)$"
_at_work: dict[object, set[str]] = {}
forks.on_fork(after_in_child=_at_work.clear)


def at_work(store: Store) -> set[str]:
    """The actions whose attempts this process is making. There may be thousands, and none needs to be recovered."""
    return _at_work.setdefault(store.address, set())


def _row_of(spec: Spec) -> dict[str, Any]:
    """The entries of `where` that say which row it is. Beside an id, the rest may be its state."""
    where: dict[str, Any] = spec.get("where", {})
    return {name: value for name, value in where.items() if re.search(_NAMES_A_ROW, name)} or where


def _touches(row: ActionRow) -> Iterator[tuple[int, Touch]]:
    """A check that the result locates reads what its own attempt made, so it has none."""
    workspace = system.folded(row.terms.workspace)
    for place, spec in enumerate(row.checks):
        if (check := Check.stored(spec)).needs_result:
            continue
        if not system.LINUX and check.target in check.paths:  # names that differ in case may be one file
            check = Check.stored(spec := spec | {check.kind: system.folded(check.target)})
        probe = check.probe(workspace)
        if "at" not in spec and "where" not in spec:
            yield place, Touch(probe, "", probe)
            continue
        whole = Check.stored({name: value for name, value in spec.items() if name not in ("at", "where")})
        shape = values.digest([spec.get("at"), sorted(spec.get("where", ()))])[:16]
        if "where" in spec:
            probe = check.with_options(where=_row_of(spec)).probe(workspace)
        yield place, Touch(whole.probe(workspace), shape, probe)


def of(row: ActionRow) -> set[Touch]:
    return {touch for _, touch in _touches(row)}


def is_of_format_1(row: ActionRow) -> bool:
    """Whether it has a baseline from before touches were listed. One that touches nothing has no place in that list."""
    return row.terms.since is None and bool(of(row))


def open_beside(store: Store, row: ActionRow, own: set[Touch]) -> tuple[int | None, list[ActionRow]]:
    """Where the list of touches stands, and the other actions whose attempts may still change what `row` reads.

    Those that are `at_work` are left out.
    """
    lasts, ids, related = [], set(), []
    for touch in own:
        last, open_ids = touches.last_and_open(store, touch)
        lasts.append(last)
        ids.update(open_ids)
    for action_id in sorted(ids - {row.id} - at_work(store)):
        other = actions.TABLE.get(store, action_id)
        if other and other.is_open and any(_bearing(row, place, touch, other) for place, touch in _touches(row)):
            related.append(other)
    return min(lasts, default=None), related


def since_baseline(store: Store, row: ActionRow) -> list[list[Other]]:
    """For each check, the attempts of other actions that may have changed what it reads."""
    found: list[list[Other]] = [[] for _ in row.checks]
    for place, touch in _touches(row) if row.terms.since is not None else ():
        listed = touches.since(store, touch, row.terms.since or 0, _MOST)
        for action_id, is_open in dict(listed).items():
            other = actions.TABLE.get(store, action_id) if action_id != row.id else None
            if other and (other.is_open or not is_open) and not _is_harmless(other, row):
                found[place] += [Other()] if other.terms.lost else _bearing(row, place, touch, other)
        found[place] += [Other()] * (len(listed) == _MOST or (touches.UNKNOWN, False) in listed)
    return found


def _is_harmless(other: ActionRow, row: ActionRow) -> bool:
    """It is known to have changed nothing, or it is the undo of `row` itself."""
    undoes = other.terms.undoes
    is_traceless = other.standing == ("refuted", "unchanged") and not other.terms.repeatable
    return is_traceless or (undoes is not None and undoes[0] == row.id)


def _bearing(row: ActionRow, ours: int, touch: Touch, other: ActionRow) -> list[Other]:
    """Those of the other action's checks that read any of what one of `row`'s reads."""
    spec, found = row.checks[ours], []
    for place, theirs in _touches(other):
        their_spec = other.checks[place]
        is_same = theirs.probe == touch.probe and their_spec.get("where") == spec.get("where")
        if theirs.source != touch.source or _are_apart(spec, their_spec):
            continue
        are_counted = is_same and "changes_by" in spec and "changes_by" in their_spec and not other.is_open
        if are_counted and _probe(spec, row) == _probe(their_spec, other):
            continue  # they take turns, and `counters` sets the other's change aside
        before = other.baseline[place] if other.baseline else None
        after = other.evidence[place] if other.evidence and not other.is_open else None
        found.append(Other(their_spec, before, after, is_same))
    return found


def _probe(spec: Spec, row: ActionRow) -> str:
    return Check.stored(spec).probe(row.terms.workspace)


def _are_apart(first: Spec, second: Spec) -> bool:
    """Whether two checks of one source are known to read different parts of it."""
    if all(marks := [spec.get("shows", {}).get("rows") for spec in (first, second)]):
        return not any(matchers.same(ours["value"], theirs["value"]) for ours in marks[0] for theirs in marks[1])
    if first.get("at") == second.get("at"):
        ours, theirs = _row_of(first), _row_of(second)
        return any(not matchers.same(ours[name], theirs[name]) for name in ours.keys() & theirs.keys())
    for one, another in zip(*(str(spec.get("at", "$")).split(".") for spec in (first, second)), strict=False):
        # A position in a list, or a pattern, may stand for the same thing as any other.
        if not all(step.replace("_", "").replace("-", "").isalnum() for step in (one, another)):
            return False
        if one != another:
            return not (one.lstrip("-").isdecimal() and another.lstrip("-").isdecimal() and "-" in one + another)
    return False
