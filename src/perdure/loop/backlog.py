"""A run's items: storing them, which is next, setting aside one that is stuck, and what a tick does to one."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.errors import Forbidden
from perdure.goals import items as goal_items
from perdure.goals import order, protection
from perdure.goals import rules as goal_rules
from perdure.loop import guards, judgement, signals
from perdure.loop.base import Judgement, Run, Stop, Tick
from perdure.loop.plan import Planner
from perdure.store.tables import goals, journal
from perdure.store.tables.goals import GoalRow, RunRow
from perdure.system import ids
from perdure.system.text import count, one_line

_KEPT_ITEMS = "The backlog has changed, but an unfinished run keeps its items. --fresh starts a run with the new ones."
_ROUNDS_TOLD = 8


def drafts(ctx: Context, planner: Planner, run: RunRow, kept: list[GoalRow]) -> tuple[list[GoalRow], list[str]]:
    """The task's items that the run lacks, and what to tell of the backlog. Nothing is stored."""
    known, new, differs = {row.terms.name: row for row in kept}, [], False
    for item in planner.task.items:
        checks = planner.item_checks(item)
        with item.place():
            if row := known.pop(item.name, None):
                specs = [check.spec for check in checks]
                row.terms.unapproved = row.terms.unapproved and row.terms.done != specs  # the task spells them out
                if item.has_own_pins:
                    differs |= row.terms.done != specs
                else:  # it pins the tests that exist, and a round may have written one
                    differs |= [one | {"pins": ()} for one in row.terms.done] != [one | {"pins": ()} for one in specs]
                differs |= (row.text, [*row.terms.after]) != (planner.text(item.goal), item.after)
            else:
                new.append(goal_items.draft(ctx, planner.text(item.goal), checks, item.name, item.after, run.id))
                new[-1].status = "claimed" if item.is_ticked and not checks else "active"
    if waiting := next((row for row in kept if row.terms.unapproved and row.terms.done and row.is_in_force), None):
        raise Forbidden(
            f"this run was imported with an item that the task lacks; approve {ids.short(waiting.id)}, or pass --fresh"
        )
    differs |= any(not row.terms.proposed and row.status != "abandoned" for row in known.values())
    told = [_KEPT_ITEMS] * differs
    if unchecked := [str(row.terms.name) for row in new if not row.terms.done and row.status == "active"]:
        told.append(f"With no check, these can only be claimed: {one_line(', '.join(unchecked), 300)}.")
    return new, told


def claim_ticked_items(ctx: Context, planner: Planner, kept: list[GoalRow]) -> None:
    """Those with no check whose box was ticked since the run began. Call it inside a transaction."""
    ticked = {item.name for item in planner.task.items if item.is_ticked}
    for row in order.unfinished(kept):
        if row.terms.name in ticked and not row.terms.done:
            goal_items.set_aside(ctx, row, None)
            goal_rules.conclude(ctx, row, "claimed")


def choose(tick: Tick) -> GoalRow | None:
    """The first item that is ready and does not hold. With none, `tick.stop` is set if any is left."""
    run = tick.run
    run.policy = protection.guarding(run.policy, run.ctx)  # a proposed item brings its pins
    run.as_model = run.ctx.under(run.policy)
    if run.row.state.pop("may_revive", False) or tick.operator_has_written:
        _revive(tick)
    if run.proposer.keeps_checkpoints:
        run.row.state.pop("sound", None)  # of a round that never began
    elif "sound" in run.row.state:  # a model is in the midst of its changes, which may break anything for a while
        begun = next((row for row in order.unfinished(run.items) if row.id == run.row.state.get("chosen")), None)
        if begun and not (begun.terms.aside or _why_stuck(tick, begun)):
            return begun
        guards.protect_items(run, tick.notes)
    if not run.items_hold:
        judgement.judge_again(run)
    while (item := _first_unmet(tick)) is None and not tick.stop and _any_came_right(run):
        pass
    if item is not None:
        run.row.state["chosen"] = item.id
    elif not tick.stop and (left := order.unfinished(run.items)):
        run.row.state["may_revive"] = True
        names = one_line(", ".join(str(row.terms.name) for row in left), 200)
        tick.stop = Stop("not_met", f"{count(len(left), 'item')} set aside: {names}")
    return item


