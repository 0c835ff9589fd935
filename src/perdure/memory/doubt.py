"""Doubt: what happens to all that rests on a memory when it falls, and when it stands again."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from perdure.authority.context import Context
from perdure.checks import answers, matchers
from perdure.errors import BadInput, TooLarge
from perdure.records import Memory
from perdure.store.base import Store
from perdure.store.tables import agents, edges, goals, memories
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock, ids, limits, secrets, values
from perdure.system.text import comparable

Premises = Sequence[str | Memory] | str | Memory
_RESTS = "rests on "
TO_RECONFIRM = 0.0  # as `tried_at`: its own check may still hold, and should be asked at once


def premises(ctx: Context, because: Premises) -> list[str]:
    """The whole ids of the memories that `because` names."""
    if not because and because != "":
        return []
    listed = [because] if isinstance(because, str | Memory) else because
    if not isinstance(listed, list | tuple | set):
        raise BadInput("`because` must be a list of memory ids")
    if len(listed) > limits.LIST_ITEMS:
        raise TooLarge(f"`because` has {len(listed):,} ids; the limit is {limits.LIST_ITEMS}")
    named = (item.id if isinstance(item, Memory) else item for item in listed)
    return list(dict.fromkeys(memories.TABLE.find(ctx.store, name, ctx.readable()).id for name in named))


def edge_anchor(row: MemoryRow) -> str:
    """What the edges that rest on it hang on. It has nothing to do with a memory's anchors in code."""
    return row.id if row.key is None else ids.derived("k", row.space, row.key)


def rest(ctx: Context, dependent: str, premise_ids: Sequence[str]) -> None:
    for premise_id in premise_ids:
        if premise := memories.TABLE.get(ctx.store, premise_id):
            edges.add(ctx.store, ctx.space, dependent, premise_id, edge_anchor(premise))


def require_no_cycle(store: Store, row: MemoryRow, twin: MemoryRow | None) -> None:
    """Refuse a memory that would rest, by any path, on itself or on its own key."""
    own = {edge_anchor(one) for one in (row, twin) if one}
    # With nothing resting on it, only a premise of its own can close a cycle.
    deep = row.because and any(edges.has_any(store, one) for one in own)
    pending, seen = list(row.because or ()), set()
    while pending:
        if (premise_id := pending.pop()) not in seen and (premise := memories.TABLE.get(store, premise_id)):
            seen.add(premise_id)
            if edge_anchor(premise) in own:
                raise BadInput(
                    f"`because` makes a cycle: this memory would rest on itself, through {ids.short(premise_id)}"
                )
            pending += ((standing_for(store, premise) or premise).because or ()) if deep else ()


def same_value(left: MemoryRow, right: MemoryRow) -> bool:
    if left.value_digest == right.value_digest:
        return True
    # Two readings have exact digests, and an excerpt or a mask says nothing about the rest of a value.
    if left.source == right.source == "check" or left.value is None or right.value is None:
        return False
    return secrets.MASK not in str(left.value) and matchers.same(left.value, right.value)


def _likeness(value: Any) -> int:
    """The same for any two values that `matchers.same` finds equal, and seldom for others."""
    if (amount := matchers.number(value)) is not None:
        return zlib.crc32(repr(float(amount) + 0.0).encode())
    if isinstance(value, str) and (document := answers.as_json(comparable(value))) is not None:
        value = document
    if isinstance(value, dict | list):
        return sum(map(_likeness, value.values() if isinstance(value, dict) else value))
    return zlib.crc32(comparable(values.as_text(value)).strip().lower()[:200].encode())


def _shelf(row: MemoryRow) -> int:
    return 1 + _likeness(row.value_digest if row.value is None else row.value)


def _edges_of(store: Store, row: MemoryRow) -> list[tuple[int, str, str, int]]:
    """Those whose premise may stand differently for a change to this memory."""
    if not edges.has_any(store, edge_anchor(row)):  # as for most, whose value then needs no shelf worked out
        return []
    return edges.on_shelves(store, edge_anchor(row), [edges.STANDING, *([] if row.key is None else [_shelf(row)])])


def _reshelve(store: Store, n: int, premise_id: str, shelf: int) -> None:
    premise = memories.TABLE.get(store, premise_id)
    if premise and premise.status == "superseded" and premise.key is not None:
        due = edges.STANDING if standing_for(store, premise) else _shelf(premise)
    else:
        due = edges.STANDING if premise and (premise.live or premise.status == "pending") else edges.FALLEN_FOR_GOOD
    if due != shelf:
        edges.shelve(store, n, due)


