"""Control signals: a few numbers from the journal's latest ticks, each kept with its causes."""

from __future__ import annotations

from dataclasses import asdict
from itertools import takewhile
from typing import Any

from perdure.loop.state import Proposer, Run, Signal, Signals, Tick
from perdure.records import Evidence
from perdure.store.tables import journal
from perdure.system import ids, values
from perdure.system.text import one_line

_WINDOW = 24
_PATHS_CHARS = 300
_UNKNOWN_FOR_FULL_UNCERTAINTY = 3
OF_THE_BUDGET = "of the run's budget"
REPEATED = "repeated itself"
ANOTHER_APPROACH = 0.5  # the frustration from which a call that failed is not made again


def compute(run: Run, proposer: Proposer) -> Signals:
    entries = journal.numbered(run.ctx.store, run.ctx.agent, run.row.state.get("recent", []))
    # After a salvage, the number of a lost tick may have gone to another entry.
    return _of([entry.payload for entry in entries if entry.payload and entry.kind == "run.tick"], run, proposer)


def _of(recent: list[dict[str, Any]], run: Run, proposer: Proposer) -> Signals:
    patience, frustration = run.budget.patience or proposer.patience, {}
    for goal in {entry["goal"] for entry in recent}:
        if causes := [f"tick {one['tick']} {one['setback']}" for one in streak(recent, goal) if "setback" in one]:
            frustration[goal] = Signal(value=min(1, len(causes) / patience), causes=causes)
    unknown = [f"tick {entry['tick']} ended unknown" for entry in recent if entry["status"] == "unknown"]
    return Signals(
        frustration=frustration,
        uncertainty=Signal(value=min(1, len(unknown) / _UNKNOWN_FOR_FULL_UNCERTAINTY), causes=unknown),
        energy=_energy(run, proposer),
        recent=recent,
    )


def streak(recent: list[dict[str, Any]], goal: str) -> list[dict[str, Any]]:
    """The ticks spent on a goal since it last made progress."""
    own = (entry for entry in reversed(recent) if entry["goal"] == goal)
    return list(takewhile(lambda entry: "progress" not in entry, own))[::-1]


def _energy(run: Run, proposer: Proposer) -> Signal:
    """The smallest share that is left of any budget."""
    usage, budget = run.usage, run.budget
    is_bounded = budget.rounds or budget.time or (budget.tokens and usage.input_tokens)  # a program spends no tokens
    this_call = run.max_rounds or (None if is_bounded else proposer.default_rounds)
    caps = [
        (run.rounds_taken, this_call, "rounds"),
        (usage.rounds, budget.rounds, f"rounds {OF_THE_BUDGET}"),
        (usage.input_tokens + usage.output_tokens, budget.tokens, f"tokens {OF_THE_BUDGET}"),
        (usage.seconds, budget.time, f"seconds {OF_THE_BUDGET}"),
    ]
    shares = sorted((max(0, 1 - used / cap), f"{used:,.0f} of {cap:,.0f} {what}") for used, cap, what in caps if cap)
    return Signal(value=shares[0][0], causes=[shares[0][1]]) if shares else Signal(value=1)


def status_of(tick: Tick) -> str:
    if tick.action is not None:  # an action is false unless it is verified
        return tick.action.status
    return tick.judged or ("failed" if tick.failed else "ok")


def _setback(tick: Tick, seen: str) -> str | None:
    proposal, status, recent = tick.proposed, status_of(tick), tick.signals.recent
    if tick.waits or proposal.answers or tick.judged == "done":
        return None
    if tick.broken or tick.tampered:
        return "was undone"
    if proposal.claims_done and tick.workspace:  # a program's round: any new state is progress
        before = _seen(tick.workspace[0], [] if tick.action is None else tick.action.baseline)
        return "changed nothing" if seen == before or any(entry["seen"] == seen for entry in recent) else None
    if status not in ("ok", "verified", "unchecked"):
        return f"was {status.replace('_', ' ')}" if status != "failed" else "came to nothing"
    since = recent if tick.action is not None or _changed(tick) else streak(recent, tick.goal.id if tick.goal else "")
    return REPEATED if any((one["call"], one["seen"]) == (proposal.call, seen) for one in since) else None


def _changed(tick: Tick) -> bool:
    return (tick.action is not None and tick.action.changed) or len(set(tick.workspace or ())) > 1


def _seen(state: str, evidence: list[Evidence]) -> str:
    return values.digest([state, [one.digest for one in evidence]])[:16]


def record(tick: Tick) -> None:
    """Put the tick in the journal, and keep the signals as they now stand for the briefing."""
    run, proposal, action = tick.run, tick.proposed, tick.action
    if not tick.proposer.open_ended:  # no signal steers a written plan, and its actions tell all that it did
        return
    state = tick.workspace[1] if tick.workspace else run.row.id + tick.output
    seen = _seen(state, [] if action is None else action.evidence)
    setback = _setback(tick, seen)
    fresh_start = (setback is None and _changed(tick)) or tick.judged == "done" or proposal.is_question
    entry = {
        "tick": run.row.ticks,
        "text": f"{run.row.ticks}: {proposal.tool}, {status_of(tick)}",
        "goal": tick.goal.id if tick.goal else "",
        "action": None if action is None else ids.short(action.id),
        "status": "waiting" if tick.waits else status_of(tick),
        "call": proposal.call,
        "seen": seen,
        "setback": setback,
        "progress": fresh_start or None,
        "simulated": tick.proposer.simulated or None,
        "checkpoint": tick.checkpoint,
        "changed": one_line(", ".join(tick.changed), _PATHS_CHARS) or None,
        "put_back": one_line(", ".join(tick.put_back), _PATHS_CHARS) or None,
        "trace": tick.trace,
    }
    entry = {name: value for name, value in entry.items() if value is not None}
    run.ctx.journal("run.tick", run.row.id, **entry)
    run.row.state["recent"] = [*run.row.state.get("recent", []), journal.head(run.ctx.store, run.ctx.agent)[0]][
        -_WINDOW:
    ]
    now = _of([*tick.signals.recent, entry][-_WINDOW:], run, tick.proposer)
    shown = {"frustration": now.about(tick.goal), "uncertainty": now.uncertainty, "energy": now.energy}
    run.row.state["signals"] = {name: asdict(signal) for name, signal in shown.items() if signal.causes}


def start_over(run: Run) -> None:
    """A person has had their say, so earlier setbacks no longer count."""
    run.row.state["recent"] = []
    run.row.state.pop("failed_rounds", None)
