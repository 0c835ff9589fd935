"""Observe the world, and commit a verdict with the memories that it earns, in one transaction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from perdure.actions import counters, verdict, views
from perdure.actions.tools import Outcome, credentials
from perdure.actions.verdict import Verdict
from perdure.authority.context import Context
from perdure.checks import authors, references, running
from perdure.checks.base import Check
from perdure.checks.running import Finding
from perdure.memory import doubt, facts, ledger, upkeep
from perdure.store import actions, memories
from perdure.store.actions import ActionRow
from perdure.store.memories import MemoryRow
from perdure.system import clock, crash, ids, limits, secrets, values
from perdure.system.text import storable

CLOSED = ("verified", "unchecked")
_SETTLED = (
    "status",
    "reason",
    "detail",
    "changed",
    "free",
    "evidence",
    "ending",
    "result",
    "error",
    "memories",
    "counters",
)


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
    place = authors.place_of(ctx, row.terms["workspace"], row.pins)
    baseline = counters.baseline_now(ctx.store, row) or [None] * len(checks)
    result: Any = references.NO_RESULT if row.result is None else row.result
    if patiently:
        return running.run_all(checks, place, baseline=baseline, result=result)
    return [running.run(check, place, before=one, result=result) for check, one in zip(checks, baseline, strict=True)]


def judge(ctx: Context, row: ActionRow, findings: Sequence[Finding], ending: str | None) -> Verdict:
    return verdict.judge(
        counters.baseline_now(ctx.store, row),
        [found.evidence for found in findings],
        ending=ending,
        at_most_once="at_most_once" in row.terms,
        must_change="must_change" in row.terms,
    )


def commit(
    ctx: Context,
    row: ActionRow,
    decided: Verdict,
    findings: Sequence[Finding],
    *,
    whole: bool = False,
    last: bool = False,
) -> None:
    """`whole` writes the entire row, for an action that reaches its verdict without having been stored as running.

    `last` says that the caller has no more use for the action's lease.
    """
    crash.point("evidence.read")
    with ctx.store.transaction(crash_point="verdict.writing"):
        attempt_just_ended = row.status == "running"
        row.status, row.reason, row.changed, row.free = decided
        row.evidence = [found.evidence for found in findings]
        row.detail, row.updated_at = None, clock.now()
        if row.hold:
            row.hold.pop("before", None)
        text = views.message(row)
        ctx.journal(f"action.{row.status}", row.id, text=text)
        earned, news = _facts(ctx, row, findings)
        if row.status == "verified" and not row.baseline and not news and "quiet" in row.terms:
            row.memories = earned
        else:
            row.memories = [_event(ctx, row, text), *earned]
        counters.credit(ctx.store, row, attempt_just_ended=attempt_just_ended)
        if row.status in CLOSED and "undoes" in row.terms:
            _free_the_undone(ctx, row)
        if whole:
            doubt.rest(ctx, row.id, row.terms.get("because", ()))
        actions.TABLE.save(ctx.store, row, *(() if whole else (*_SETTLED, "hold", "updated_at")))
        if last:
            ctx.store.last_under(row.id)
    crash.point("verdict.committed")
    if any("fact" in spec for spec in row.checks):
        upkeep.reconfirm(ctx)


def _facts(ctx: Context, row: ActionRow, findings: Sequence[Finding]) -> tuple[list[str], bool]:
    earned, any_news = [], False
    for spec, found in zip(row.checks, findings, strict=False):
        if key := spec.get("fact"):
            kept = facts.proof(Check.stored(spec), found.check, row.terms["workspace"], row.terms["author"], row.pins)
            if row.status == "verified" and found.held:
                fact, news = facts.keep(ctx, key, found, kept, action=row.id, rebind="rebind" in row.terms)
                earned += [fact.id] if fact else []
                any_news |= news
            else:
                facts.question(ctx, key, found, kept["probe"])
    return earned, any_news


def _event(ctx: Context, row: ActionRow, text: str) -> str:
    """The one live event that states the verdict. A new verdict supersedes it."""
    earlier = memories.TABLE.get(ctx.store, row.memories[0]) if row.memories else None
    if earlier is not None and not (earlier.live and earlier.kind == "event"):
        earlier = None
    if earlier is not None and earlier.text == text:
        return earlier.id
    by_operator = row.reason == "resolved"
    by_check = not by_operator and row.status in ("verified", "refuted") and row.ending != "declined"
    event = MemoryRow(
        id=ids.random("m"),
        space=row.space,
        kind="event",
        status="stated" if by_operator else "verified" if by_check else "unverified",
        source="user" if by_operator else "check" if by_check else "agent",
        text=text,
        evidence=row.evidence or None,
        action=row.id,
        created_at=row.updated_at,
    )
    return ledger.add(ctx, event, replacing=earlier).id


def _free_the_undone(ctx: Context, undo: ActionRow) -> None:
    action_id, attempt = undo.terms["undoes"]
    original = actions.TABLE.get(ctx.store, action_id)
    if original is None or original.attempts != attempt or original.undone:
        return
    # An undo that was skipped took nothing back. It frees a key only if a change that was seen is seen to be gone.
    if undo.attempts or (original.status == "verified" and original.changed and original.reason != "resolved"):
        original.undone = original.free = True
        actions.TABLE.save(ctx.store, original, "undone", "free")
        ctx.journal("action.undone", original.id, text=f"Undone: {original.intent}", by=undo.id)
