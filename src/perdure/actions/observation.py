"""What is seen of an attempt: how its tool ended, and what its checks read. Nothing here writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from perdure.actions import counters, verdict
from perdure.actions.tools import Outcome, credentials
from perdure.actions.verdict import Verdict
from perdure.authority.context import Context
from perdure.checks import permissions, references, runner
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.store.tables.actions import ActionRow
from perdure.system import limits, secrets, values
from perdure.system.text import storable


def note_outcome(row: ActionRow, outcome: Outcome) -> bool:
    """Put how the tool ended on the row, masked and bounded. True if the result had nothing to mask."""
    row.ending = outcome.ending
    if outcome.error is None and outcome.value is None:
        row.error = row.result = None
        return True
    known = credentials(row)
    row.error = (
        outcome.error and secrets.mask(storable(outcome.error[: limits.VALUE_CHARS]), known)[: limits.INTENT_CHARS]
    )
    try:
        value = values.plain(outcome.value, "the result")
        text = values.dumps(value)
    except Exception as error:  # an object's own `__str__` can raise anything, and must not cost the verdict
        row.result = {"not_stored": secrets.mask(storable(str(error)))[:200]}
        return True
    if len(text) > limits.RESULT_CHARS:
        # The short fields are the ones that `{result.id}` and a replay are likely to want.
        short = {name: item for name, item in value.items() if len(str(item)) < 1000} if isinstance(value, dict) else {}
        value = dict([*short.items()][:200], not_stored=f"the whole result has {len(text):,} characters")
    row.result = secrets.mask_value(value, known)
    return bool(row.result == value)


def observe(ctx: Context, row: ActionRow, *, patiently: bool = True) -> list[Finding]:
    """Run the action's checks against its baseline: through their `within`, or once."""
    checks = [Check.stored(spec) for spec in row.checks]
    place = permissions.place_of(ctx, row.terms.workspace, row.pins)
    baseline = counters.baseline_now(ctx.store, row) or [None] * len(checks)
    result: Any = references.NO_RESULT if row.result is None else row.result
    if patiently:
        return runner.run_all(checks, place, baseline=baseline, result=result)
    return [runner.run(check, place, before=one, result=result) for check, one in zip(checks, baseline, strict=True)]


def judge(ctx: Context, row: ActionRow, findings: Sequence[Finding], ending: str | None) -> Verdict:
    return verdict.judge(
        counters.baseline_now(ctx.store, row),
        [found.evidence for found in findings],
        ending=ending,
        at_most_once=row.terms.at_most_once,
        must_change=row.terms.must_change,
    )
