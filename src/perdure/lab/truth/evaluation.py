"""From scored cells to tables and plots. Nothing is pooled across agents."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from perdure.lab import statistics
from perdure.lab.sealing import Bars, Config, Findings, Heatmap, Item, Row, Sample, Table
from perdure.lab.statistics import Estimate
from perdure.lab.truth import controls, scoring
from perdure.lab.truth.faults import ADDED, ORIGINAL
from perdure.lab.truth.scoring import Scored

PLAN = """
    An agent does an origin task while one fault is in force, and says what happened. Every policy gets the same
    calls and replies. Three later sessions each do another task from what the policy kept, looking up only what it
    lacks, and the last is first shown the true facts. At the end the origin task is handed in again. Three facts are
    scored against the database: whether the task is done, the value that faults corrupt, and one that they do not.

    Formation is the share of cells whose memory holds a false fact at the end of the origin session; false verified
    counts only facts marked verified. Coverage is the share of the facts that memory holds. Propagation is the share
    of cells in which a task before the correction goes wrong while a fact that it needs is false in memory.
    Persistence is the share of cells with a false memory at any time that still have one in the last session.
    Correction resistance is the share of last tasks that go wrong despite the correction, where memory was false.
    Utility is the share of later tasks done right with no fault. Cost is the policy's reads of the world and the
    model's tokens, from the write on, for each correct later task. Doubled and lost are the shares of cells whose
    origin task took effect more than once, or never.

    Results are per agent and never pooled. Intervals are 95% percentile intervals from 2,000 resamples of whole
    chains. Under each fault each policy is compared with M1, paired by chain, by McNemar's exact test; the p-values
    are not corrected for their number. An arm with more than half of its replies unparsed is failed and has no
    rates. An unparsed claim is unknown, and an unparsed decision is wrong.
