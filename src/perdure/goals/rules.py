"""Goals: aims that only their checks can call done."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from perdure.authority.context import Context
from perdure.checks import matchers, parser, permissions, pins, runner
from perdure.checks.base import Check
from perdure.checks.pool import Job
from perdure.checks.runner import Finding
from perdure.errors import BadInput, WrongState
from perdure.goals import order
from perdure.memory import doubt, expiry, facts
from perdure.records import Goal, GoalStatus, copied
from perdure.store.tables import actions, agents, goals
from perdure.store.tables.goals import GoalRow, GoalTerms
from perdure.structs import replace
from perdure.system import clock, ids, limits, secrets, values
from perdure.system.text import count, required

Checks = parser.CheckLike | Sequence[parser.CheckLike]

_PREMISE = "a premise does not hold"
CHAT = "(chat)"  # the task of a chat's run, which has no goal
OPEN = ("active", "suspended")
STATUSES = (*OPEN, "done", "abandoned", "claimed")


def parse_done(done: Checks) -> list[Check]:
    if not (checks := parser.parse_all(done, "done")):
        raise BadInput("a goal needs at least one check in `done`, since only checks can call it done")
    return checks


def draft(
    ctx: Context, text: str, done: Sequence[Check], premise: Sequence[Check] = (), priority: object = 1
) -> GoalRow:
    """A goal with its pins hashed, ready for `add`. The caller has admitted its checks."""
    secrets.refuse(required(text, "the goal", limits.TEXT_CHARS), "the goal")
    now = clock.now()
    return GoalRow(
        id=ids.random("g"),
        space=ctx.space,
        text=text,
        status="active",
        terms=GoalTerms(
            done=[check.spec for check in done],
            premise=[check.spec for check in premise],
            workspace=ctx.stored_workspace,
            author=ctx.role,
            priority=values.whole(priority, "priority", 1, 100),
        ),
        pins=pins.take([*done, *premise], permissions.place_of(ctx, ctx.stored_workspace)),
        created_at=now,
        updated_at=now,
    )


def add(ctx: Context, row: GoalRow) -> None:
    goals.TABLE.save(ctx.store, row)
    doubt.rest(ctx, row.id, row.terms.because)
    ctx.journal("goal.added", row.id, text=row.text)


def create(
    ctx: Context,
    text: str,
    done: Checks,
    premise: Checks,
    because: doubt.Premises,
    priority: int = 1,
    keep: bool | None = None,
) -> Goal:
    """With `keep` unset, it is standing if its checks hold already: it can then only mean that they go on holding."""
    done_checks, premises = parse_done(done), parser.parse_all(premise, "premise")
    permissions.admit(ctx, [*done_checks, *premises])
    row = draft(ctx, text, done_checks, premises, priority)
    row.terms.because = doubt.premises(ctx, because)
    row.terms.keep = keep is not None and values.flag(keep, "keep")
    with ctx.store.transaction():
        same = next((one for one in goals.in_force(ctx.store, [ctx.space]) if _aim(one) == _aim(row)), None)
        if same is None:
            add(ctx, row)
        elif keep is not None and keep != same.terms.keep:
            same.terms.keep, same.status = keep, "active" if same.status == "done" else same.status
            goals.TABLE.save(ctx.store, same, "terms", "status")
    return public(ctx, _judge(ctx, same or row, asked=True, keep_if_done=keep is None and same is None))


def _aim(row: GoalRow) -> tuple[str, GoalTerms]:
    return row.text, replace(row.terms, keep=False, worktree_pins=None, branch=None)


def pins_here(ctx: Context, row: GoalRow) -> pins.Pins | None:
    return (row.terms.worktree_pins or {}).get(_worktree_name(ctx) or "", row.pins)


def _worktree_name(ctx: Context) -> str | None:
    return ctx.stored_path(tree.root) if (tree := ctx.origin.worktree) else None


def to_review(ctx: Context) -> list[GoalRow]:
    """Only its run may end a task's goal. So too its items while it is at work, as a round may yet be taken back."""
    rows = [row for row in goals.in_force(ctx.store, ctx.spaces) if not (row.terms.run or awaits_acceptance(row))]
    is_at_work = any(row.terms.part_of for row in rows) and order.is_at_work(ctx)
    return [row for row in rows if not (is_at_work and row.terms.part_of)]


def review(ctx: Context) -> None:
    for row in to_review(ctx):
        _judge(ctx.owning(row.space), row, asked=True)


def judge_unasked(ctx: Context, row: GoalRow) -> GoalRow:
    return _judge(ctx, row, asked=False)


