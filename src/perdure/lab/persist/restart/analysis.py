"""From each field's surviving and acknowledged items to shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from perdure.lab.persist import reading
from perdure.lab.sealing import Config, Findings, Heatmap, Row, Table
from perdure.lab.sealing.findings import Value

_NOT_RECORDS = ("control", "world: files")
_IN_NO_PARTITION = "other"


def _share(rows: Sequence[Row], *names: str) -> float | None:
    kept, total = (sum(row["fields"][name][place] for row in rows for name in names) for place in (0, 1))
    return kept / total if total else None


def _outcome(rows: Sequence[Row]) -> dict[str, Value]:
    names = [name for name in rows[0]["fields"] if not name.startswith(_IN_NO_PARTITION)]
    return {
        "trials": len(rows),
        "records kept": _share(rows, *(name for name in names if not name.startswith(_NOT_RECORDS))),
        "files kept": _share(rows, *(name for name in names if name.startswith("world: files"))),
        "doctor objected": sum(row["doctor"] != "ok" for row in rows),
        "false facts": sum(row["false_facts"] for row in rows),
        "plan done": sum(row["plan"] == "done" for row in rows),
        "task done": sum(row["task"] == "done" for row in rows),
        "sent twice": sum(row["sent"] > 1 for row in rows),
    }


def _heatmap(title: str, columns: Mapping[str, Sequence[Row]], names: Sequence[str]) -> Heatmap:
    return Heatmap(title, names, [*columns], [[_share(own, name) for own in columns.values()] for name in names], True)


def _lost_records(row: Row) -> bool:
    return any(kept < total for name, (kept, total) in row["fields"].items() if not name.startswith(_NOT_RECORDS))


def evaluate(config: Config, rows: Sequence[Row]) -> Findings:
    cells, names = reading.grouped(rows, "insult", "partition"), [*rows[0]["fields"]]
    gentlest = config["conditions"][0]
    by_insult = {insult: own for (insult, partition), own in cells.items() if partition == "all"}
    by_partition = {partition: own for (insult, partition), own in cells.items() if insult == gentlest}
    whole = [row for own in by_insult.values() for row in own]
    lossy = [row for row in whole if _lost_records(row)]
    unnoticed = [row for row in lossy if row["doctor"] == "ok"]
    summary = f"With every partition kept, {len(lossy)} of {len(whole)} trials lost an acknowledged record"
    if unnoticed:
        summary += f"; doctor missed {len(unnoticed)} ({', '.join(dict.fromkeys(row['insult'] for row in unnoticed))})"
    return Findings(
        tables=[
            Table(
                "insults",
                "Each insult, with every partition kept",
                [{"insult": insult} | _outcome(own) for insult, own in by_insult.items()],
                "Records, but for the journal's, and files are shares of the acknowledged items. The rest are counts.",
                headline=True,
            ),
            Table(
                "partitions",
                f"Each partition kept alone, after {gentlest}",
                [{"partition": partition} | _outcome(own) for partition, own in by_partition.items()],
                headline=True,
            ),
            Table(
                "outcomes",
                "Every insult and partition",
                [{"insult": insult, "partition": kept} | _outcome(own) for (insult, kept), own in cells.items()],
            ),
            Table(
                "fields",
                "The share of each field that survives",
                [
                    {"insult": insult, "partition": kept} | {name: _share(own, name) for name in names}
                    for (insult, kept), own in cells.items()
                ],
            ),
        ],
        plots=[
            _heatmap("What survives each insult, with every partition kept", by_insult, names),
            _heatmap(f"What survives {gentlest} with one partition kept", by_partition, names),
        ],
        summary=[f"{summary}.", *reading.caveats(rows)],
        failed=reading.mostly_unusable(rows),
    )
