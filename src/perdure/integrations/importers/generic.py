"""JSON Lines and CSV from no product in particular."""

from __future__ import annotations

from collections.abc import Iterable

from perdure.integrations.importers import csv_records, json_records
from perdure.integrations.importers.rows import Record, Rejected, Row, Rows, Skipped, from_fields
from perdure.integrations.importers.source import Source

_TOTALS = ("total", "totals", "subtotal", "grand total", "sum")


def read_jsonl(source: Source) -> Rows:
    return _by_name(json_records.records(source), source)


def read_csv(source: Source) -> Rows:
    for row in _by_name(csv_records.records(source), source):
        is_total = isinstance(row, Row) and row.when is None and str(row.text).lower().rstrip(":") in _TOTALS
        yield Skipped(row.where, "it is a spreadsheet's row of totals") if is_total else row


def _by_name(records: Iterable[Record | Rejected], source: Source) -> Rows:
    return (one if isinstance(one, Rejected) else from_fields(*one, source.text_field) for one in records)