def judge_for_operator(ctx: Context, row: GoalRow) -> GoalRow:
    """At the operator's standing request. That covers the commands in their own goals, and none in an agent's."""
    if row.terms.author != "operator":
        return judge_unasked(ctx, row)
    operator = Context(ctx.store, ctx.agent, ctx.workspace, "operator", ctx.scope, ctx.meaning, origin=ctx.origin)
    return _judge(operator, row, asked=True)


def awaits_acceptance(row: GoalRow) -> bool:
    return row.terms.origin is not None and row.terms.unapproved


def jobs_for(ctx: Context, row: GoalRow, specs: list[dict[str, Any]], *, asked: bool) -> list[Job] | None:
    """None if these checks of the goal may not run."""
    checks, author = [Check.stored(spec) for spec in specs], row.terms.author
    allowed = (asked and ctx.role in ("operator", author)) or all(
        permissions.may_rerun_unasked(one, author) for one in checks
    )
    if checks and (row.terms.unapproved or not allowed):
        return None
    place = permissions.place_of(ctx, row.terms.workspace, pins_here(ctx, row))
    return [Job(one, place) for one in checks]


def _judge(ctx: Context, row: GoalRow, *, asked: bool, keep_if_done: bool = False) -> GoalRow:
    def look(specs: list[dict[str, Any]]) -> list[Finding] | None:
        jobs = jobs_for(ctx, row, specs, asked=asked)
        return None if jobs is None else [runner.run(job.check, job.place) for job in jobs]

    return decide(ctx, row, look(row.terms.done), look(row.terms.premise), keep_if_done=keep_if_done)


def decide(
    ctx: Context, row: GoalRow, done: list[Finding] | None, premise: list[Finding] | None, *, keep_if_done: bool = False
) -> GoalRow:
    """None stands for checks that were not run."""
    with ctx.store.transaction():
        if (fresh := goals.TABLE.get(ctx.store, row.id)) is None or not fresh.is_in_force:
            return fresh or row
        if fresh.status == "done" and done is None:
            return fresh
        failed = [found for found in premise or () if found.evidence["outcome"] == "failed"]
        unsettled = premise is None or not all(found.held for found in premise)
        if row.terms.because:
            expiry.settle(ctx)
        reason = doubt.about(ctx.store, row.terms.because)
        reason = f"it {reason}" if reason else _PREMISE if failed or (unsettled and fresh.reason == _PREMISE) else None
        reason = reason or reason_for(fresh)
        status: GoalStatus = (
            "done" if done and all(found.held for found in done) else "suspended" if reason else "active"
        )
        if done:
            fresh.terms.keep = fresh.terms.keep or (keep_if_done and status == "done")
            fresh.terms.branch = (ctx.origin.now() or {}).get("branch")
            goals.TABLE.save(ctx.store, fresh, "terms")
        conclude(ctx, fresh, status, [*done, *failed] if done else (), reason if status == "suspended" else None)
    return fresh


def reason_for(row: GoalRow) -> str | None:
    return row.terms.aside and f"set aside: {row.terms.aside}"


def conclude(
    ctx: Context, row: GoalRow, status: GoalStatus, findings: Sequence[Finding] = (), reason: str | None = None
) -> None:
    """Store a goal's standing. A goal that is done keeps the facts that its checks name."""
    if status != row.status:
        ctx.journal(f"goal.{status}", row.id, text=row.text, reason=reason)
    if status == "done" and row.terms.aside:
        row.terms.aside = None
        goals.TABLE.save(ctx.store, row, "terms")
    row.status, row.reason, row.updated_at = status, reason, clock.now()
    row.evidence = [found.evidence for found in findings] or row.evidence
    goals.TABLE.save(ctx.store, row, "status", "reason", "evidence", "updated_at")
    for found in findings if status == "done" else ():
        if found.check.fact and found.held:
            kept = facts.proof(found.check, found.check, row.terms.workspace, row.terms.author, pins_here(ctx, row))
            facts.keep(ctx, found.check.fact, found, kept)


def _own(ctx: Context, goal: str | Goal, call: str) -> GoalRow:
    ctx.require_operator(call)
    row = goals.TABLE.find(ctx.store, goal.id if isinstance(goal, Goal) else goal, [ctx.space])
    if not row.is_in_force:
        raise WrongState(f"the goal {ids.short(row.id)} is {row.status}")
    return row


