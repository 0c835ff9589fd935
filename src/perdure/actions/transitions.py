"""Every change to a stored action. Only this module may write the table, and import-linter holds that.

`verdict` decides what the evidence means, and the other modules decide when to ask. Here the result is stored, with its
entry in the journal. A key is *free* when its last attempt is known to have no effect standing, so it may run again.
"""

from __future__ import annotations

from collections.abc import Sequence

from perdure.actions import announcements, counters, observation, overlaps, trust, verdict_memories, views
from perdure.actions.verdict import Verdict
from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.checks.pins import Pins
from perdure.checks.runner import Finding
from perdure.memory import doubt, ledger, rechecks
from perdure.store.base import Store
from perdure.store.tables import actions, edges, memories, touches
from perdure.store.tables.action_writes import save
from perdure.store.tables.actions import CLOSED, NO_HOLD, ActionRow, Hold, Terms
from perdure.store.tables.touches import Touch
from perdure.system import clock, crash, stopwatch

_OUTCOME = ("ending", "result", "error", "terms")
_VERDICT = ("status", "reason", "detail", "changed", "free", "evidence", "memories", "counters", "hold", "updated_at")


# The life cycle. The caller holds the action's lease.


def start(
    ctx: Context, row: ActionRow, baseline: Sequence[Finding | None], deadline: float | None, touched: set[Touch]
) -> None:
    """Commit the intent of one more attempt. `deadline` is the seconds that someone else has to make it."""
    row.status, row.attempts, row.updated_at = "running", row.attempts + 1, clock.now()
    row.baseline = [found.evidence if found else None for found in baseline]
    row.deadline = None if deadline is None else row.updated_at + deadline
    row.reason = row.detail = row.evidence = row.ending = row.result = row.error = None
    row.changed = row.free = row.undone = row.terms.traceless = row.terms.result_from_check = False
    row.terms.cut_off = None
    row.terms.began = stopwatch.marked() if deadline is not None or row.terms.derived else None
    _drop_earlier_verdict(row)
    with ctx.store.transaction(crash_point="intent.writing", brief=True):
        counters.claim(ctx.store, row)
        for touch in touched:
            touches.begin(ctx.store, touch, row.id)
        save(ctx.store, row, numbered=False)
        doubt.rest(ctx, row.id, row.terms.because)
        ctx.journal("action.started", row.id, text=row.intent, attempt=row.attempts, command=row.terms.command)
    crash.point("intent.committed")


def keep_outcome(ctx: Context, row: ActionRow) -> None:
    """Commit how the tool ended, and when it was cut off, with no verdict."""
    with ctx.store.transaction(brief=True):
        save(ctx.store, row, *_OUTCOME)


def conclude(
    ctx: Context,
    row: ActionRow,
    decided: Verdict,
    findings: Sequence[Finding],
    *,
    last: bool = False,
    touched: set[Touch] | None = None,
) -> None:
    """Commit a verdict and the memories that it earns.

    `last` says that the caller is done with the action's lease. `touched` is what it gave `start`, if it did.
    """
    _conclude(ctx, row, decided, findings, (*_VERDICT, *_OUTCOME), last, touched)


def conclude_unattempted(ctx: Context, row: ActionRow, decided: Verdict, findings: Sequence[Finding]) -> None:
    """A verdict that follows no attempt. The action may not be stored yet."""
    row.baseline = row.counters = row.ending = row.result = row.error = None
    row.undone = False
    _conclude(ctx, row, decided, findings)


def _conclude(
    ctx: Context,
    row: ActionRow,
    decided: Verdict,
    findings: Sequence[Finding],
    columns: Sequence[str] = (),
    last: bool = False,
    touched: set[Touch] | None = None,
) -> None:
    """With no `columns`, the whole row is written."""
    crash.point("evidence.read")
    with ctx.store.transaction(crash_point="verdict.writing", brief=True):
        was_open, earlier = row.is_open and bool(columns), (row.status, row.reason)
        row.terms.cleared |= (row.reason, decided.reason) == ("behind", "resolved")
        row.terms.traceless |= (row.status, row.reason) == ("refuted", "unchanged")
        row.status, row.reason, row.changed, row.free, may_land = decided
        row.terms.cut_off = row.terms.cut_off if may_land else None
        if has_ended := was_open and not row.is_open:
            for touch in touched or overlaps.of(row):
                touches.end(ctx.store, touch, row.id)
        row.evidence = [found.evidence for found in findings]
        row.detail, row.updated_at = None, clock.now()
        _drop_earlier_verdict(row)
        if row.terms.derived:
            trust.learn(ctx, row, earlier, findings)
        if row.terms.wants_result and row.status == "verified" and _lacks_a_result(row):
            observation.note_seen(row, findings)
        text = views.message(row)
        ctx.journal(f"action.{row.status}", row.id, text=text)
        row.memories = verdict_memories.keep(ctx, row, findings, text)
        counters.credit(ctx.store, row, attempt_just_ended=has_ended)
        if row.status in CLOSED and row.terms.undoes:
            _free_the_undone(ctx, row, *row.terms.undoes)
        if not columns:
            doubt.rest(ctx, row.id, row.terms.because)
        save(ctx.store, row, *columns)
        if last:
            ctx.store.last_under(row.id)
    crash.point("verdict.committed")
    announcements.verdict(ctx, row)
    if len(row.memories) > 1 or any("fact" in spec for spec in row.checks):
        rechecks.reconfirm(ctx)


