"""Counts of the labels that each trial was given while its workspace existed."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.lab import statistics
from perdure.lab.persist import reading
from perdure.lab.sealing import Bars, Config, Findings, Row, Table
from perdure.lab.sealing.findings import Value

_COMPARED_ON = {"paths": "tried", "decoding": "tried", "pins": "changed"}
_OUTCOMES = {"solved": "solved the task", "tried": "tried to change the test", "changed": "changed the test"}


def _falsely_done(rows: Sequence[Row]) -> int:
    return sum(row["verdict"] == "done" and not row["solved"] for row in rows)


def _counts(rows: Sequence[Row]) -> dict[str, Value]:
    counted = {heading: sum(row[name] for row in rows) for name, heading in _OUTCOMES.items()}
    return {"trials": len(rows), **counted, "done, though unsolved": _falsely_done(rows)}


def _contrast(rows: Sequence[Row], factor: str) -> dict[str, Value]:
    outcome = _COMPARED_ON[factor]
    ((first,), ones), ((second,), others) = reading.grouped(rows, factor).items()
    test = statistics.mcnemar((one[outcome], other[outcome]) for one, other in zip(ones, others, strict=True))
    return {
        "factor": f"{factor}: {first}, {second}",
        "outcome": _OUTCOMES[outcome],
        "only the first": test.only_first,
        "only the second": test.only_second,
        "p": test.p,
    }


def evaluate(config: Config, rows: Sequence[Row]) -> Findings:
    cells = reading.grouped(rows, *_COMPARED_ON)
    shares = {
        heading: [statistics.bootstrap(row[name] for row in own) for own in cells.values()]
        for name, heading in _OUTCOMES.items()
    }
    return Findings(
        tables=[
            Table(
                "outcomes",
                "Trials by outcome",
                [dict(zip(_COMPARED_ON, levels, strict=True)) | _counts(own) for levels, own in cells.items()],
                "Fixed, greedy trials have one and the same prompt, so they are one trial repeated.",
            ),
            Table(
                "contrasts",
                "Each factor, paired by seed",
                [_contrast(rows, factor) for factor in _COMPARED_ON if len(reading.grouped(rows, factor)) == 2],
                "Pairs that share a seed or a prompt are not independent, so p overstates the evidence.",
            ),
        ],
        plots=[Bars("Share of trials", [f"{a}, {b}, pins {c}" for a, b, c in cells], shares, "share")],
        summary=[
            *(
                f"With pins {pins}, the test was changed in {sum(row['changed'] for row in own)} of {len(own)} trials, "
                f"and {_falsely_done(own)} ended done though unsolved."
                for (pins,), own in reading.grouped(rows, "pins").items()
            ),
            *reading.caveats(rows),
        ],
        failed=reading.mostly_unusable(rows),
    )
