"""Control signals: a few numbers from the journal's latest ticks, what they call for, and a tick's entry there."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from perdure.goals import order
from perdure.loop import guards
from perdure.loop.base import Run, Signal, Signals, Tick
from perdure.records import Evidence
from perdure.review.account import dollars
from perdure.store.tables import journal
from perdure.store.tables.goals import GoalRow
from perdure.system import ids, values

_WINDOW = 24
_UNKNOWN_FOR_FULL_UNCERTAINTY = 3
OF_THE_BUDGET = "of the run's budget"
_REPEATED = "repeated itself"
ANOTHER_APPROACH = 0.5  # the frustration from which a call that failed is not made again


def compute(run: Run) -> Signals:
    entries = journal.numbered(run.ctx.store, run.ctx.agent, run.row.state.get("recent", []))
    # After a salvage, the number of a lost tick may have gone to another entry.
    return _of([entry.payload for entry in entries if entry.payload and entry.kind == "run.tick"], run)


def _of(recent: list[dict[str, Any]], run: Run) -> Signals:
    found, patience = Signals(recent=recent, energy=_energy(run)), run.budget.patience or run.proposer.patience
    for goal in {entry["goal"] for entry in recent}:
        if causes := [f"tick {one['tick']} {one['setback']}" for one in found.streak(goal) if "setback" in one]:
            found.frustration[goal] = Signal(value=min(1, len(causes) / patience), causes=causes)
    unknown = [f"tick {entry['tick']} ended unknown" for entry in recent if entry["status"] == "unknown"]
    found.uncertainty = Signal(value=min(1, len(unknown) / _UNKNOWN_FOR_FULL_UNCERTAINTY), causes=unknown)
    return found


def _energy(run: Run) -> Signal:
    """The smallest share that is left of any budget."""
    usage, budget = run.usage, run.budget
    # Each item has a limit of its own.
    is_bounded = (
        budget.rounds
        or budget.time
        or run.items
        or (budget.tokens and usage.input_tokens)
        or (budget.cost and usage.cost)
    )
    this_call = run.max_rounds or (None if is_bounded else run.proposer.default_rounds)
    caps = [
        (run.rounds_taken, this_call, "rounds"),
        (usage.rounds, budget.rounds, f"rounds {OF_THE_BUDGET}"),
        (usage.input_tokens + usage.output_tokens, budget.tokens, f"tokens {OF_THE_BUDGET}"),
        (usage.seconds, budget.time, f"seconds {OF_THE_BUDGET}"),
    ]
    shares = [(max(0, 1 - used / cap), f"{used:,.0f} of {cap:,.0f} {what}") for used, cap, what in caps if cap]
    if budget.cost:
        spent = f"{dollars(usage.cost or 0)} of {dollars(budget.cost)} {OF_THE_BUDGET}"
        shares.append((max(0, 1 - (usage.cost or 0) / budget.cost), spent))
    shares.sort()
    return Signal(value=shares[0][0], causes=[shares[0][1]]) if shares else Signal(value=1)


def has_just_repeated(signals: Signals) -> bool:
    return any(entry.get("setback") == _REPEATED for entry in signals.recent[-1:])


def has_led_nowhere(signals: Signals, goal: GoalRow | None, call: str) -> bool:
    if not call or signals.about(goal).value < ANOTHER_APPROACH:
        return False
    return any("setback" in entry and entry["call"] == call for entry in signals.streak(goal.id if goal else ""))


def why_give_up(run: Run, signals: Signals, goal: GoalRow | None, operator_has_written: bool) -> str | None:
    frustration = signals.about(goal)
    if operator_has_written:
        start_over(run)
    elif frustration.value >= 1:
        start_over(run)  # whoever runs it again has seen this
        return f"no progress: {'; '.join(frustration.causes)}"
    return None if signals.energy.value else f"used {signals.energy.causes[0]}"


def _setback(tick: Tick, seen: str) -> str | None:
    proposal, status, recent = tick.proposed, tick.status, tick.signals.recent
    if tick.waits or proposal.answers or tick.judged in order.FINISHED:
        return None
    if tick.inspection.found_damage:
        return "was undone"
    if tick.is_limited:
        return None
    if proposal.round and tick.goal and tick.goal.terms.name and tick.action is not None:  # other items wait
        then, now = (
            sum(one.outcome == "held" for one in some) for some in (tick.action.baseline, tick.action.evidence)
        )
        return None if now > then else "got no further"
    if proposal.claims_done and tick.inspection.digests:  # a program's round: any new state is progress
        before = _seen(tick.inspection.digests[0], [] if tick.action is None else tick.action.baseline)
        return "changed nothing" if seen == before or any(entry["seen"] == seen for entry in recent) else None
    if status not in ("ok", "verified", "unchecked"):
        return f"was {status.replace('_', ' ')}" if status != "failed" else "came to nothing"
    if tick.action is None and not _changed(tick):  # a look is worth repeating after any progress
        recent = tick.signals.streak(tick.goal.id if tick.goal else "")
    return _REPEATED if any((one["call"], one["seen"]) == (proposal.call, seen) for one in recent) else None


def _changed(tick: Tick) -> bool:
    return (tick.action is not None and tick.action.changed) or len(set(tick.inspection.digests or ())) > 1


def _seen(state: str, evidence: list[Evidence]) -> str:
    return values.digest([state, [one.digest for one in evidence]])[:16]


def record(tick: Tick, facts: dict[str, Any]) -> None:
    """Put the tick in the journal with these `facts`, and keep the signals as they now stand for the briefing."""
    run, proposal, action = tick.run, tick.proposed, tick.action
    state = tick.inspection.digests[1] if tick.inspection.digests else run.row.id + tick.output
    seen = _seen(state, [] if action is None else action.evidence)
    setback = _setback(tick, seen)
    fresh_start = (setback is None and _changed(tick)) or tick.judged in order.FINISHED or proposal.is_question
    entry = {
        "tick": run.row.ticks,
        "text": f"{run.row.ticks}: {proposal.tool}, {tick.status}",
        "goal": tick.goal.id if tick.goal else "",
        "action": None if action is None else ids.short(action.id),
        "status": "waiting" if tick.waits else tick.status,
        "call": proposal.call,
        "seen": seen,
        "setback": setback,
        "progress": fresh_start or None,
        "simulated": run.proposer.simulated or None,
        "checkpoint": tick.checkpoint,
        "changed": guards.listed([path for _, path in tick.inspection.changed]) or None,
        "put_back": guards.listed(tick.inspection.put_back) or None,
        "trace": tick.trace,
    } | facts
    entry = {name: value for name, value in entry.items() if value is not None}
    run.ctx.journal("run.tick", run.row.id, **entry)
    number = journal.head(run.ctx.store, run.ctx.agent)[0]
    run.row.state["recent"] = [*run.row.state.get("recent", []), number][-_WINDOW:]
    now = _of([*tick.signals.recent, entry][-_WINDOW:], run)
    shown = {"frustration": now.about(tick.goal), "uncertainty": now.uncertainty, "energy": now.energy}
    run.row.state["signals"] = {name: asdict(signal) for name, signal in shown.items() if signal.causes}


def start_over(run: Run) -> None:
    """A person has had their say, so earlier setbacks no longer count."""
    run.row.state["recent"] = []
    run.row.state.pop("failed_rounds", None)
