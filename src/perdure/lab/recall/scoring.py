"""From the turns that each question brought back to recall, overall and by category."""

from collections.abc import Iterable, Sequence
from typing import Any

from perdure.lab import statistics
from perdure.lab.sealing import Bars, Config, Findings, Row, Table
from perdure.system.text import count

PLAN = """
    Each conversation or history gets a new store, with one memory for each turn, which carries its session, speaker
    and date. Each question is put to recall once, as it is written. Recall is the mean share of a question's evidence
    turns among those returned, and complete is the share of questions with all of theirs. Session recall, for
    LongMemEval, is the mean share of the evidence sessions that any returned turn belongs to. Questions that have no
    evidence to find are left out. Intervals are 95% percentile intervals from 2,000 resamples of whole stores.
"""


def share(wanted: Sequence[str], found: Iterable[str]) -> float:
    return len(set(wanted) & set(found)) / len(set(wanted))


def _scores(rows: Sequence[Row], limit: int) -> dict[str, Any]:
    def mean(level: str, *, complete: bool = False) -> statistics.Estimate | None:
        asked = [row for row in rows if row[level]]
        shares = [share(row[level], row[f"found_{level}"]) for row in asked]
        return statistics.bootstrap([one == 1 if complete else one for one in shares], [one["store"] for one in asked])

    scores = {"questions": len(rows), f"recall@{limit}": mean("turns"), "complete": mean("turns", complete=True)}
    return scores | ({"session recall": mean("sessions")} if any(row["sessions"] for row in rows) else {})


def evaluate(config: Config, rows: Sequence[Row]) -> Findings:
    questions, limit = [row for row in rows if "category" in row], config["limit"]
    groups = {
        category: [row for row in questions if row["category"] == category]
        for category in sorted({row["category"] for row in questions})
    }
    scores = [{"kind": name, **_scores(own, limit)} for name, own in {"all": questions, **groups}.items()]
    summary = ["This scores which turns come back, not the answers that a model would give from them."]
    if skipped := sum(row.get("skipped", 0) for row in rows):
        summary.append(f"Left out: {count(skipped, 'question')} with no evidence to find.")
    if refused := sum(row.get("refused", 0) for row in rows):
        summary.append(f"Refused as too long or like a credential, and so never found: {count(refused, 'turn')}.")
    series = {"recall": [one[f"recall@{limit}"] for one in scores]}
    return Findings(
        tables=[Table("recall", f"{config['dataset']}, {count(config['stores'], 'store')}", scores)],
        plots=[Bars(f"Recall@{limit}", [one["kind"] for one in scores], series, "share of evidence turns")],
        summary=summary,
    )
