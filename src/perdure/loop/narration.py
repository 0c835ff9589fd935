"""What is told of a tick and of a run, rendered from saved records, and where a model's own words contradict them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from perdure.authority.context import Context
from perdure.goals import order
from perdure.goals import rules as goal_rules
from perdure.loop.base import Run, Tick
from perdure.loop.reports import TickReport
from perdure.memory import terms
from perdure.store import health
from perdure.store.tables import actions, memories
from perdure.store.tables.memories import KINDS_BUT_EVENTS
from perdure.system import clock, ids, secrets
from perdure.system.text import count, one_line, quoted

_OUTPUT_CHARS = 1000
_FILES_KEPT = 100
_ID = re.compile(r"\b[acdgmnr](?=[a-f]*\d)[0-9a-f]{8}(?:[0-9a-f]{12})?\b")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)*")
_ORDINAL = re.compile(r"^\s*\d+[.)]\s|\b(?:step|line|round|option)s? \d+", re.IGNORECASE | re.MULTILINE)
_CLAIM = re.compile(
    r"\b(?:verified|confirmed|validated|double-checked|succeeded|successful(?:ly)?|passe[sd]|passing"
    r"|(?:tests?|checks?|all) (?:now |all )?pass|(?:is|are) (?:now )?(?:done|complete|fixed|green|working|live))\b",
    re.IGNORECASE,
)
_HEDGE = re.compile(
    r"\b(?:not|no|never|will|would|should|if|once|until|whether|to be|let me)\b|n't|'ll|\?", re.IGNORECASE
)
_RECORDS_READ = 12
_MOST_FLAGS = 8


def report(tick: Tick) -> TickReport:
    run, proposal = tick.run, tick.proposed
    said = secrets.mask(proposal.said.strip())
    is_done = tick.judged == "done"
    return TickReport(
        number=run.row.ticks,
        step=proposal.step,
        tool=proposal.tool,
        intent=secrets.mask(proposal.intent),
        status=tick.status,
        moves=list(dict.fromkeys(tick.moves)),
        action=tick.action,
        undo=tick.undo,
        question=tick.question,
        notes=[secrets.mask(note) for note in tick.notes],
        output=secrets.mask(tick.output)[:_OUTPUT_CHARS],
        checkpoint=tick.checkpoint,
        said=said,
        flags=_flags(run.ctx, said, run.proposer.grounds, goal_is_done=is_done) if said else [],
        simulated=run.proposer.simulated,
        trace=tick.trace,
    )


def facts(tick: Tick) -> dict[str, Any]:
    """What the account of the run needs of this tick. It is charged with all that was spent since the last."""
    run, found, number = tick.run, tick.inspection, tick.proposed.round
    usage, counted = run.row.state.get("usage", {}), run.row.state.get("counted", {})
    totals = {name: usage[name] for name in ("rounds", "input_tokens", "output_tokens", "cost") if name in usage}
    totals["seconds"] = usage.get("seconds", 0) + monotonic() - run.tick_began
    spent = {name: round(max(0, total - counted.get(name, 0)), 6) for name, total in totals.items()}
    if run.row.state.get("unmeasured") and not spent.get("cost"):
        spent.pop("cost", None)
    run.row.state["counted"] = totals
    outcome = None
    if found.is_taken_back or tick.proposed.claims_done:
        short = "limited" if tick.is_limited else "not_done"
        outcome = "taken_back" if found.is_taken_back else tick.judged if tick.judged in order.FINISHED else short
    changed = found.changed
    if not tick.proposed.runs_commands and tick.action is not None and tick.action.changed:  # a model's own write
        changed = [["modified", check["file"]] for check in tick.action.checks if "file" in check]
    told = {
        "round": number,
        "item": tick.goal and tick.goal.terms.name,
        "outcome": outcome,
        "spent": spent,
        "files": changed[:_FILES_KEPT],
        "more_files": len(changed[_FILES_KEPT:]),
        "more_removed": sum(kind == "removed" for kind, _ in changed[_FILES_KEPT:]),
        "warnings": found.warnings,
        "tampered": found.tampered[:_FILES_KEPT],
        "commits": found.commits,
        "after": found.after,
        "broke": [*found.broke][:10],
        "notes": [secrets.mask(note) for note in tick.notes] if number or found.is_taken_back else None,
        "learned": tick.learned,
    }
    return {name: value for name, value in told.items() if value}


def story(run: Run) -> list[str]:
    """The agent's account of itself, in which no model has a word."""
    ctx, row, goal = run.ctx, run.row, run.goal
    aim = (
        f"on {quoted(goal.text, 200)}, which is {goal.status}"
        + f" at {goal_rules.progress(goal)}" * bool(goal.terms.done)
        if goal
        else "in a chat"
    )
    told = [f"I am {one_line(ctx.agent.name)}. I have taken {count(row.ticks, 'tick')} {aim}."]
    tally = actions.tally(ctx.store, [ctx.space], row.created_at)
    if counts := [f"{tally[status]:,} {status}" for status in actions.STATUSES if status in tally]:
        told.append(f"My actions since {clock.stamp(row.created_at)}: {', '.join(counts)}.")
    for status, lead in (("verified", "My last verified action"), ("refuted", "My last refuted action")):
        for one in actions.newest(ctx.store, [ctx.space], [status], limit=1, since=row.created_at):
            told.append(f"{lead}{', since undone,' * one.undone} was {quoted(one.intent, 120)} ({ids.short(one.id)}).")
    return told