def _lacks_a_result(row: ActionRow) -> bool:
    """What a derived tool returned may be no more than the text of an error."""
    return bool(row.attempts) and row.ending != "returned" and (row.result is None or bool(row.terms.derived))


def keep_saga(ctx: Context, row: ActionRow, kind: str) -> None:
    """Commit one of a saga's own rows. They have no tool and no checks, and earn no memory."""
    row.updated_at = clock.now()
    with ctx.store.transaction():
        save(ctx.store, row)
        ctx.journal(kind, row.id, text=views.message(row))


def repin(ctx: Context, row: ActionRow, pins: Pins | None) -> None:
    row.pins = pins
    with ctx.store.transaction():
        save(ctx.store, row, "pins")
        ctx.journal("action.repinned", row.id, text=row.intent)


# Blocks and approvals. An approval is bound to one exact request, is used once, and is good for a limited time.


def block(ctx: Context, row: ActionRow, reason: str, detail: str | None = None, *, binding: str | None = None) -> None:
    """With a `binding`, the action asks for approval of that request; a decision about another one lapses."""
    hold = row.hold
    if binding is not None and binding != hold.binding:
        hold = Hold(binding=binding, before=hold.before)
    if row.attempts and row.status != "blocked":
        hold = Hold(binding=hold.binding, until=hold.until, denied=hold.denied, before=[row.status, row.reason])
    row.status, row.reason, row.detail, row.hold = "blocked", reason, detail, hold
    with ctx.store.transaction():
        stored = actions.TABLE.get(ctx.store, row.id)
        is_news = stored is None or (stored.status, stored.reason, stored.hold) != (row.status, row.reason, row.hold)
        if is_news:
            row.updated_at = clock.now()
            save(ctx.store, row)
            doubt.rest(ctx, row.id, row.terms.because)
            ctx.journal("action.blocked", row.id, text=views.message(row), command=row.terms.command)
    if is_news:
        announcements.verdict(ctx, row)


def look_behind_block(row: ActionRow) -> None:
    """Put the verdict on the last attempt back on the row, for a look to start from. Nothing is stored yet."""
    row.status, row.reason = row.standing


def lift_block(ctx: Context, row: ActionRow) -> None:
    """After `look_behind_block`, if the look allows no attempt: there is nothing left to block."""
    if row.hold.before:
        _drop_earlier_verdict(row)
        with ctx.store.transaction():
            save(ctx.store, row, "status", "reason", "hold")


def drop_attempt(row: ActionRow) -> None:
    """A look has proved that it left no effect, and the next attempt has other checks. Nothing is stored yet."""
    row.free, row.baseline, row.evidence = True, None, None


def _drop_earlier_verdict(row: ActionRow) -> None:
    if (hold := row.hold).before:
        row.hold = Hold(binding=hold.binding, until=hold.until, denied=hold.denied)


def decide(ctx: Context, row: ActionRow, approve_for: float | None) -> None:
    """Approve the request that the action asked about for some seconds, or with None deny it."""
    denied, now = approve_for is None, clock.now()
    until = None if approve_for is None else now + approve_for
    row.hold = Hold(binding=row.hold.binding, until=until, denied=denied, before=row.hold.before)
    row.reason, row.detail, row.updated_at = "denied" if denied else "approval", None, now
    with ctx.store.transaction():
        save(ctx.store, row, "hold", "reason", "detail", "updated_at")
        kind = "action.denied" if denied else "action.approved"
        ctx.journal(kind, row.id, text=row.intent, command=row.terms.command, seconds=approve_for)


def use_approval(row: ActionRow) -> None:
    """It is spent by the next write of the row, which is the one that starts the attempt."""
    row.hold = Hold(binding=row.hold.binding, before=row.hold.before)


def withdraw_request(ctx: Context, action_id: str) -> None:
    """Stop asking for an approval that nothing would use. Call it inside a transaction."""
    row = actions.TABLE.get(ctx.store, action_id)
    if row and row.status == "blocked" and row.reason in ("approval", "expired"):
        use_approval(row)
        row.reason, row.updated_at = "withdrawn", clock.now()
        save(ctx.store, row, "reason", "hold", "updated_at")
        ctx.journal("action.withdrawn", row.id, text=row.intent)


# Freeing a key, and closing it again. Call these inside a transaction.


def mark_undone(ctx: Context, row: ActionRow, *, text: str, by: str | None = None) -> None:
    """The action's effect is gone, so its key may run again. `by` is the undo or the checkpoint that took it."""
    row.undone = row.free = True
    save(ctx.store, row, "undone", "free")
    ctx.journal("action.undone", row.id, text=text, by=by)


