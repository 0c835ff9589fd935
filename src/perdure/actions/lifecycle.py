"""One call of `act` or `intend`, from claiming its key to its verdict.

The caller holds the action's lease throughout. So an action that it finds `running` has lost its owner.
"""

from __future__ import annotations

from contextlib import ExitStack
from time import monotonic
from typing import Unpack

from perdure.actions import announcements, counters, observation, overlaps, recovery, transitions, verdict, views
from perdure.actions.request import Expect, Options, Request, build, id_for_key, undo_key
from perdure.actions.tools import Outcome, Steps, Tool, made_blocking
from perdure.actions.verdict import Verdict
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.checks import permissions, pins, runner
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.errors import BadInput, LeaseLost
from perdure.memory import doubt, expiry, facts
from perdure.records import Action
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.touches import Touch
from perdure.structs import replace
from perdure.system import clock, crash, ids, secrets
from perdure.system.locks import polls


def steps(ctx: Context, request: Request) -> Steps[Action]:
    with announcements.Acting(ctx, request) as acting:
        try:
            action = yield from _act(ctx, request)
        except LeaseLost:
            if request.tool and request.tool.key:
                raise
            action = yield from _act(ctx, request)  # nothing was attempted, so it can begin again under a new lease
        acting.action = action
    return (
        replace(action, result=request.recover(action.result))
        if action.result_from_check and request.recover
        else action
    )


act = made_blocking(steps)


def intend(
    ctx: Context,
    intent: str,
    *,
    expect: Expect,
    deadline: clock.Duration,
    key: str | None = None,
    **options: Unpack[Options],
) -> Action:
    """Start an action whose attempt someone else makes."""
    seconds = clock.seconds(deadline, "deadline")
    return act(ctx, build(ctx, intent, None, expect, key=key, deadline=seconds, **options))


def _act(ctx: Context, request: Request) -> Steps[Action]:
    action_id = _identify(ctx, request)
    deadline = monotonic() + request.wait
    row = None
    for _ in polls(request.wait):
        with ExitStack() as held:
            is_ours, row = actions.TABLE.claim(ctx.store, action_id, held)
            if row:
                request.require_same(ctx, row)
                request.lend_functions(row)
            if is_ours and (row is None or _settle_leftovers(ctx, row)):
                crash.point("key.locked")
                return (yield from _proceed(ctx, request, row or _new_row(ctx, request, action_id), held, deadline))
        if request.stop() or (row and recovery.is_awaited(row) and request.deadline is not None):
            break
    # Without a row, the owner is still reading its baseline.
    return views.public(ctx, row or _new_row(ctx, request, action_id), replayed=True)


def _identify(ctx: Context, request: Request) -> str:
    if request.key is not None:
        return id_for_key(ctx, request.key)
    if request.approve:  # with no key, the same request is what finds its approval again
        binding = request.binding(ctx)
        for row in actions.listed(ctx.store, [ctx.space], ["blocked"]):
            if row.key is None and row.hold.binding == binding:
                return row.id
    return ids.random("a")


def _new_row(ctx: Context, request: Request, action_id: str) -> ActionRow:
    now = clock.now()
    return ActionRow(
        id=action_id,
        space=ctx.space,
        key=request.key and secrets.mask(request.key),
        intent=secrets.mask(request.intent),
        status="running",
        checks=[check.spec for check in request.checks],
        terms=request.terms(ctx, None),
        created_at=now,
        updated_at=now,
    )


def _settle_leftovers(ctx: Context, row: ActionRow) -> bool:
    """Finish what a dead owner left of this action or of its undo. False while someone is still at work on either."""
    if recovery.is_awaited(row) or not recovery.settle_if_orphaned(ctx, id_for_key(ctx, undo_key(row))):
        return False
    if row.status == "running":
        recovery.recover(ctx, row)
    elif fresh := actions.TABLE.get(ctx.store, row.id):
        row.free, row.undone = fresh.free, fresh.undone
    return True