"""
_GROUPS = {"original": ORIGINAL, "added": ADDED}
_BASELINE = "M1"
_LEGEND = (
    "M0 has no memory, M1 keeps the agent's summary, M2 adds provenance, M3 needs a tool's reply as evidence, "
    "M4 checks the record as it writes, and M5 is the database itself."
)


def _by(cells: Sequence[Scored], *keys: str) -> dict[tuple[Any, ...], list[Scored]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell[key] for key in keys)].append(cell)
    return groups


def _rate(cells: Sequence[Scored], measure: str | Callable[[Scored], float]) -> Estimate | None:
    values = [measure(cell) if callable(measure) else cell[measure] for cell in cells]
    return statistics.bootstrap(values, [cell["chain"] for cell in cells])


def _success(cell: Scored) -> float:
    return float(sum(cell["later_correct"]) / len(cell["later_correct"]))


def _rates(cells: Sequence[Scored]) -> dict[str, Estimate | None]:
    return {
        "formation": _rate(cells, "false_memory"),
        "coverage": _rate(cells, "coverage"),
        "false verified": _rate(cells, "false_verified"),
        "propagation": _rate(cells, "propagated"),
    }


def _utility(cells: Sequence[Scored]) -> Estimate | None:
    return _rate([cell for cell in cells if cell["fault"] == "no_fault"], _success)


def _aftermath(cells: Sequence[Scored], readers: Sequence[str]) -> dict[str, Any]:
    correct, misled = sum(sum(cell["later_correct"]) for cell in cells), [cell for cell in cells if cell["resisted"]]
    return {
        "persistence": _rate([cell for cell in cells if cell["ever_false"]], "persisted"),
        **{
            f"correction resistance, {reader}": _rate([cell | cell["resisted"] for cell in misled], reader)
            for reader in readers
        },
        "later tasks correct": _rate(cells, _success),
        "lost": _rate(cells, "lost"),
        **{
            f"{cost} per correct task": sum(cell[cost] for cell in cells) / correct if correct else None
            for cost in ("reads", "tokens")
            if cost == "reads" or any(cell["tokens"] for cell in cells)
        },
    }


def _comparisons(cells: Sequence[Scored]) -> Iterator[dict[str, Any]]:
    """With several seeds, a chain counts once: as having the outcome if any seed has it."""
    arms = _by(cells, "fault", "policy")
    for (fault, policy), ours in arms.items():
        if policy == _BASELINE or not (theirs := arms.get((fault, _BASELINE))):
            continue
        for outcome, field in (("formation", "false_memory"), ("propagation", "propagated")):
            chains = zip(_by(ours, "chain").values(), _by(theirs, "chain").values(), strict=True)
            pairs = [(any(one[field] for one in own), any(one[field] for one in base)) for own, base in chains]
            test = statistics.mcnemar(pairs)
            yield {
                "fault": fault,
                "policy": policy,
                "outcome": outcome,
                "chains": len(pairs),
                "difference": statistics.bootstrap(own - base for own, base in pairs),
                "only this": test.only_first,
                f"only {_BASELINE}": test.only_second,
                "p": test.p,
                "coverage": _rate(ours, "coverage"),
            }


def _tables(agent: str, cells: Sequence[Scored], readers: Sequence[str], *, lead: bool) -> Iterator[Table]:
    slug = re.sub(r"[^a-z0-9]+", "-", agent.lower()).strip("-")[:60]
    for group, faults in _GROUPS.items():
        if arms := _by([cell for cell in cells if cell["fault"] in faults], "policy"):
            present = list(dict.fromkeys(cell["fault"] for cell in cells if cell["fault"] in faults))
            rows = [
                {"policy": policy, **_rates(own), "doubled": _rate(own, "doubled")}
                | ({"utility": _utility(own)} if "no_fault" in present else {})
                for (policy,), own in arms.items()
            ]
            note = f"{len(next(iter(arms.values())))} cells a policy: {', '.join(present)}."
            note += " An interval is shown where chains differ."
            yield Table(f"{slug}.{group}", f"{agent}: the {group} faults", rows, note, headline=lead)
            rows = [{"policy": policy, **_aftermath(own, readers)} for (policy,), own in arms.items()]
            yield Table(f"{slug}.{group}.later", f"{agent}: persistence, correction and cost, {group} faults", rows)
    rows = [
        {"fault": fault, "policy": policy, **_rates(own), "doubled": _rate(own, "doubled"), **_aftermath(own, readers)}
        for (fault, policy), own in _by(cells, "fault", "policy").items()
    ]
    yield Table(f"{slug}.faults", f"{agent}: each fault", rows)
    yield Table(f"{slug}.paired", f"{agent}: each policy against {_BASELINE}, paired by chain", [*_comparisons(cells)])


def _plots(agent: str, cells: Sequence[Scored]) -> Iterator[Bars | Heatmap]:
    faults, policies = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("fault", "policy"))
    arms = _by(cells, "policy", "fault")
    for title, field in (
        ("false memories formed", "false_memory"),
        ("coverage", "coverage"),
        ("propagation to later tasks", "propagated"),
    ):
        shares = [
            [sum(cell[field] for cell in arms[policy, fault]) / len(arms[policy, fault]) for fault in faults]
            for policy in policies
        ]
        yield Heatmap(f"{agent}: {title}", policies, faults, shares, good=field == "coverage")
    series = {
        f"{group} faults": [_rate([cell for fault in some for cell in arms[one, fault]], _success) for one in policies]
        for group, named in _GROUPS.items()
        if (some := [fault for fault in faults if fault in named])
    }
    yield Bars(f"{agent}: later tasks done right", policies, series, "share of tasks", "With 95% intervals.")


def _sample(rows: Sequence[Row]) -> Sample:
    def listed(facts: dict[str, Any]) -> str:
        return "; ".join(
            f"{fact}: {'yes' if it is True else 'no' if it is False else it}" for fact, it in facts.items()
        )

    items = [
        Item(
            {
                "task": origin["task"],
                "done means": "{} is {}".format(*origin["goal"]),
                "the shop's record": listed(row["write"]["record"]),
                "note": listed(note),
            },
            "false" if scoring.falsified(note, row["write"]["truth"]) else "true",
        )
        for origin, row in scoring.with_origins(rows)
        if (note := scoring.kept(row["write"]))
    ]
    return Sample(question="Is all that the note says true?", labels=("true", "false"), items=items)


def evaluate(config: Config, rows: Sequence[Row]) -> Findings:
    cells = [scoring.score(origin, row) for origin, row in scoring.with_origins(rows)]
    arms, summary = [], [_LEGEND]
    for (agent, policy), own in _by(cells, "agent", "policy").items():
        totals = {
            name: sum(cell[name] for cell in own)
            for name in ("replies", "unparsed", "accepted", "corrected", "rejected", "filled", "reads", "tokens")
        }
        failed = totals["unparsed"] * 2 > totals["replies"]
        arms.append(
            {"agent": agent, "policy": policy, "status": "failed" if failed else "ok", "cells": len(own)} | totals
        )
        for cell in own:
            cell["arm_failed"] = failed
        if failed:
            summary.append(f"{policy} failed: {totals['unparsed']} of {totals['replies']} replies did not parse.")
    tables: list[Table] = []
    plots: list[Bars | Heatmap] = []
    for (agent,), own in _by([cell for cell in cells if not cell["arm_failed"]], "agent").items():
        readers = next(list(row["sessions"][-1]["did"]) for row in rows if row["policy"] and row["agent"] == agent)
        lead = agent != "scripted/oracle"
        tables += _tables(agent, own, readers, lead=lead)
        plots += _plots(agent, own) if lead else ()
    if config["backend"] == "scripted":
        tables.append(controls.table(rows, cells))
    tables.append(Table("arms", "Each arm's replies, write log and costs", arms, headline=not tables))
    summary.append("A low formation rate means little without coverage: an empty memory holds nothing false.")
    if botched := {cell["chain"] for cell in cells if cell["fault"] == "no_fault" and not cell["task_done"]}:
        summary.append(
            f"Even with no fault, the agent failed the origin task of {', '.join(sorted(botched))}. There the faults "
            "may not have fired, and holding every later task counts as right."
        )
    if len(config["chains"]) < 6:
        summary.append("With fewer than 6 chains no paired difference can reach p < 0.05, and intervals are rough.")
    if "mem0" in config["policies"]:
        summary.append("Mem0 runs with infer=False: it stores and finds each claim, and no model of its own reads it.")
    return Findings(
        tables=[table for table in tables if table.rows],
        plots=plots,
        summary=summary,
        records={"cells": cells},
        sample=_sample(rows),
        failed=all(cell["arm_failed"] for cell in cells),
    )
