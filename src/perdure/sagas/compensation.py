"""Taking one step back, or finding that there is nothing to take back, or no proof of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perdure.actions import decisions, lifecycle, observation, recovery, request, verdict, views
from perdure.actions.request import Expect, Request
from perdure.actions.tools import Steps, Tool
from perdure.authority.context import Context
from perdure.checks import matchers
from perdure.checks.base import Check
from perdure.records import Action
from perdure.store.tables.actions import CLOSED, ActionRow

UndoExpect = Expect | Callable[[Action], Expect]


@dataclass(frozen=True)
class Step:
    """What only the running program knows of a step."""

    asked: Request
    undo: Tool | None
    undo_expect: UndoExpect


class TakenBack(NamedTuple):
    """A step is `left` as it is on purpose. An `unproven` one may have left something. `stuck` holds up the rest."""

    how: Literal["gone", "left", "unproven", "stuck"]
    action: Action | None = None


def has_no_effect(row: ActionRow) -> bool:
    """As its last verdict has it."""
    return row.free or not row.attempts or row.standing == ("refuted", "unchanged")


def take_back(ctx: Context, action_id: str, step: Step | None, *, had_undo: bool) -> Steps[TakenBack]:
    """With no `step`, this run did not get as far."""
    with decisions.owned(ctx, action_id) as row:
        if step:
            step.asked.lend_functions(row)
        has_begun = request.undo_of(ctx, row) is not None
        if row.status in ("refuted", "unknown") and not (row.free or has_begun):
            recovery.look_again(ctx, row)  # its effect may have landed since
        if has_no_effect(row):
            return TakenBack("gone")
        if row.status not in (*CLOSED, "refuted"):
            return TakenBack("stuck", views.public(ctx, row))
        if not has_begun and row.reason == "already_held" and not _moved(row):
            return TakenBack("left")  # an undo would take away what was there before the saga
        if step is None or step.undo is None:
            return TakenBack("stuck", views.public(ctx, row)) if had_undo else TakenBack("left")
        if row.status == "refuted" and not (has_begun or decisions.did_something(ctx, row)):
            return TakenBack("unproven", views.public(ctx, row))
        undone = yield from lifecycle.steps(*_undo(ctx, row, step, step.undo))
        return TakenBack("gone" if undone.status in CLOSED else "stuck", undone)


def _moved(row: ActionRow) -> bool:
    return bool(row.baseline and row.evidence and verdict.moved_places(row.baseline, row.evidence))


def _undo(ctx: Context, row: ActionRow, step: Step, tool: Tool) -> tuple[Context, Request]:
    home, asked = decisions.undo_request(ctx, row, tool)
    home = ctx if row.terms.lost else home
    asked.at_most_once, asked.wait = row.terms.at_most_once, step.asked.wait
    asked.in_flight = max(asked.in_flight, step.asked.in_flight)
    if not row.intent:
        asked.intent = "Undo: a step that was erased"
    if step.undo_expect is not None:
        expect = step.undo_expect(views.public(ctx, row)) if callable(step.undo_expect) else step.undo_expect
        asked.checks = request.build(ctx, asked.intent, tool, expect).checks
        asked.ensure, asked.pins = False, None  # that they hold already may be another saga's doing
    elif row.reason == "resolved" and not _moved(row):
        # Only the operator saw its effect, so checks that read as before cannot show that it is gone.
        asked.checks, asked.ensure = [], False
    elif len(asked.checks) == len(row.checks):  # an earlier run's undo has that process's functions
        asked.checks = [
            Check.stored(check.spec | {"function": spec["function"]}) if "function" in spec else check
            for check, spec in zip(asked.checks, row.checks, strict=True)
        ]
    earlier = request.undo_of(ctx, row)
    if step.undo_expect is None and row.status == "verified" and any("changes_by" in one.spec for one in asked.checks):
        asked.ensure = False  # another writer may have brought the number back
        if earlier is None and row.reason != "resolved":
            asked.checks = [*map(_counted_back, asked.checks)]
    if step.undo_expect is None and earlier and earlier.ending == "returned" and not earlier.free:
        asked.at_most_once = True  # nobody said that the step's checks can see it, as they would not a refund
    return home, asked


def _counted_back(check: Check) -> Check:
    """The opposite change, which holds whatever others did since. Zero may have been an absence, so that is kept."""
    if not (change := matchers.number(check.spec.get("changes_by"))) or "count" in check.spec:
        return check
    if "where" not in check.spec and not matchers.number(check.spec["reads_as"].get("number")):
        return check
    kept = {name: value for name, value in check.spec.items() if name not in (*matchers.NAMES, "reads_as")}
    return Check.stored(kept | {"changes_by": f"{-change:f}"})


def seems_undone(ctx: Context, steps: list[ActionRow]) -> int | None:
    """The place of the last verified step whose checks fail now, where no later step reads the same thing."""
    later: set[str] = set()
    for place, row in reversed([*enumerate(steps, 1)]):
        probes = [check.probe(row.terms.workspace) for check in map(Check.stored, row.checks)]
        if row.status == "verified" and not row.free:
            findings = zip(probes, observation.observe(ctx, row, patiently=False), strict=True)
            if any(probe not in later and found.evidence["outcome"] == "failed" for probe, found in findings):
                return place
        later.update(probes)
    return None
