"""What is said about an action after the call that made it: settle, undo, and the operator's word."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import Any

from perdure.actions import announcements, counters, lifecycle, observation, recovery, transitions, verdict, views
from perdure.actions.request import Request, id_for_key, undo_key, undo_of
from perdure.actions.tools import Outcome, Steps, Tool, made_blocking
from perdure.actions.verdict import Verdict
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.checks import permissions, pins
from perdure.checks.base import Check
from perdure.errors import BadInput, Busy, Forbidden, NotFound, WrongState
from perdure.memory import facts
from perdure.records import Action
from perdure.store.tables import actions, memories
from perdure.store.tables.actions import ActionRow
from perdure.system import clock, ids, limits, secrets
from perdure.system.text import choices, one_line, required

_WAIT_SECONDS = 10.0


def listed(ctx: Context, status: str | Sequence[str] | None, *, all_scopes: bool = False) -> list[Action]:
    rows, owning = settled_rows(ctx, choices(status, "status", actions.STATUSES), all_scopes), cache(ctx.owning)
    return [views.public(owning(row.space), row) for row in rows if not views.is_of_a_saga(row)]


def settled_rows(ctx: Context, statuses: Sequence[str] | None, all_scopes: bool) -> Iterator[ActionRow]:
    if not all_scopes:
        recovery.settle_orphans(ctx)
        return actions.listed(ctx.store, ctx.spaces, statuses)
    ctx.require_operator("all_scopes")
    if ctx.scope is not None:
        raise Forbidden("a call within one scope cannot list the others")
    for row in list(actions.of_agent(ctx.store, ctx.agent.n, ["running", "unknown"])):
        if row.is_open:
            recovery.settle_if_orphaned(ctx, row.id)
    return actions.of_agent(ctx.store, ctx.agent.n, statuses)


def find(ctx: Context, action: str | Action | None, key: str | None, spaces: Sequence[int]) -> ActionRow:
    """By its id or by its key. Where two of the spaces have the key, the first one's."""
    if (action is None) == (key is None):
        raise BadInput("name the action by either its id or its `key`")
    if action is not None:
        return actions.TABLE.find(ctx.store, action.id if isinstance(action, Action) else action, spaces)
    name = required(key, "the key", limits.NAME_CHARS)
    for space in spaces:
        if row := actions.TABLE.get(ctx.store, id_for_key(ctx.owning(space), name)):
            return row
    where = "outside a scope" if ctx.scope is None else f"in the scope {ctx.scope}"
    raise NotFound(f"no action {where} has the key `{one_line(secrets.mask(name), 200)}`")


def current(ctx: Context, action: str | Action | None, key: str | None) -> Action:
    """One action, settled first if its owner died or its deadline has passed."""
    row = find(ctx, action, key, ctx.spaces)
    if row.is_open:
        recovery.settle_if_orphaned(ctx, row.id)
        row = actions.TABLE.find(ctx.store, row.id, ctx.spaces)
    return views.public(ctx, row)


@contextmanager
def owned(ctx: Context, action: str | Action, seen: clock.Moment | None = None) -> Iterator[ActionRow]:
    """The caller's own action, under its lease, and settled first if its owner died.

    `seen` is its `updated_at` as it was shown to the caller, whose word is about that version and no later one.
    """
    action_id = (found := find(ctx, action, None, [ctx.space])).id
    if views.is_of_a_saga(found):
        raise WrongState(f"{ids.short(action_id)} is a saga. Decide about its steps, and run it again or dismiss it")
    lease = ctx.store.lease(action_id, _WAIT_SECONDS)
    if lease is None:
        raise Busy(f"the action {ids.short(action_id)} is being attempted right now; wait for its verdict")
    with announcements.Collecting(), lease:
        row = actions.TABLE.find(ctx.store, action_id, [ctx.space])
        if row.status == "running" and row.deadline is None:
            recovery.recover(ctx, row)
        if seen is not None and clock.moment(clock.instant(seen, "seen")) != clock.moment(row.updated_at):
            raise WrongState(f"the action {ids.short(row.id)} has changed since it was shown; look at it again")
        yield row


def _wrong_state(row: ActionRow, rule: str) -> WrongState:
    return WrongState(f"the action {ids.short(row.id)} is {'undone' if row.undone else row.status}; {rule}")