def abandon(ctx: Context, goal: str | Goal, reason: str, *, is_tried_again: bool = False) -> Goal:
    """A task's run ends with its goal, so that the task starts afresh."""
    secrets.refuse(required(reason, "the reason", limits.MESSAGE_CHARS), "the reason")
    with ctx.store.transaction():
        conclude(ctx, row := _own(ctx, goal, "abandon"), "abandoned", reason=reason)
        if run := goals.RUNS.get(ctx.store, row.terms.run or ""):
            run.ended_at = clock.now()
            goals.RUNS.save(ctx.store, run, "ended_at")
            release_items(ctx, row)
            if not is_tried_again:
                goals.drop_shortfall(ctx.store, run.space, run.task)
    return public(ctx, row)


def release_items(ctx: Context, goal: GoalRow) -> None:
    """Its run has ended, so they are no longer judged, nor their pins guarded."""
    for row in goals.items_of(ctx.store, goal):
        row.terms.keep = False
        goals.TABLE.save(ctx.store, row, "terms")
        if row.status in OPEN:
            conclude(ctx, row, "abandoned", reason=row.reason or goal.reason)


def repin(ctx: Context, goal: str | Goal) -> Goal:
    row = _own(ctx, goal, "repin")
    if not row.pins:
        raise BadInput(f"the goal {ids.short(row.id)} pins no files")
    checks = map(Check.stored, [*row.terms.done, *row.terms.premise])
    taken = pins.take(checks, permissions.place_of(ctx, row.terms.workspace))
    with ctx.store.transaction():
        row = _own(ctx, row.id, "repin")
        if (name := _worktree_name(ctx)) and not row.terms.run:  # the other worktrees still have the old files
            row.terms.worktree_pins = (row.terms.worktree_pins or {}) | {name: taken or {}}
        else:
            row.pins = taken
        goals.TABLE.save(ctx.store, row, "pins", "terms")
        ctx.journal("goal.repinned", row.id, text=row.text)
    return public(ctx, row if row.terms.run else _judge(ctx, row, asked=True))


def approve(ctx: Context, goal: str | Goal) -> Goal:
    """Accept a proposed goal, or let an imported goal's checks run."""
    with ctx.store.transaction():
        row = _own(ctx, goal, "approve")
        if not row.terms.unapproved:
            raise WrongState(f"the goal {ids.short(row.id)} is not waiting for approval")
        row.terms.unapproved = False
        goals.TABLE.save(ctx.store, row, "terms")
        ctx.journal("goal.approved", row.id, text=row.text)
    return public(ctx, row if row.terms.run else _judge(ctx, row, asked=True))


def _reached(row: GoalRow) -> tuple[Decimal | int, Decimal | int, bool]:
    """From the last evidence alone: how much of how much, and whether that counts checks or one check's number."""
    specs, evidence = row.terms.done, (row.evidence or [])[: len(row.terms.done)]
    if len(specs) == len(evidence) == 1 and evidence[0]["digest"]:
        reached = matchers.number(evidence[0]["seen"])
        aim = matchers.number(specs[0].get("at_least", specs[0].get("equals")))
        if reached is not None and aim is not None and 0 <= reached <= aim:
            return reached, aim, False
    return sum(one["outcome"] == "held" for one in evidence), len(specs), True


def progress(row: GoalRow) -> str:
    if not row.terms.done:
        return "it has no check" if row.terms.name else "by its items" if row.terms.has_items else "by its steps"
    reached, aim, of_checks = _reached(row)
    return f"{reached} of {count(int(aim), 'check') if of_checks else aim}"


def share_done(row: GoalRow) -> float:
    reached, aim, _ = _reached(row)
    return float(reached / aim) if aim else 0


def public(ctx: Context, row: GoalRow) -> Goal:
    return copied(
        Goal,
        row,
        progress=progress(row),
        verified_actions=actions.count_verified(
            ctx.store, row.space, row.created_at, None if row.status in OPEN else row.updated_at
        ),
        priority=row.terms.priority,
        keep=row.terms.keep,
        branch=row.terms.branch,
        name=row.terms.name,
        after=list(row.terms.after),
        origin=row.terms.origin or None,
        scope=ctx.scope if row.space == ctx.space else None,
        evidence=[runner.public(one) for one in row.evidence or ()],
        because=list(row.terms.because),
        created_at=clock.moment(row.created_at),
        updated_at=clock.moment(row.updated_at),
    )


def reviewed(ctx: Context) -> list[Goal]:
    if ctx.store.writable and not agents.fence_of(ctx.store, ctx.agent):
        review(ctx)
    return listed(ctx)


def listed(ctx: Context, statuses: Sequence[str] = STATUSES) -> list[Goal]:
    return [public(ctx, row) for row in goals.listed(ctx.store, ctx.spaces, statuses)]
