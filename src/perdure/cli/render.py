"""Actions and memories as a person reads them."""

from typing import Any

from perdure.actions.views import shown_status
from perdure.authority.context import Context
from perdure.checks import descriptions
from perdure.checks.base import Check
from perdure.cli import output
from perdure.cli.invocation import Invocation
from perdure.cli.output import Piece
from perdure.memory import display
from perdure.records import Action, Document, Goal, Memory
from perdure.system import clock, ids

_EXIT_CODES = {"refuted": 1, "not_met": 1, "unknown": 3, "running": 3, "blocked": 4}


def exit_code(status: str) -> int:
    return _EXIT_CODES.get(status, 0)


def remark(action: Action) -> str:
    why = "approved; it runs when it is next called" if action.reason == "approval" and action.approved_until else None
    notes = [why or action.meaning, "undone" if action.undone and shown_status(action) != "undone" else None]
    if action.replayed and action.status != "running" and action.reason not in ("recovered", "late"):
        notes.append("from before, not run again")
    return "; ".join(filter(None, notes))


def headline(action: Action, number: str = "") -> list[Piece]:
    return [output.badge(shown_status(action)), number + action.intent, (f"  {remark(action)}".rstrip(), "dim")]


def action(one: Action, number: str = "", *, all_evidence: bool = False) -> None:
    """The verdict, and under it the evidence that went against it."""
    output.line(*headline(one, number))
    under = output.UNDER + " " * len(number)
    for evidence in one.evidence if one.status != "blocked" else ():
        if all_evidence or evidence.outcome != "held":
            output.line(under, (str(evidence), "dim" if evidence.outcome == "held" else ""))
    if one.error:
        output.line(under, f"the tool: {one.error}")
    elif one.status == "refuted" and isinstance(one.result, dict) and one.result.get("exit") == 0:
        output.line(under, ("the command itself exited 0", "dim"))
    if one.status == "blocked" and (why := one.message.rpartition(". Why: ")[2]) != one.message:
        output.line(under, why)
    if one.status == "blocked" and one.command and one.reason != "policy":
        output.line(under, f"would run: {one.command}")


def check(spec: dict[str, Any]) -> str:
    return descriptions.described(Check.stored(spec))


def next_move(call: Invocation, ctx: Context, one: Action) -> list[str]:
    """What the operator can do about an action that is not done."""
    if one.status == "unknown":
        return [f"Look, then say which:  {call.about(ctx, 'resolve', one.id)} --happened | --did-not-happen"]
    if one.status == "blocked" and one.reason in ("approval", "expired", "denied"):
        return [f"To allow it once:  {call.about(ctx, 'approve', one.id)}"]
    if one.status == "refuted" and one.reason == "diverged" and not one.undone:
        return [
            "It will not run again until the world reads as it did before, or you allow it:",
            f"  {call.about(ctx, 'resolve', one.id, '--did-not-happen')}",
        ]
    return [f"The evidence:  {call.about(ctx, 'why', one.id)}"] if exit_code(one.status) else []


def memory_pieces(one: Memory) -> list[Piece]:
    shown = display.describe(one)
    text, spelled = shown.headline, None if one.value is None else descriptions.excerpt(one.value)
    beside = [one.key] if one.key and (one.quote or one.key not in text) else []
    beside += [spelled] if spelled and spelled not in text and one.status != "verified" else []
    text += f" [{' = '.join(beside)}]" if beside else ""
    text += f" (was {one.changed_from})" if one.changed_from is not None else ""
    text += f" (outdated: {shown.outdated})" if shown.outdated else ""
    return [output.badge(shown.status), text, (f"  {shown.doubt or shown.dispute or ''}".rstrip(), "dim")]


def memory(one: Memory) -> None:
    shown, is_refuted = display.describe(one), one.status == "refuted"
    when = display.staleness(one) or clock.age(shown.at.timestamp())
    when += f", expires {one.expires_at:%Y-%m-%d %H:%M} UTC" if one.expires_at and not one.ended_at else ""
    output.line(*memory_pieces(one), (f"  {when}  {ids.short(one.id)}", "dim"))
    if one.kind == "event" and not (is_refuted or one.check):  # an action's event only repeats its verdict
        return
    unrun = one.check and not (one.evidence or is_refuted) and f"its check, not yet run: {one.check}"
    reading = shown.reading and f"the agent's reading of it: {shown.reading}"
    for line in filter(None, [*shown.evidence, unrun, reading, shown.proof]):
        output.line(output.UNDER, (str(line), "" if is_refuted else "dim"))


def document(one: Document) -> None:
    version = (
        "waits for approval" if one.status == "pending" else f"version {one.version}" if one.version else one.status
    )
    output.line(f"{one.name}: {version}", (f"  {clock.age(one.created_at.timestamp())}  {ids.short(one.id)}", "dim"))


def record(one: Action | Memory | Document | Goal) -> None:
    if isinstance(one, Action):
        action(one)
    elif isinstance(one, Memory):
        memory(one)
    elif isinstance(one, Goal):
        output.line(output.badge(one.status), one.text)
    else:
        document(one)
