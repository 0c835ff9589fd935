"""The memories that a verdict earns: one event that states it, and the facts that its checks name."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.authority.context import Context
from perdure.checks import descriptions
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.memory import facts, ledger
from perdure.store.tables import memories
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.memories import MemoryRow
from perdure.system import ids, values
from perdure.system.text import one_line

_KEY_CHARS = 200


def keep(ctx: Context, row: ActionRow, findings: Sequence[Finding], text: str) -> list[str]:
    """Their ids, the event's first. `row` has its verdict, and `text` states it."""
    earned, news = (_derived_fact(ctx, row, findings), True) if row.terms.derived else _facts(ctx, row, findings)
    if row.status == "verified" and not row.baseline and not news and row.terms.quiet:
        return earned
    return [event(ctx, row, text), *earned]


def _home(ctx: Context, row: ActionRow, key: str) -> str:
    return facts.home_for(ctx, key, row.terms.workspace, row.terms.stands_for or row.terms.workspace)


def _facts(ctx: Context, row: ActionRow, findings: Sequence[Finding]) -> tuple[list[str], bool]:
    earned, any_news = [], False
    for spec, found in zip(row.checks, findings, strict=False):
        if key := spec.get("fact"):
            kept = facts.proof(Check.stored(spec), found.check, _home(ctx, row, key), row.terms.author, row.pins)
            if row.status == "verified" and found.held:
                fact, news = facts.keep(
                    ctx, key, found, kept, action=row.id, rebind=row.terms.rebind, origin=row.terms.origin
                )
                earned += [fact.id] if fact else []
                any_news |= news
            else:
                facts.question(ctx, key, found, kept["probe"])
    return earned, any_news


def _derived_fact(ctx: Context, row: ActionRow, findings: Sequence[Finding]) -> list[str]:
    """What the best of the reads showed. Its key is the read itself, so a later write to the record replaces it."""
    found = next((one for one in findings if one.held and one.effect and one.effect.fact), None)
    if row.status != "verified" or not (found and found.effect and (shows := found.effect.fact)):
        return []
    check = found.check.with_options(shows=shows)
    marks = ", ".join(values.as_text(one["value"]) for one in shows.get("rows", ()))
    key = one_line(f"{check} {marks}".strip())
    key = key if len(key) <= _KEY_CHARS else f"{key[:_KEY_CHARS]}… {values.digest(key)[:8]}"
    evidence = {name: value for name, value in found.evidence.items() if name not in ("sight", "gained", "differs")}
    evidence |= {"expected": descriptions.expected(check)}
    if found.value is not None:
        evidence["seen"] = descriptions.excerpt(found.value)
    kept = facts.proof(check, check, _home(ctx, row, key), row.terms.author, None)
    fact, _ = facts.keep(ctx, key, Finding(check, evidence, found.value), kept, action=row.id, rebind=True)
    return [fact.id] if fact else []


def event(ctx: Context, row: ActionRow, text: str) -> str:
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
        origin=row.terms.origin,
        created_at=row.updated_at,
    )
    return ledger.add(ctx, event, replacing=earlier).id