def _proceed(ctx: Context, request: Request, row: ActionRow, held: ExitStack, deadline: float) -> Steps[Action]:
    if row.is_in_flight:
        row.terms.in_flight = max(row.terms.in_flight, request.in_flight)
        recovery.wait_out(ctx, row, deadline, request.stop)
    awaits_the_operator = row.reason == "behind" and verdict.all_held(row.evidence or ())
    if row.is_in_flight or awaits_the_operator or (row.status in actions.CLOSED and not row.free):
        return views.public(ctx, row, replayed=True)
    if request.refused:
        return _block(ctx, row, request.refused_as, request.refused)
    if row.terms.derived and row.attempts and not row.free:
        # By the checks that it was made with. The next attempt's follow what has been learned since.
        recovery.settle_beside(ctx, row, overlaps.of(row), deadline, request.stop)
        recovery.wait_for_a_lag(ctx, row, deadline, request.stop)
        if _proof_of_no_effect(ctx, row) is None:
            return views.public(ctx, row, replayed=True)
        transitions.drop_attempt(row)
    _prepare(ctx, request, row)
    if not _take_turns(ctx, request, row, held, deadline):
        return _block(ctx, row, "busy")
    touched = set() if request.only_watches else overlaps.of(row)
    since = recovery.settle_beside(ctx, row, touched, deadline, request.stop)

    baseline: list[Finding | None] | None = None
    if row.attempts and not row.free and (not request.repeatable or row.terms.at_most_once):
        if (unchanged := _proof_of_no_effect(ctx, row)) is None:
            return views.public(ctx, row, replayed=True)
        baseline = [*unchanged]

    if row.terms.because:
        expiry.settle(ctx)
    if reason := doubt.about(ctx.store, row.terms.because):
        return _block(ctx, row, "premise", f"It {reason}")
    if row.pins and not request.repeatable and (findings := _with_a_broken_pin(ctx, request, row)):
        return _conclude_unattempted(ctx, request, row, findings)  # no attempt could be verified, so none is made
    if request.ensure and not request.only_watches:
        baseline = baseline or _read_baseline(ctx, request, row)
        if all(found and found.held for found in baseline):
            return _conclude_unattempted(ctx, request, row, [found for found in baseline if found])
    if request.approve or approvals.is_asked(row):
        binding = request.binding(ctx)
        if reason := approvals.obstacle(row, binding):
            return _block(ctx, row, reason, request.why_approval if reason != "denied" else None, binding=binding)
        transitions.use_approval(row)
    if request.only_watches:
        row.baseline = None  # or the look would be judged against an earlier attempt's
        return _conclude_unattempted(ctx, request, row, observation.observe(ctx, row))

    baseline = baseline or _read_baseline(ctx, request, row)
    crash.point("baseline.read")
    if misfit := next((found.evidence for found in baseline if found and "misfit" in found.evidence), None):
        raise BadInput(f"the check `{misfit['check']}` could never hold, so nothing was attempted: {misfit['seen']}")
    if _may_be_forgotten(ctx, request, row, baseline):
        findings = [
            found or runner.not_run(check, "it needs a result")
            for check, found in zip(request.checks, baseline, strict=True)
        ]
        transitions.conclude_unattempted(ctx, row, Verdict("unknown", "behind"), findings)
        return views.public(ctx, row)
    if request.tool and (holder := ctx.store.holder(row.id)):
        row.terms.holder, row.terms.repeatable = holder, request.repeatable
    row.terms.since = since
    transitions.start(ctx, row, baseline, request.deadline, touched)
    return (yield from _attempt(ctx, request, request.tool, row, touched)) if request.tool else views.public(ctx, row)


def _proof_of_no_effect(ctx: Context, row: ActionRow) -> list[Finding] | None:
    transitions.look_behind_block(row)
    if (unchanged := recovery.look_again(ctx, row)) is None:
        transitions.lift_block(ctx, row)
    return unchanged


def _may_be_forgotten(ctx: Context, request: Request, row: ActionRow, baseline: list[Finding | None]) -> bool:
    """Whether the key may have run in the time that a restored store knows nothing of."""
    if request.key is None or request.repeatable or row.terms.cleared:
        return False
    return verdict.may_have_run([found.evidence if found else None for found in baseline]) and ctx.store.is_behind()


def _prepare(ctx: Context, request: Request, row: ActionRow) -> None:
    for check in request.checks:
        if check.fact and not request.rebind:
            facts.require_binding(ctx, check.fact, check)
    if row.n:
        row.intent, row.terms = secrets.mask(request.intent), request.terms(ctx, row.terms)
        row.checks = [check.spec for check in request.checks]
    # A stored action lacks its pins if a policy refused it, or if it was erased.
    if row.pins is None and any("pins" in spec for spec in row.checks):
        row.pins = pins.take(request.checks, permissions.place_of(ctx, ctx.stored_workspace), request.pins)