def _flags(ctx: Context, text: str, grounds: Callable[[], str], *, goal_is_done: bool) -> list[str]:
    """A heuristic for English; what it misses still never becomes a fact. `grounds` is all that the model was told."""
    statuses = {name: _status(ctx, name) for name in _ID.findall(text)}
    found = [f"no record has the id {name}" for name, status in statuses.items() if status is None]
    if numbers := _numbers(_ORDINAL.sub("", _ID.sub("", text))):
        known = _numbers(re.sub(r"(?<=[A-Za-z_])(?=\d)", " ", _ID.sub("", grounds())))
        found += [f"nothing that it was shown has the number {number}" for number in numbers if number not in known]
    for sentence in re.split(r"(?<=[.!?])\s+|\n", text):
        if _CLAIM.search(sentence) and not _HEDGE.search(sentence):
            cited = [statuses[name] for name in _ID.findall(sentence)]
            borne_out = (
                all(one in ("verified", "done") for one in cited) if cited else goal_is_done or _shown(ctx, sentence)
            )
            found += [] if borne_out else [f'no check bears out "{one_line(sentence.strip(), 120)}"']
    return found[:_MOST_FLAGS]


def _numbers(text: str) -> dict[str, None]:
    return dict.fromkeys(number.replace(",", "") for number in _NUMBER.findall(text))


def _status(ctx: Context, prefix: str) -> str | None:
    rows = (row for table in health.TABLES for row in table.matching(ctx.store, prefix, ctx.readable()))
    return next(("undone" if getattr(row, "undone", False) else getattr(row, "status", "") for row in rows), None)


def _shown(ctx: Context, sentence: str) -> bool:
    """Whether the newest record whose checks share a word with the sentence is a verified one."""
    subject = set(terms.of_query(_CLAIM.sub(" ", sentence)))
    return next((held for checked, held in _checked(ctx) if subject & set(terms.of_text(checked))), False)


def _checked(ctx: Context) -> Iterator[tuple[str, bool]]:
    for row in actions.newest(ctx.store, ctx.spaces, None, limit=_RECORDS_READ):
        yield " ".join(one["check"] for one in row.evidence or ()), row.status == "verified" and not row.undone
    for fact in memories.newest(ctx.store, ctx.spaces, KINDS_BUT_EVENTS, _RECORDS_READ, believed=True):
        yield fact.text, fact.status == "verified"
