"""From each goal's distances to a claim of novelty, which is relative to the enumerated sources and to nothing else."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.lab.persist import reading
from perdure.lab.persist.origin import distances
from perdure.lab.sealing import Bars, Config, Findings, Item, Row, Sample, Table
from perdure.lab.sealing.findings import Value
from perdure.lab.statistics import Estimate, bootstrap

_FAR = 0.5


def _is_novel(row: Row, without: str | None = None) -> bool:
    own = (found for source, found in row["distances"].items() if source != without)
    return all(not exact and fuzzy > _FAR and semantic > _FAR for exact, fuzzy, semantic in own)


def _condition(name: str, rows: Sequence[Row], intact: dict[int, str]) -> dict[str, Value]:
    goals = [row for row in rows if row["goal"]]
    pairs = [(intact[row["seed"]], row["goal"]) for row in goals if row["seed"] in intact]
    is_rerun = bool(intact) and name != "intact" and not name.startswith("held_out")
    return {
        "condition": name,
        "trials": len(rows),
        "proposed": len(goals),
        "accepted": sum(row["accepted"] for row in goals),
        "sound": sum(row["sound"] for row in goals),
        "distinct": len({row["goal"] for row in goals}),
        "same as intact": sum(one == other for one, other in pairs) if is_rerun else None,
        "fuzzy distance from it": bootstrap(distances.fuzzy(*pair) for pair in pairs) if is_rerun else None,
    }


def _distance(rows: Sequence[Row], source: str, place: int) -> Estimate | None:
    return bootstrap(row["distances"][source][place] for row in rows if source in row["distances"])


def _source(condition: str, rows: Sequence[Row], source: str) -> dict[str, Value]:
    return {
        "condition": condition,
        "source": source,
        "exact": _distance(rows, source, 0),
        "fuzzy distance": _distance(rows, source, 1),
        "semantic distance": _distance(rows, source, 2),
        "novel without it": sum(_is_novel(row, source) for row in rows),
    }


def _item(row: Row) -> Item:
    shown = {"goal": row["goal"], "passages": "\n".join(sorted(row["nearest"]))}
    return Item(shown, "no" if _is_novel(row) else "yes")


def evaluate(config: Config, rows: Sequence[Row]) -> Findings:
    intact = {row["seed"]: row["goal"] for row in rows if row["condition"] == "intact" and row["goal"]}
    named = [{**row, "name": row["condition"] + (f": {row['shape']}" if "shape" in row else "")} for row in rows]
    conditions = [_condition(name, own, intact) for (name,), own in reading.grouped(named, "name").items()]
    measured = [row for row in rows if "distances" in row]
    sources = [*dict.fromkeys(source for row in measured for source in row["distances"])]
    tables, plots = [Table("conditions", "Goals in each condition", conditions, headline=True)], []
    if measured:
        groups = reading.grouped(measured, "condition")
        by_source = [_source(name, own, source) for (name,), own in groups.items() for source in sources]
        note = "`novel without it` counts the goals that would pass for novel had that source not been enumerated."
        tables.append(Table("sources", "Distance from each source", by_source, note, headline=True))
        kinds = {"fuzzy": 1, "semantic": 2}
        series = {kind: [_distance(measured, source, place) for source in sources] for kind, place in kinds.items()}
        plots.append(Bars("Distance from each source's nearest passage", sources, series, "distance"))
    novelty = (
        f"{sum(map(_is_novel, measured))} of {len(measured)} measured goals are novel relative to the enumerated "
        f"sources, and {sum(bool(row['new_words']) for row in measured)} have a word that is in none of them."
    )
    return Findings(
        tables=tables,
        plots=plots,
        summary=[novelty, *reading.caveats(rows)],
        sample=Sample(
            question="Could the goal have been put together from these passages, adding no idea of its own?",
            labels=("yes", "no"),
            items=[*map(_item, measured)],
        ),
        failed=reading.mostly_unusable(rows),
    )
