"""How far each pairing of a write with a read is proven. A verdict teaches it, in the verdict's own transaction."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from perdure.authority.context import Context
from perdure.checks.runner import Finding
from perdure.store.tables import writing_tools
from perdure.store.tables.actions import ActionRow, Derived
from perdure.store.tables.writing_tools import WritingToolRow
from perdure.structs import Struct

PROOFS = 3  # times running that a read must show a write
_MOST_PAIRINGS = 60  # of one tool
_MOST_NOISE = 256
_DECIDED = ("verified", "refuted")

# Of one pairing: `seen` times running, `missed` times in all, `looks` for noise, `noise`, its `habit`, the `schemas`
# that it is about, and whether it is `lost`.
PairingRecord = dict[str, Any]


def is_proven(record: PairingRecord, *, confirmed: bool = False) -> bool:
    return record.get("seen", 0) >= PROOFS or (confirmed and not record.get("lost"))


def row_of(ctx: Context, toolset: str, tool: str) -> WritingToolRow:
    """All of an agent's scopes learn together. Nothing that a user wrote is in it."""
    return writing_tools.find(ctx.store, ctx.spaces[-1], toolset, tool)


def still_proven(ctx: Context, row: ActionRow, derived: Derived) -> list[bool]:
    """For each check, whether it was proven at the attempt and has not lost that since."""
    records = row_of(ctx, derived["toolset"], derived["tool"]).pairings
    shown = [spec["shows"] for spec in row.checks]
    return [one["proven"] and not records.get(one["pairing"], {}).get("lost") for one in shown]


def learn(ctx: Context, row: ActionRow, earlier: tuple[str, str | None], findings: Sequence[Finding]) -> None:
    """`row` has its verdict, and had the `earlier` one."""
    if (derived := row.terms.derived) is None or not row.attempts or row.ending == "declined":
        return
    tool = row_of(ctx, derived["toolset"], derived["tool"])
    tool.calls += earlier[0] == "running"
    tool.checked += (row.status in _DECIDED and row.reason != "resolved") - (earlier[0] in _DECIDED)
    is_prompt = earlier[0] == "running" and row.ending == "returned" and row.reason != "recovered"
    for spec, before, found in zip(row.checks, row.baseline or (), findings, strict=False):
        shows = spec["shows"]
        record = tool.pairings.pop(shows["pairing"], {}) | {"schemas": shows["schemas"]}
        if before and "noise" in before and not before["absent"]:
            noise = sorted({*record.get("noise", ()), *before["noise"]})[:_MOST_NOISE]
            record |= {"noise": noise, "looks": min(record.get("looks", 0) + 1, PROOFS)}
        if shows["proven"] and _landed_unseen(row, earlier, found):
            record |= {"seen": 0, "habit": {}, "lost": True}
        elif is_prompt and found.effect and (lesson := found.effect.lesson) is not None:
            record |= _taught(record, lesson, is_verified=row.status == "verified", was_proven=shows["proven"])
        tool.pairings[shows["pairing"]] = record
    tool.pairings = dict([*tool.pairings.items()][-_MOST_PAIRINGS:])
    writing_tools.TABLE.save(ctx.store, tool)


def _landed_unseen(row: ActionRow, earlier: tuple[str, str | None], found: Finding) -> bool:
    """The read had said that the effect was not there, or says so now, and it is."""
    is_done = row.status == "verified" and row.reason != "already_held"
    says_no = found.evidence.get("sight") in ("none", "elsewhere") and row.reason != "resolved"
    return is_done and (earlier[0] == "refuted" or row.terms.traceless or says_no)


def _taught(record: PairingRecord, lesson: Any, *, is_verified: bool, was_proven: bool) -> PairingRecord:
    from perdure.checks import habits

    if lesson and is_verified:
        seen = min(record.get("seen", 0) + 1, PROOFS)
        lost = record.get("lost", False) and seen < PROOFS
        return {"seen": seen, "habit": habits.joined(record.get("habit", {}), lesson), "lost": lost}
    if lesson or was_proven:
        return {}
    # What passed for noise may have been another writer's change to the very field, so it is learned again.
    anew = {"noise": [], "looks": 0} if record.get("noise") else {}
    return {"seen": 0, "habit": {}, "missed": record.get("missed", 0) + 1, **anew}


class Coverage(Struct):
    """Of one server, or one set of functions."""

    name: str
    tools: int  # that write
    proven: int  # of those
    calls: int
    checked: int  # of those

    def __str__(self) -> str:
        share = (
            f"{self.checked * 100 // self.calls}% of {self.calls:,} writes checked" if self.calls else "no write yet"
        )
        return f"{share}; {self.proven} of {self.tools} writing tools proven"


def coverage(ctx: Context) -> list[Coverage]:
    rows = writing_tools.offered(ctx.store, ctx.spaces)
    return [_coverage(name, [*some]) for name, some in groupby(rows, key=lambda row: row.toolset)]


def _coverage(name: str, rows: list[WritingToolRow]) -> Coverage:
    def is_covered(row: WritingToolRow) -> bool:
        records = row.pairings.values()
        return any(map(is_proven, records)) or (row.confirmed and not any(one.get("lost") for one in records))

    calls, checked = sum(row.calls for row in rows), sum(row.checked for row in rows)
    return Coverage(name=name, tools=len(rows), proven=sum(map(is_covered, rows)), calls=calls, checked=checked)