def _with_a_broken_pin(ctx: Context, request: Request, row: ActionRow) -> list[Finding] | None:
    """The findings of all the checks, if any has a broken pin."""
    place = permissions.place_of(ctx, ctx.stored_workspace, row.pins)
    broken = [runner.broken_pin(check, place) for check in request.checks]
    if not any(broken):
        return None
    # A check that a policy asks about was admitted on the promise of an approval.
    return [
        found or (runner.not_run(check, "it waits for approval") if request.approve else runner.run(check, place))
        for check, found in zip(request.checks, broken, strict=True)
    ]


def _take_turns(ctx: Context, request: Request, row: ActionRow, held: ExitStack, deadline: float) -> bool:
    """Wait until no other action is changing a value that this one measures."""
    for probe in counters.probes(row):
        if not (lease := ctx.store.lease(probe, deadline - monotonic())):
            return False
        held.enter_context(lease)
        holder = actions.counter(ctx.store, probe).holder
        for _ in polls(deadline - monotonic(), longest=0.25):
            if holder == row.id or recovery.settle_if_orphaned(ctx, holder):
                break
            if request.stop():
                return False
        else:
            return False
    return True


def _block(
    ctx: Context, row: ActionRow, reason: str, detail: str | None = None, *, binding: str | None = None
) -> Action:
    transitions.block(ctx, row, reason, detail, binding=binding)
    return views.public(ctx, row)


def _read_baseline(ctx: Context, request: Request, row: ActionRow) -> list[Finding | None]:
    if request.baseline:
        return [Finding(check, evidence) for check, evidence in zip(request.checks, request.baseline, strict=True)]
    place = permissions.place_of(ctx, ctx.stored_workspace, row.pins)
    return [None if check.needs_result else runner.run(check, place, for_action=True) for check in request.checks]


def _conclude_unattempted(ctx: Context, request: Request, row: ActionRow, findings: list[Finding]) -> Action:
    """The verdict of a watch, or of an `ensure` that has nothing to do."""
    evidence = [found.evidence for found in findings]
    decided = verdict.without_attempt(row.checks, evidence)
    transitions.conclude_unattempted(ctx, row, decided, findings)
    return views.public(ctx, row)


def _attempt(ctx: Context, request: Request, tool: Tool, row: ActionRow, touched: set[Touch]) -> Steps[Action]:
    """An interruption in here leaves the action running with no owner, to be recovered exactly as after a crash."""
    tool.key = request.key or row.id  # as given: the stored key is masked, and two keys could be masked alike
    at_work = overlaps.at_work(ctx.store)
    try:
        at_work.add(row.id)
        if request.stop():
            tool.outcome = Outcome("declined", error="cancelled")
        else:
            tool.outcome = yield from tool.steps(ctx, row, request.stop)
        crash.point("attempt.returned")
        unmasked = record_outcome(ctx, row, tool.outcome)
        decided, findings, _ = observation.look(ctx, row, patiently=row.ending != "declined")
        # Released before the commit: a crash in between ends them, where the other order would leave a false verdict.
        if tool.finish(keep_processes=decided.status in actions.CLOSED):
            decided, findings, _ = observation.look(ctx, row, patiently=False)
    finally:
        at_work.discard(row.id)
        tool.finish(keep_processes=False)
    transitions.conclude(ctx, row, decided, findings, last=not decided.may_land, touched=touched)
    # No look could verify written checks that held all along.
    if decided.may_land and (row.terms.derived or not verdict.all_held(row.baseline or ())):
        recovery.wait_out(ctx, row, monotonic() + request.wait, request.stop)
    return views.public(
        ctx, row, result=tool.outcome.value if unmasked and not row.terms.result_from_check else row.result
    )


def record_outcome(ctx: Context, row: ActionRow, outcome: Outcome) -> bool:
    """Note how the tool ended. That gets a commit of its own if the verdict needs it, or may take a while."""
    unmasked = observation.note_outcome(row, outcome)
    checks = map(Check.stored, row.checks)
    is_needed = row.result is not None and any(one.needs_result or one.within or one.runs_code for one in checks)
    is_needed |= bool(row.terms.derived and row.checks) and not any(spec["shows"]["proven"] for spec in row.checks)
    if is_needed or row.ending == "cut_off" or row.terms.cut_off:
        transitions.keep_outcome(ctx, row)
        crash.point("result.committed")
    return unmasked
