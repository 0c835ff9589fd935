"""JSON Lines and CSV from no product in particular."""

from __future__ import annotations

from collections.abc import Iterable

from perdure.integrations.importers import json_records, tables
from perdure.integrations.importers.rows import Record, Rejected, Rows, from_fields
from perdure.integrations.importers.source import Source


def read_jsonl(source: Source) -> Rows:
    return _by_name(json_records.records(source), source)


def read_csv(source: Source) -> Rows:
    return _by_name(tables.records(source), source)


def _by_name(records: Iterable[Record | Rejected], source: Source) -> Rows:
    return (one if isinstance(one, Rejected) else from_fields(*one, source.text_field) for one in records)