def _needs_result(row: ActionRow) -> bool:
    return any(Check.stored(spec).needs_result for spec in row.checks)


def settle(
    ctx: Context,
    action: str | Action | None,
    result: Any,
    error: str | None,
    *,
    key: str | None = None,
    final: bool = True,
) -> Action:
    if not isinstance(final, bool):
        raise BadInput(f"`final` must be True or False, not {final!r:.40}")
    with owned(ctx, find(ctx, action, key, [ctx.space]).id) as row:
        if row.status in actions.CLOSED:
            return views.public(ctx, row, replayed=True)
        if row.status == "blocked" or (row.deadline is None and not (result is not None and _needs_result(row))):
            raise _wrong_state(
                row, "`settle` takes one that `intend` started, or the lost result of one whose checks need it"
            )
        if row.deadline is None:
            ctx.require_operator("settle of an action that `intend` did not start")
        reported = row.result if result is None and row.ending is None else result  # an earlier report may have had it
        outcome = Outcome("returned" if error is None else "failed", reported, error and str(error))
        if not final:
            _look_in(ctx, row, outcome)
        elif row.status == "running":
            lifecycle.record_outcome(ctx, row, outcome)
            decided, findings, _ = observation.look(ctx, row)
            transitions.conclude(ctx, row, decided, findings)
        elif not row.free:
            if row.ending is None or result is not None:  # the report came after the deadline, or after a crash
                observation.note_outcome(row, outcome)
                transitions.keep_outcome(ctx, row)
            if row.checks:
                recovery.look_again(ctx, row)
            elif error is None:
                transitions.conclude(ctx, row, Verdict("unchecked"), [])
        return views.public(ctx, actions.TABLE.find(ctx.store, row.id, [ctx.space]))


def _look_in(ctx: Context, row: ActionRow, report: Outcome) -> None:
    """A report from an attempt that has not ended. It can bring a result, but says nothing of what was done."""
    if row.free:
        return
    if row.ending is None and report.value not in (None, row.result):  # reports can arrive out of order
        standing = row.error, row.terms.cut_off
        observation.note_outcome(row, report)
        row.ending, (row.error, row.terms.cut_off) = None, standing
        transitions.keep_outcome(ctx, row)
    if row.status != "running":
        recovery.look_again(ctx, row)
    elif recovery.is_awaited(row):
        recovery.close_if_landed(ctx, row)
    else:
        recovery.recover(ctx, row)


def resolve(ctx: Context, action: str | Action, happened: bool, *, seen: clock.Moment | None = None) -> Action:
    ctx.require_operator("resolve")
    if not isinstance(happened, bool):
        raise BadInput(f"`happened` must be True or False, not {happened!r:.40}")
    with owned(ctx, action, seen) as row:
        if row.status not in ("unknown", "refuted", "running") or row.undone:
            raise _wrong_state(row, "only an unknown, a refuted or an intended one can be resolved")
        decided = (
            Verdict("verified", "resolved", changed=True) if happened else Verdict("refuted", "resolved", free=True)
        )
        # The operator's word closes the action, but a fact still comes only from a check that holds.
        transitions.conclude(ctx, row, decided, observation.observe(ctx, row, patiently=False))
        return views.public(ctx, row)


def decide(
    ctx: Context, action: str | Action, *, approve_for: clock.Duration | None, seen: clock.Moment | None = None
) -> Action:
    """Approve a blocked action for a time, or with None deny it."""
    ctx.require_operator("deny" if approve_for is None else "approve")
    seconds = None if approve_for is None else clock.seconds(approve_for, "expires_in")
    with owned(ctx, action, seen) as row:
        if row.status != "blocked" or not approvals.is_asked(row):
            raise _wrong_state(row, "it is not waiting for approval")
        transitions.decide(ctx, row, seconds)
        return views.public(ctx, row)


def lacks_approval(ctx: Context, request: Request) -> bool:
    """Whether no attempt could follow from this request as things stand, for want of an approval."""
    binding = request.binding(ctx)
    if request.key is None:
        blocked = actions.listed(ctx.store, [ctx.space], ["blocked"]) if request.approve else ()
        row = next((one for one in blocked if one.key is None and one.hold.binding == binding), None)
    else:
        row = actions.TABLE.get(ctx.store, id_for_key(ctx, request.key))
    if row is None or not approvals.is_asked(row):
        return bool(request.approve)
    return approvals.obstacle(row, binding) is not None