def mark_taken_back(ctx: Context, row: ActionRow, *, by: str | None) -> None:
    """Of a verified round. Its event would otherwise tell the next one that the work stands."""
    if not row.undone:
        mark_undone(ctx, row, text=row.intent, by=by)
    row.memories = [verdict_memories.event(ctx, row, f"Taken back: {row.intent}"), *(row.memories or [])[1:]]
    save(ctx.store, row, "memories")


def describe(ctx: Context, row: ActionRow, did: str) -> None:
    row.terms.did = did
    save(ctx.store, row, "terms")


def reinstate(ctx: Context, row: ActionRow, *, by: str) -> None:
    """The effect of an undone action is back, so its key closes again."""
    row.undone = row.free = False
    save(ctx.store, row, "undone", "free")
    ctx.journal("action.reinstated", row.id, text=row.intent, by=by)


def _free_the_undone(ctx: Context, undo: ActionRow, action_id: str, attempt: int) -> None:
    original = actions.TABLE.get(ctx.store, action_id)
    if original is None or original.attempts != attempt or original.undone:
        return
    # An undo that was skipped took nothing back. It frees a key only if a change that was seen is seen to be gone.
    if undo.attempts or (original.status == "verified" and original.changed and original.reason != "resolved"):
        mark_undone(ctx, original, text=f"Undone: {original.intent}", by=undo.id)


def forbid_repeat(ctx: Context, row: ActionRow) -> None:
    """A world that reads as it did before the attempt no longer proves that the attempt had no effect."""
    if row.attempts and not row.terms.repeatable:
        row.terms.at_most_once = True
        save(ctx.store, row, "terms")


def lose_effect(ctx: Context, row: ActionRow, why: str, findings: Sequence[Finding]) -> None:
    """What the checks saw is lost, but the attempt may have done more than they read. The caller holds the lease."""
    row.error = why
    forbid_repeat(ctx, row)
    conclude(ctx, row, Verdict("unknown", "cannot_tell", free=not row.attempts), findings)


# Actions that move between workspaces and stores, or are erased. Call these inside a transaction.


def relocate(ctx: Context, row: ActionRow, workspace: str) -> None:
    """From now on the action's checks read another workspace."""
    renamed = {check.probe(row.terms.workspace): check.probe(workspace) for check in map(Check.stored, row.checks)}
    for probe in row.counters or ():
        if renamed[probe] != probe:
            actions.set_counter(ctx.store, renamed[probe], actions.counter(ctx.store, probe))
    row.counters = row.counters and {renamed[probe]: counted for probe, counted in row.counters.items()}
    if row.status == "unknown" and not row.terms.repeatable and any(old != new for old, new in renamed.items()):
        row.terms.at_most_once = True  # its only trace may be in a file that stays behind
    row.terms.workspace, row.terms.stands_for = workspace, None
    save(ctx.store, row, "terms", "counters")


def adopt(store: Store, row: ActionRow) -> None:
    """Keep another store's action, which this one has never seen, so that its key is claimed here too."""
    save(store, row)


def adopt_verdict(ctx: Context, ours: ActionRow, theirs: ActionRow, *, handoff: str) -> None:
    """Take the later verdict that another store gave one of this store's actions."""
    ours.status, ours.reason, ours.changed = theirs.status, theirs.reason, theirs.changed
    ours.attempts, ours.free, ours.undone = theirs.attempts, theirs.free, theirs.undone
    # What this store saw is from before the other's attempts, so nothing may be concluded from it.
    ours.baseline = ours.evidence = ours.counters = ours.ending = ours.error = ours.detail = None
    ours.hold, ours.result, ours.updated_at = NO_HOLD, theirs.result if ours.intent else None, theirs.updated_at
    save(ctx.store, ours)
    for event in memories.events_of(ctx.store, ours.space, ours.id):
        if event.live:
            ledger.retire(ctx, event, "superseded", "another store gave the action a later verdict")
    ctx.journal(f"action.{ours.status}", ours.id, text=views.message(ours), handoff=handoff)


def keep_scrubbed(store: Store, row: ActionRow) -> None:
    """A value that was forgotten has been taken out of it. A later look finds what it would have, or `unknown`."""
    save(store, row, "baseline", "evidence", "counters", "error", "detail")


def erase(store: Store, row: ActionRow) -> None:
    """Leave its id and its verdict, so that its key stays claimed and its effect is not repeated."""
    if row.is_open:  # nothing will measure its change now, and no other action may take that for its own
        for touch in overlaps.of(row):
            touches.end(store, touch, row.id)
        for probe in row.counters or ():
            counters.restart(store, probe)
    status, reason = row.last_verdict
    kept = {name: getattr(row.terms, name) for name in ("author", "at_most_once", "repeatable")}
    blank = ActionRow(
        n=row.n,
        id=row.id,
        space=row.space,
        key=None,
        intent="",
        status=status,
        reason=reason,
        changed=row.changed,
        attempts=row.attempts,
        free=row.free,
        undone=row.undone,
        checks=[],
        terms=Terms(workspace=".", lost=True, **kept),
        hold=NO_HOLD if row.hold.binding is None else Hold(binding=""),
        created_at=row.created_at,
        updated_at=row.updated_at,
    )
    save(store, blank)
    edges.remove(store, row.id)
    store.erase_output(row.id)