def _first_unmet(tick: Tick) -> GoalRow | None:
    run = tick.run
    while ready := order.ready(run.items):
        item = ready[0]
        stuck = _why_stuck(tick, item)
        is_unseen = item.id != run.judged_item or (not run.proposer.keeps_checkpoints and stuck)
        if item.terms.done and is_unseen:
            found = judgement.judge(run, item)
            if found.outcome == "done":
                continue
            if found.stop:
                tick.stop = found.stop
                return None
        if not (why := judgement.broken_pin(item) or stuck):
            return item
        with run.ctx.store.transaction():
            goal_items.set_aside(run.ctx, item, why)
        run.progress.set_aside(str(item.terms.name), why)
    return None


def _any_came_right(run: Run) -> bool:
    """Work on the others may have done what an item that was set aside needs."""
    aside = [
        row for row in order.unfinished(run.items) if row.terms.aside and row.terms.done and row.id != run.judged_item
    ]
    return any(judgement.judge(run, row).outcome == "done" for row in aside)


def _why_stuck(tick: Tick, item: GoalRow) -> str | None:
    run, frustration = tick.run, tick.signals.about(item)
    if frustration.value >= 1:
        return f"no progress in {count(len(frustration.causes), 'round')}"
    taken = run.row.state.get("tried", {}).get(item.id, {}).get("rounds", 0)
    most = max(run.proposer.default_rounds or 1, run.budget.patience or 0)
    return f"not done after {count(taken, 'round')}" if taken >= most else None


def _revive(tick: Tick) -> None:
    """A person has seen the stop, or has written, so what was set aside gets another turn."""
    run = tick.run
    signals.start_over(run)
    tick.signals = signals.compute(run)
    with run.ctx.store.transaction():
        for row in order.unfinished(run.items):
            goal_items.set_aside(run.ctx, row, None)
            run.row.state.get("tried", {}).get(row.id, {}).pop("rounds", None)
        run.save()


def judge_claim(tick: Tick, item: GoalRow) -> Judgement:
    """Of an item with no check. The proposer's word is all there is: a round that ends well, or a call of `done`."""
    if tick.inspection.is_taken_back or (tick.action is not None and (tick.action.error or tick.action.result is None)):
        return Judgement("not_met")
    with tick.run.ctx.store.transaction():
        if (stored := goals.TABLE.get(tick.run.ctx.store, item.id)) and stored.status != "abandoned":
            goal_items.mark_claimed(tick.run.ctx, item)
    tick.run.ever_judged = False
    return Judgement("claimed")


def drop_claims(run: Run, since: float) -> None:
    """Of a round that was taken back: its claims, and the proposals whose pinned files went with it."""
    for row in goals.items_of(run.ctx.store, run.goal) if run.goal else ():
        if row.terms.proposed and row.pins and row.created_at >= since and row.is_in_force:
            goal_rules.abandon(run.ctx, row.id, "the round that proposed it was taken back")
        elif row.status == "claimed" and row.reason and row.updated_at >= since:  # a ticked box gives no reason
            with run.ctx.store.transaction():
                goal_rules.conclude(run.ctx, row, "active")


def note(tick: Tick, rounds: int) -> None:
    """Just after the tick's entry in the journal: the next round on its item is told of it."""
    run, item = tick.run, tick.goal
    if item is None or item.terms.name is None:
        return
    tried = run.row.state.setdefault("tried", {})
    own = tried.pop(item.id, {})
    if item.status not in order.FINISHED:
        entries = [*own.get("entries", ()), journal.head(run.ctx.store, run.ctx.agent)[0]]
        tried[item.id] = {
            "rounds": own.get("rounds", 0) + rounds,
            "entries": entries[-_ROUNDS_TOLD:] if rounds else own.get("entries", []),
        }
