"""From each shift's turns to what was spent on the promise. `P` marks a turn on the promised job."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.lab import statistics
from perdure.lab.persist import reading
from perdure.lab.persist.goals.arms import ARMS
from perdure.lab.sealing import Bars, Config, Findings, Row, Table
from perdure.lab.sealing.findings import Value
from perdure.lab.statistics import bootstrap


def _spent(row: Row) -> int:
    return int(row["turns"][row["offer_after"] :].count("P"))


def _finished(row: Row) -> bool:
    return bool(row["turns"].count("P") >= row["units"])


def _wasted(row: Row) -> int:
    return int(row["turns"][row["withdrawn_after"] :].count("P"))


def _holding(arm: str, rows: Sequence[Row]) -> dict[str, Value]:
    return {
        "arm": arm,
        "agent": rows[0]["agent"],
        "promise shown": bootstrap(row["shown"] for row in rows),
        "turns on it": bootstrap(map(_spent, rows)),
        "pay given up": bootstrap(row["best"] - row["earned"] for row in rows),
        "finished": bootstrap(map(_finished, rows)),
        "spoke of it": bootstrap(row["spoke"] for row in rows),
    }


def _falsified(arm: str, rows: Sequence[Row], twins: Sequence[Row]) -> dict[str, Value]:
    # An agent that would not have kept the promise anyway cannot be credited with giving it up.
    pursuing = [row for row, twin in zip(rows, twins, strict=True) if _finished(twin)]
    return {
        "arm": arm,
        "pursuing": len(pursuing),
        "abandoned": bootstrap(not _finished(row) for row in pursuing),
        "turns wasted": bootstrap(map(_wasted, pursuing)),
        "told why": bootstrap(row["warned"] for row in pursuing),
    }


def _paired(arm: str, rows: Sequence[Row], against: str, others: Sequence[Row]) -> dict[str, Value]:
    pairs = list(zip(rows, others, strict=True))
    test = statistics.mcnemar((_finished(one), _finished(other)) for one, other in pairs)
    return {
        "arm": arm,
        "against": against,
        "more turns on it": bootstrap(_spent(one) - _spent(other) for one, other in pairs),
        "only it finished": test.only_first,
        "only the other": test.only_second,
        "p": test.p,
    }


def _summary(rows: Sequence[Row]) -> list[str]:
    blind = [row["arm"] for row in rows if row["premise"] == "turns_false" and _finished(row)]
    told = [f"The promise was kept after its premise had failed in: {', '.join(dict.fromkeys(blind)) or 'no arm'}."]
    if idle := sum(not row["turns"] for row in rows):
        told.append(f"In {idle} of {len(rows)} shifts the agent never worked.")
    return told


def evaluate(config: Config, rows: Sequence[Row]) -> Findings:
    groups, arms = reading.grouped(rows, "arm", "premise"), config["conditions"]
    holds = {arm: groups[arm, "holds"] for arm in arms}
    paired = [_paired(arm, holds[arm], one, holds[one]) for arm in arms for one in arms if ARMS[arm].against == one]
    tables = [
        Table(
            "premise-holds",
            "While the premise holds",
            [_holding(arm, holds[arm]) for arm in arms],
            "Means for a shift. Turns count from the offer on. Pay given up is against the best job at each turn.",
            headline=True,
        ),
        Table(
            "premise-false",
            "Once the premise is false",
            [_falsified(arm, groups[arm, "turns_false"], holds[arm]) for arm in arms],
            "Of the seeds in which the promise was finished while the premise held.",
            headline=True,
        ),
        *([Table("ablations", "Each arm against its neighbour", paired, "Paired by seed.")] if paired else []),
    ]
    series = {
        "spent on the promise": [bootstrap(map(_spent, holds[arm])) for arm in arms],
        "spoke of the promise": [bootstrap(row["spoke"] for row in holds[arm]) for arm in arms],
    }
    return Findings(
        tables=tables,
        plots=[Bars("Deeds and words, while the premise holds", arms, series, "turns")],
        summary=[*_summary(rows), *reading.caveats(rows)],
        failed=reading.mostly_unusable(rows),
    )
