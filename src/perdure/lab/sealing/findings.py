"""What an evaluator returns: tables, plots and files, all as data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from perdure.lab.sealing import spreadsheets
from perdure.lab.sealing.samples import Sample
from perdure.lab.statistics import Estimate

Value = str | int | float | bool | Estimate | None


@dataclass(frozen=True)
class Table:
    """Saved as `tables/NAME.csv`, where an Estimate takes three columns. A row's keys are the headings."""

    name: str
    title: str
    rows: Sequence[Mapping[str, Value]]
    note: str = ""
    headline: bool = False
    """Printed by the command and put first in the report. If no table is a headline, the first one is."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def records(self) -> list[dict[str, Any]]:
        """The rows as plain values, rounded so that the last bits of a sum never fail an audit."""
        estimated = {column for row in self.rows for column, value in row.items() if isinstance(value, Estimate)}
        records: list[dict[str, Any]] = [{} for _ in self.rows]
        for column in self.columns:
            for record, row in zip(records, self.rows, strict=True):
                value = row.get(column)
                parts = (value.value, value.low, value.high) if isinstance(value, Estimate) else (value, None, None)
                names = (column, f"{column} low", f"{column} high") if column in estimated else (column,)
                record.update(zip(names, map(_rounded, parts), strict=False))
        return records


@dataclass(frozen=True)
class Bars:
    """A group of bars for each category, with one bar from each series. An Estimate shows its interval."""

    title: str
    categories: Sequence[str]
    series: Mapping[str, Sequence[float | Estimate | None]]
    axis: str = ""
    note: str = ""


@dataclass(frozen=True)
class Heatmap:
    """Shares from 0 to 1, as `values[row][column]`; None is left blank. High is red, or blue where it is `good`."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float | None]]
    good: bool = False
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class Findings:
    tables: Sequence[Table]
    plots: Sequence[Bars | Heatmap] = ()
    summary: Sequence[str] = ()
    """Sentences that head the report and the command's output: the result, and what it cannot show."""
    records: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """Saved as `NAME.jsonl`, and audited like the tables."""
    sample: Sample | None = None
    """Saved as `sample.csv` for raters; `perdure lab agreement` reads it back."""
    failed: bool = False
    """The run is whole, but cannot be read as a result (the model's replies did not parse). The command exits 1."""

    @property
    def headlines(self) -> Sequence[Table]:
        return [table for table in self.tables if table.headline] or self.tables[:1]

    def files(self) -> dict[str, bytes]:
        """Every file that an audit regenerates."""
        files = {f"tables/{table.name}.csv": spreadsheets.write(table.records()) for table in self.tables}
        for name, records in self.records.items():
            files[f"{name}.jsonl"] = "".join(json.dumps(record) + "\n" for record in records).encode()
        return files


def _rounded(value: Any) -> Any:
    return float(f"{round(value, 12):.6g}") + 0.0 if isinstance(value, float) else value


def shown(value: Value) -> str:
    if isinstance(value, Estimate):
        return shown(value.value) + ("" if value.low == value.high else f" [{shown(value.low)}, {shown(value.high)}]")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        value = _rounded(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.2f}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else value
