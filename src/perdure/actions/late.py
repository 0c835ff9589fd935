"""Effects that show only after their verdict, as behind a lagging replica or a read that was down."""

from __future__ import annotations

from time import monotonic

from perdure.actions import recovery
from perdure.authority.context import Context
from perdure.checks import authors
from perdure.checks.base import Check
from perdure.store import actions
from perdure.store.actions import ActionRow

_MOST = 100


def look_for_effects(ctx: Context, *, until: float) -> None:
    """Read once more the checks of the newest open verdicts that asked for it. Nothing is attempted."""
    for found in actions.newest(ctx.store, ctx.spaces, ["refuted", "unknown"], limit=_MOST):
        if monotonic() >= until:
            return
        if _may_land(found) and not _overtaken(ctx, found) and (lease := ctx.store.lease(found.id)):
            with lease:
                if (row := actions.TABLE.get(ctx.store, found.id)) and _may_land(row):
                    recovery.look_again(ctx.owning(row.space), row)


def _may_land(row: ActionRow) -> bool:
    """Only with `recheck=True` written out: a check that holds a week later may well be someone else's doing."""
    is_open = row.status == "unknown" or (row.status, row.reason) == ("refuted", "unchanged")
    return (
        is_open
        and bool(row.checks)
        and not (row.free or row.undone)
        and all(
            spec.get("recheck") and authors.may_rerun_unasked(Check.stored(spec), row.terms["author"])
            for spec in row.checks
        )
    )


def _probes(row: ActionRow) -> set[str]:
    return {Check.stored(spec).probe(row.terms["workspace"]) for spec in row.checks}


def _overtaken(ctx: Context, row: ActionRow) -> bool:
    """Whether a later action may have made the checks hold. Too many to go through count as yes."""
    later = actions.newest(ctx.store, ctx.spaces, None, limit=_MOST, since=row.created_at)
    probes = _probes(row)
    return len(later) == _MOST or any(one.id != row.id and one.attempts and probes & _probes(one) for one in later)