def repin(ctx: Context, action: str | Action) -> Action:
    ctx.require_operator("repin")
    with owned(ctx, action) as row:
        if not row.pins:
            raise BadInput(f"the action {ids.short(row.id)} pins no files")
        place = permissions.place_of_action(ctx, row.terms)
        transitions.repin(ctx, row, pins.take(map(Check.stored, row.checks), place))
        return views.public(ctx, row)


def look_again(ctx: Context, action: Action, *, wait: float = 0) -> Action:
    """Read the checks of an unknown action once more, or for `wait` seconds if it is in flight. Never attempts it."""
    with owned(ctx, action) as row:
        if row.is_in_flight and wait > 0:
            recovery.wait_out(ctx, row, monotonic() + wait)
        elif row.status == "unknown":
            recovery.look_again(ctx, row)
        return views.public(ctx, row)


def is_undone(ctx: Context, action: Action) -> bool:
    row = actions.TABLE.get(ctx.store, action.id)
    return bool(row and row.undone)


def undo(ctx: Context, action: str | Action, tool: Tool | None) -> Action:
    """Run `tool` as an action of its own, which expects the world to read as it did before `action`."""
    if tool is None:
        raise BadInput("an undo needs a function or a command to run")
    with owned(ctx, action) as row:
        if row.is_open or row.status == "blocked":
            raise _wrong_state(row, "only an action that has its verdict can be undone")
        return lifecycle.act(*undo_request(ctx, row, tool))


def steps_of_undo_refuted(ctx: Context, action: Action, tool: Tool | None) -> Steps[Action | None]:
    """The undo that follows a refutation unasked. None without proof that it has something to take back."""
    if tool is None:
        raise BadInput("an undo needs a function or a command to run")
    with owned(ctx, action) as row:
        if (row.status, row.attempts) != ("refuted", action.attempts) or (row.free and not row.undone):
            return None
        has_begun = undo_of(ctx, row) is not None
        if not (has_begun or did_something(ctx, row)):
            return None
        return (yield from lifecycle.steps(*undo_request(ctx, row, tool)))


undo_refuted = made_blocking(steps_of_undo_refuted)


def did_something(ctx: Context, row: ActionRow) -> bool:
    """Whether a refuted attempt is known to have left something for an undo to take back."""
    evidence = row.evidence or []
    return bool(row.baseline) and verdict.may_undo(observation.attempt_of(ctx, row, evidence, row.ending), evidence)


def undo_request(ctx: Context, row: ActionRow, tool: Tool) -> tuple[Context, Request]:
    """With the context of the workspace that the action ran in."""
    if row.terms.stands_for is not None and not ctx.exact_path(row.terms.workspace).is_dir():
        raise _wrong_state(row, "the worktree that it ran in was removed")
    checks = _back_to_baseline(ctx, row)
    request = Request(
        intent=f"Undo: {row.intent}"[: limits.INTENT_CHARS],
        tool=tool,
        checks=checks,
        key=undo_key(row),
        ensure=bool(checks) and len(checks) == len(row.checks),  # or what no check sees would be left undone
        pins=row.pins,
        undoes=(row.id, row.attempts),
        in_flight=row.terms.in_flight,
    )
    home = Context(ctx.store, ctx.agent, ctx.exact_path(row.terms.workspace), ctx.role, ctx.scope)
    return home, request


def _back_to_baseline(ctx: Context, row: ActionRow) -> list[Check]:
    if earlier := undo_of(ctx, row):
        return [Check.stored(spec) for spec in earlier.checks]
    checks = []
    # An action that was never attempted has no baseline, and the world that it found is the one to be in.
    for spec, before in zip(row.checks, counters.baseline_now(ctx.store, row) or row.evidence or (), strict=False):
        if before and before["digest"] and not row.terms.derived:
            wanted = {name: before[name] for name in ("digest", "seen", "number", "raw") if name in before}
            check = Check.stored(spec).with_options(reads_as=wanted)
            # An undo puts an existing fact right. It has no reason to start one.
            live = memories.live_for_key(ctx.store, row.space, check.fact) if check.fact else None
            homes = (row.terms.workspace, row.terms.stands_for or row.terms.workspace)
            if facts.bound_probe(live) not in [*map(check.probe, homes)]:
                check.spec.pop("fact", None)
            checks.append(check)
    return checks
