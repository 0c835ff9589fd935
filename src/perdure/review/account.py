"""The account of a run, which every view of it shows: its items and rounds, their cost, and what needs a person."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from perdure.authority.context import Context
from perdure.checks import runner
from perdure.errors import NotFound
from perdure.goals import order
from perdure.records import Change, Event
from perdure.store.tables import actions, checkpoints, goals, journal
from perdure.store.tables.goals import GoalRow, RunRow
from perdure.system import clock, ids
from perdure.system.text import count

_WORDS_CHARS = 1_500


@dataclass(frozen=True, kw_only=True)
class Commit:
    id: str
    subject: str


@dataclass(frozen=True, kw_only=True)
class Step:
    intent: str
    status: str
    action: str | None


@dataclass(frozen=True, kw_only=True)
class Round:
    """One run of a program, or one call of a model. `before` and `after` are checkpoints."""

    number: int
    item: str | None
    status: str  # done, claimed, not_done, taken_back or limited; for a model's other calls, their own
    summary: str
    action: str | None
    ended_at: datetime
    counts_as: int  # in a budget of rounds
    seconds: float
    tokens: int
    cost: float | None  # in dollars; None if it was not reported
    changed: list[Change]  # the first hundred
    more_changed: int
    put_back: list[str]  # pinned files among them
    commits: list[Commit]
    unmet: list[str]
    broke: list[str]
    notes: list[str]
    warnings: list[str]  # those of its notes that need a person
    said: str  # the end of what it printed, which nothing has checked
    error: str | None
    before: str | None
    after: str | None


@dataclass(frozen=True, kw_only=True)
class ItemReport:
    """Its `commits` and `changed` leave out those of rounds that were taken back."""

    name: str
    goal: str
    id: str
    status: str  # done, claimed, active, waiting, set_aside or abandoned
    reason: str | None
    proposed: bool
    rounds: int
    seconds: float
    cost: float | None
    commits: list[Commit]
    changed: list[str]
    more_changed: int  # changes beyond the first hundred of each round
    unmet: list[str]


@dataclass(frozen=True, kw_only=True)
class Account:
    id: str
    agent: str
    task: str
    goal: str
    status: str  # done, running, interrupted, abandoned, or that of its last stop
    reason: str | None
    started_at: datetime
    seconds: float
    tokens: int
    cost: float | None
    unlisted: int  # rounds that are in the totals alone, since the journal lacks them
    unmeasured: int  # rounds whose cost is not in `cost`
    unmet: list[str]  # of the goal's own checks
    items: list[ItemReport]
    steps: list[Step]  # of a written plan
    rounds: list[Round]
    needs_you: list[str]
    roll_back_to: str | None  # the checkpoint from before its first round

    @property
    def taken_back(self) -> list[Round]:
        return [one for one in self.rounds if one.status == "taken_back"]

    @property
    def summary(self) -> str:
        told = [order.tally([item.status for item in self.items])] if self.items else []
        rounds = (
            count(len(self.steps), "step")
            if self.steps
            else count(self.unlisted + sum(one.counts_as for one in self.rounds), "round")
        )
        told.append(f"{rounds} in {took(self.seconds)}")
        told += [f"{self.unlisted:,} no longer on record"] if self.unlisted else []
        told += [f"{len(self.taken_back):,} taken back"] if self.taken_back else []
        told += [f"{self.tokens:,} tokens"] if self.tokens else []
        if self.cost is not None:
            told.append(
                dollars(self.cost) + f" and {count(self.unmeasured, 'round')} not measured" * bool(self.unmeasured)
            )
        elif self.rounds:
            told.append("no cost reported")
        return "; ".join(told)


def dollars(amount: float | None) -> str:
    return "" if amount is None else f"${amount:,.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def took(seconds: float) -> str:
    """To two units, since `7h` would hide most of an hour."""
    hours, minutes = divmod(round(seconds) // 60, 60)
    return (
        f"{hours}h {minutes}m" if hours else f"{minutes}m {round(seconds) % 60}s" if minutes else f"{round(seconds)}s"
    )


def _unmet(evidence: Sequence[runner.Stored] | None) -> list[str]:
    return [str(runner.public(one)) for one in evidence or () if one["outcome"] != "held"]


def _total(amounts: Sequence[float | None]) -> float | None:
    known = [one for one in amounts if one is not None]
    return round(sum(known), 6) if known else None


def what_changed(changes: Sequence[Sequence[str]], more: int = 0, more_removed: int = 0) -> str:
    """`changes` are pairs of a kind of change and a path."""
    deleted = sum(kind == "removed" for kind, _ in changes) + more_removed
    written = len(changes) + more - deleted
    told = [f"changed {count(written, 'file')}"] * bool(written) + [f"deleted {count(deleted, 'file')}"] * bool(deleted)
    return " and ".join(told) or "changed no file"


def round_of(ctx: Context, event: Event) -> Round:
    """From its entry in the journal, and its action."""
    entry: dict[str, Any] = event.payload or {}
    rows = actions.TABLE.matching(ctx.store, entry["action"], ctx.spaces) if "action" in entry else []
    action, spent = next(iter(rows), None), entry.get("spent", {})
    evidence = (action.evidence if action else None) or []
    status = entry.get("outcome") or entry["status"]
    held = f"{sum(one['outcome'] == 'held' for one in evidence)} of {len(evidence)} checks hold"
    words = {
        "not_done": f"not done yet, {held}" if _unmet(evidence) else "not done yet",
        "taken_back": "taken back, since it broke " + (", ".join(entry.get("broke", ())) or "an invariant"),
        "limited": "it met a usage limit",
        "claimed": "claimed, with no check",
    }
    did = (
        what_changed(entry.get("files", ()), entry.get("more_files", 0), entry.get("more_removed", 0))
        if "round" in entry
        else action.intent
        if action
        else None
    )
    printed = action.result.get("stdout", "") if action and isinstance(action.result, dict) else ""
    return Round(
        number=entry.get("round", entry["tick"]),
        item=entry.get("item"),
        status=status,
        summary="; ".join(
            filter(
                None,
                [
                    words.get(status, status.replace("_", " ")),
                    did,
                    "its edits to pinned files were put back" * ("tampered" in entry),
                ],
            )
        ),
        action=action.id if action else None,
        ended_at=event.at,
        counts_as=spent.get("rounds", int("spent" not in entry)),
        seconds=spent.get("seconds", 0),
        tokens=spent.get("input_tokens", 0) + spent.get("output_tokens", 0),
        cost=spent.get("cost"),
        changed=[Change(path=path, change=kind) for kind, path in entry.get("files", ())],
        more_changed=entry.get("more_files", 0),
        put_back=entry.get("tampered", []),
        commits=[Commit(id=one, subject=subject) for one, subject in entry.get("commits", ())],
        unmet=_unmet(evidence),
        broke=entry.get("broke", []),
        notes=entry.get("notes", []),
        warnings=entry.get("warnings", []),
        said=str(printed).strip()[-_WORDS_CHARS:],
        error=action.error if action else None,
        before=entry.get("checkpoint"),
        after=entry.get("after"),
    )


def _item(row: GoalRow, place: order.Standing, rounds: list[Round]) -> ItemReport:
    kept = [one for one in rounds if one.status != "taken_back"]
    return ItemReport(
        name=row.terms.name or "",
        goal=row.text,
        id=row.id,
        status=place.status,
        reason=place.reason,
        proposed=row.terms.proposed,
        rounds=sum(one.counts_as for one in rounds),
        seconds=round(sum(one.seconds for one in rounds), 3),
        cost=_total([one.cost for one in rounds]),
        commits=[commit for one in kept for commit in one.commits],
        changed=sorted({change.path for one in kept for change in one.changed if change.path not in one.put_back}),
        more_changed=sum(one.more_changed for one in kept),
        unmet=_unmet(row.evidence) if place.status in ("active", "set_aside") else [],
    )


def standing(ctx: Context, run: RunRow, goal: GoalRow) -> tuple[str, str | None]:
    if run.ended_at is not None:
        return goal.status, goal.reason
    if stop := run.state.get("stop"):
        return stop["status"], stop["reason"]
    return "running" if order.is_at_work(ctx) else "interrupted", None


def _cut_off(run: RunRow) -> str:
    if not (start := run.state.get("sound") or run.state.get("guard")):
        return "The run was interrupted."
    return (
        "The run was interrupted. Its last work is not checked or counted here, and may have broken what had passed. "
        f"The checkpoint {ids.short(start['checkpoint'])} has the files from before that."
    )


def _needs_you(run: RunRow, status: str, reason: str | None, rows: list[GoalRow], items: list[ItemReport]) -> list[str]:
    if status in ("running", "abandoned"):
        return []
    told = [
        f"{item.name} is set aside: {item.reason}." + "".join(f" It saw: {one}" for one in item.unmet[:1])
        for row, item in zip(rows, items, strict=True)
        if item.status == "set_aside" and row.terms.aside
    ]
    if status != "done" and not (told and "set aside" in (reason or "")):
        told.append(
            _cut_off(run) if status == "interrupted" else f"The run stopped: {reason or status.replace('_', ' ')}."
        )
    if claimed := [item.name for item in items if item.status == "claimed" and (item.rounds or item.reason)]:
        told.append(f"Nothing has checked {', '.join(claimed)}.")
    return told


def of(ctx: Context, run: RunRow) -> Account:
    store = ctx.store
    if (goal := goals.TABLE.get(store, run.goal)) is None:
        raise NotFound(f"{ids.short(run.id)} is a chat, or its goal was erased")
    status, reason = standing(ctx, run, goal)
    with store.transaction(write=False):
        events = [] if run.steps else journal.about(store, ctx.agent, run.id)
        rounds = [round_of(ctx, one) for one in events if one.kind == "run.tick" and one.payload]
        rows, by_item = goals.items_of(store, goal), dict[str | None, list[Round]]()
        steps = [(actions.TABLE.get(store, action_id), intent) for action_id, intent in run.steps]
        first = next(
            (one.before for one in rounds[:1] if one.before and checkpoints.TABLE.get(store, one.before)), None
        )
    for one in rounds:
        by_item.setdefault(one.item, []).append(one)
    standings, usage = order.standings(rows), run.state.get("usage", {})
    items = [_item(row, standings[row.id], by_item.get(row.terms.name, [])) for row in rows]
    return Account(
        id=run.id,
        agent=ctx.agent.name,
        task=run.task,
        goal=goal.text,
        status=status,
        reason=reason,
        started_at=clock.moment(run.created_at),
        seconds=usage.get("seconds", 0),
        tokens=int(usage.get("input_tokens", 0) + usage.get("output_tokens", 0)),
        cost=usage.get("cost"),
        unlisted=max(0, usage.get("rounds", 0) - sum(one.counts_as for one in rounds)) if status != "running" else 0,
        unmeasured=sum(one.counts_as for one in rounds if one.cost is None),
        unmet=_unmet(goal.evidence) if status != "done" else [],
        items=items,
        steps=[
            Step(intent=intent, status=row.status if row else "not_run", action=row.id if row else None)
            for row, intent in steps
        ],
        rounds=rounds,
        needs_you=[
            *_needs_you(run, status, reason, rows, items),
            *(f"Round {one.number}: {line}" for one in rounds for line in one.warnings),
        ],
        roll_back_to=first,
    )
