"""Steps that a plan has passed, and whose files have since gone back to what they were before."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from perdure.actions import commit, verdict
from perdure.authority.context import Context
from perdure.checks import running
from perdure.checks.base import Check
from perdure.loop.plan import PlannedStep
from perdure.store import actions
from perdure.store.actions import ActionRow

_READ_FILES = ("file", "link", "tree")


def find(ctx: Context, passed: Sequence[PlannedStep]) -> Iterator[tuple[PlannedStep, ActionRow, str]]:
    """Each such step, with its action and what its check reads now."""
    rows = [actions.TABLE.get(ctx.store, one.action_id) for one in passed]
    for place, (planned, row) in enumerate(zip(passed, rows, strict=True)):
        if row is None or row.status != "verified" or row.free or not row.baseline:
            continue
        if any(Check.stored(spec).kind not in _READ_FILES for spec in row.checks):
            continue
        if any(_probes(row) & _probes(later) for later in rows[place + 1 :] if later and later.changed):
            continue  # the plan itself took it back
        evidence = [found.evidence for found in commit.observe(ctx, row, patiently=False)]
        if verdict.left_no_trace(row.baseline, evidence):
            yield planned, row, next(str(running.public(one)) for one in evidence if one["outcome"] != "held")


def _probes(row: ActionRow) -> set[str]:
    return {Check.stored(spec).probe(row.terms["workspace"]) for spec in row.checks}