def standing_for(store: Store, row: MemoryRow) -> MemoryRow | None:
    """The live memory that says what `row` said: itself, or a successor with the same value. None if it has fallen."""
    if row.live:
        return None if row.is_overdue() else row
    if row.status == "superseded" and row.key is not None:
        live = memories.live_for_key(store, row.space, row.key)
        if live and not live.is_overdue() and same_value(row, live):
            return live
    return None


def about(store: Store, premise_ids: Sequence[str] | None) -> str | None:
    """Why something that rests on these memories is in doubt, if it is. It quotes none: they may be erased."""
    for premise_id in premise_ids or ():
        premise = memories.TABLE.get(store, premise_id)
        standing = premise and standing_for(store, premise)
        if standing is None:
            status = "forgotten" if not premise else "expired" if premise.is_overdue() else premise.status
            verb = {"pending": "is", "expired": "has"}.get(status, "was")
            return f"{_RESTS}{ids.short(premise_id)}, which {verb} {status}"
        if standing.doubt:
            return resting_on(premise_id)
    return None


def resting_on(doubted_id: str) -> str:
    return f"{_RESTS}{ids.short(doubted_id)}, which is in doubt"


def doubted_by(store: Store, row: MemoryRow) -> list[MemoryRow]:
    """The live memories in doubt that rest on this one, directly or not."""
    found: dict[str, MemoryRow] = {}
    pending = [row]
    while pending:
        for _, dependent_id, _, _ in _edges_of(store, pending.pop()):
            dependent = None if dependent_id in found else memories.TABLE.get(store, dependent_id)
            if dependent and dependent.live and dependent.doubt:
                pending.append(found.setdefault(dependent_id, dependent))
    return [*found.values()]


def mark(ctx: Context, row: MemoryRow, reason: str | None) -> list[MemoryRow]:
    """Cast doubt on a memory, or with None lift it. Returns every memory whose doubt changed."""
    return [row, *spread(ctx, row)] if _set(ctx, row, reason) else []


def _set(ctx: Context, row: MemoryRow, reason: str | None) -> bool:
    reason = reason or (row.anchors or {}).get("doubt")  # no check or premise answers for code that has changed
    turned = (row.doubt is None) != (reason is None)
    if row.doubt != reason:
        row.doubt = reason
        memories.TABLE.save(ctx.store, row, "doubt")
    if turned:
        ctx.owning(row.space).journal("memory.doubted" if reason else "memory.trusted", row.id, reason=reason)
    return turned


def _follow_goal(ctx: Context, goal_id: str) -> None:
    """Suspend it, or take that back, without waiting for its checks to run. Any other reason is theirs to lift."""
    goal = goals.TABLE.get(ctx.store, goal_id)
    if goal is None or not (goal.status == "active" or (goal.reason or "").startswith(f"it {_RESTS}")):
        return
    reason = (why := about(ctx.store, goal.terms.because)) and f"it {why}"
    owner = agents.owner_of(ctx.store, goal.space)
    if goal.status == "abandoned" or reason == goal.reason or owner is None or agents.fence_of(ctx.store, owner[0]):
        return
    was, goal.status, goal.reason, goal.updated_at = (
        goal.status,
        "suspended" if reason else "active",
        reason,
        clock.now(),
    )
    goals.TABLE.save(ctx.store, goal, "status", "reason", "updated_at")
    if goal.status != was:
        ctx.owning(goal.space).journal(f"goal.{goal.status}", goal.id, text=goal.text, reason=reason)


def spread(ctx: Context, changed: MemoryRow) -> list[MemoryRow]:
    """Bring the doubt of all that rests on `changed` in line with how it now stands. Returns those that turned."""
    turned: list[MemoryRow] = []
    pending = [changed]
    while pending:
        for n, dependent_id, premise_id, shelf in _edges_of(ctx.store, pending.pop()):
            _reshelve(ctx.store, n, premise_id, shelf)
            if dependent_id.startswith("g"):
                _follow_goal(ctx, dependent_id)
                continue
            dependent = memories.TABLE.get(ctx.store, dependent_id)
            if dependent is None or not dependent.live:
                continue
            if dependent.doubt is None:
                # Only this premise counts: the dependent's own check may have answered for another.
                reason = about(ctx.store, [premise_id])
            elif dependent.doubt.startswith(_RESTS):
                reason = about(ctx.store, dependent.because)
            else:
                continue
            if reason and dependent.doubt is None and dependent.tried_at is not None:
                dependent.tried_at = TO_RECONFIRM
                memories.TABLE.save(ctx.store, dependent, "tried_at")
            if _set(ctx, dependent, reason):
                turned.append(dependent)
                pending.append(dependent)
    return turned
