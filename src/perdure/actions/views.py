"""Actions as callers and readers see them."""

from __future__ import annotations

from typing import Any

from perdure.authority import origin
from perdure.authority.context import Context
from perdure.checks import runner
from perdure.records import Action
from perdure.store.tables.actions import CLOSED, ActionRow
from perdure.system import clock
from perdure.system.text import one_line

_MEANINGS = {
    ("verified", "already_held"): "it already held",
    ("verified", "recovered"): "found done after an interruption",
    ("verified", "late"): "found done at a later look",
    ("verified", "resolved"): "the operator says that it happened",
    ("refuted", "unchanged"): "not done, nothing changed",
    ("refuted", "diverged"): "not done, something else changed",
    ("refuted", "criterion_changed"): "not done, what checks it was changed",
    ("refuted", "resolved"): "not done, says the operator",
    ("refuted", "incomplete"): "not done, and whether anything else changed could not be read",
    ("unknown", "in_flight"): "it was cut off, and may still take effect",
    ("unknown", "overlap"): "another action changed the same thing, so nothing shows what this one did",
    ("unknown", "behind"): "not attempted: this store is a copy, and the key may have run since it was made",
    ("unknown", "unreadable"): "the world could not be read",
    ("unknown", "cannot_tell"): "nothing shows whether it happened",
    ("unchecked", None): "it returned, and has no check",
    ("unchecked", "unseen"): "it returned, and no read showed its effect",
    ("unchecked", "error"): "it reported an error, and no read shows what it did",
    ("blocked", "approval"): "it waits for approval",
    ("blocked", "policy"): "the policy forbids it",
    ("blocked", "denied"): "the operator denied it",
    ("blocked", "expired"): "its approval expired",
    ("blocked", "withdrawn"): "the run that asked for approval was left",
    ("blocked", "premise"): "what it rests on is in doubt",
    ("blocked", "missing_fact"): "its packet lacks a fact",
    ("blocked", "handed_over"): "its page was handed to a person",
    ("blocked", "bad_row"): "its row does not fit the form",
    ("blocked", "already_there"): "it was not sent, since what it would enter is there already",
    ("blocked", "signed_in"): "it waited for a sign-in, and can go on",
    ("blocked", "busy"): "another action is changing the same value",
}
_OF_A_SAGA: dict[str | None, str] = {
    "completed": "all its steps are done",
    "compensated": "it failed, and its steps were undone",
    "turned": "it takes no further step",
    "waiting": "it goes on when it is run again",
    "paused": "it was paused, and goes on when it is run again",
    "interrupted": "it was interrupted, and goes on when it is run again",
    "stuck": "it is not all undone, and the undoing goes on when it is run again",
    "withdrawn": "it stopped, and nothing waits for it",
}
_EVIDENCE_IN_A_MESSAGE = 5
_ERASED = "an action whose details and result were erased"


def round_of(key: str | None) -> tuple[str, int] | None:
    """The run and the number, if the action with this key is a round of a program."""
    run, _, number = (key or "").partition(":round:")
    return (run, int(number)) if run[:1] == "r" and len(run) == 21 and number.isdecimal() else None


def saga_of(row: ActionRow) -> str | None:
    """The saga's key, if this is the row that says how a saga stands."""
    key = row.key or ""
    is_named_so = key.startswith("saga:") and key.endswith(":whole")
    return key[5:-6] if is_named_so and not (row.checks or row.terms.command or row.deadline) else None


def is_of_a_saga(row: ActionRow) -> bool:
    """Whether it is one of a saga's own two rows, which have no tool and no checks."""
    return row.reason == "turned" or saga_of(row) is not None


def shown_status(action: Action | ActionRow) -> str:
    """The verdict of one that was done and then taken back would read as if its effect stood."""
    return "undone" if action.undone and action.status in CLOSED else action.status


def meaning(row: ActionRow) -> str | None:
    """A round that leaves its goal short is still work done, which its checks alone do not show."""
    said = _OF_A_SAGA.get(row.reason) if is_of_a_saga(row) else _MEANINGS.get((row.status, reason_of(row)))
    if row.evidence and row.reason in ("unchanged", "diverged") and round_of(row.key):
        said = (
            f"not done yet, {sum(one['outcome'] == 'held' for one in row.evidence)} of {len(row.evidence)} checks hold"
        )
    return "; ".join(filter(None, [said, row.terms.did])) or None


def reason_of(row: ActionRow) -> str | None:
    """An approval runs out without anybody writing that down."""
    until = row.hold.until
    return "expired" if row.reason == "approval" and until is not None and until < clock.now() else row.reason


def message(row: ActionRow) -> str:
    """The verdict in one line, with the evidence that went against it."""
    reason = reason_of(row)
    approved = reason == "approval" and row.hold.until
    why = "approved, and runs when it is next called" if approved else meaning(row)
    parts = [f"{row.status.capitalize()}: {one_line(row.intent) or _ERASED}" + (f" ({why})" if why else "")]
    if row.status in ("refuted", "unknown"):
        against = [str(runner.public(one)) for one in row.evidence or () if one["outcome"] != "held"]
        parts += against[:_EVIDENCE_IN_A_MESSAGE]
        if len(against) > _EVIDENCE_IN_A_MESSAGE:
            parts.append(f"{len(against) - _EVIDENCE_IN_A_MESSAGE} more checks did not hold")
        if row.error:
            parts.append(f"The tool: {one_line(row.error, 300)}")
    elif row.terms.derived:
        parts += [one["seen"] for one in row.evidence or () if {*one.get("differs", ())} & {*_differs(row)}][:1]
        parts += [f"The tool: {one_line(row.error, 300)}"] if row.error and row.reason == "error" else []
    if row.detail:
        parts.append(row.detail if row.reason == "premise" else f"Why: {row.detail}")
    return ". ".join(parts)


def _differs(row: ActionRow) -> list[str]:
    """Not by a read that may be of another record, and not what another read shows to be as asked."""
    wrong, right = [], set()
    for spec, one in zip(row.checks, row.evidence or (), strict=False):
        if "shows" in spec and (spec["shows"]["proven"] or one["outcome"] == "held"):
            wrong += one.get("differs", ())
            right |= {spec["shows"]["asked"][place]["arg"] for place in one.get("gained", ())} - {
                *one.get("differs", ())
            }
    return [name for name in dict.fromkeys(wrong) if name not in right]


def public(ctx: Context, row: ActionRow, *, replayed: bool = False, **instead: Any) -> Action:
    fields: dict[str, Any] = {"result": row.result, "key": row.key, **origin.fields(row.terms.origin), **instead}
    return Action(
        id=row.id,
        intent=row.intent,
        status=row.status,
        reason=reason_of(row),
        message=message(row),
        meaning=meaning(row),
        changed=bool(row.changed),
        replayed=replayed,
        error=row.error,
        evidence=[runner.public(one) for one in row.evidence or ()],
        baseline=[runner.public(one) for one in row.baseline or () if one],
        memories=list(row.memories or ()),
        scope=ctx.scope if row.space == ctx.space else None,
        command=row.terms.command,
        checks=row.checks,
        because=list(row.terms.because),
        attempts=row.attempts,
        undone=bool(row.undone),
        undoes=row.terms.undoes[0] if row.terms.undoes else None,
        approved_until=clock.maybe_moment(row.hold.until),
        deadline=clock.maybe_moment(row.deadline if row.status == "running" else None),
        created_at=clock.moment(row.created_at),
        updated_at=clock.moment(row.updated_at),
        result_from_check=row.terms.result_from_check,
        differs=_differs(row) if row.terms.derived else [],
        **fields,
    )
