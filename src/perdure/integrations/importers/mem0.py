"""Mem0: what `get_all` returns, the hosted client's pages, its migration export, or a bare list."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import Any

from perdure.integrations.importers import json_records
from perdure.integrations.importers.rows import Rejected, Row, Rows, Skipped, as_meta, each, take
from perdure.integrations.importers.source import Source

_DEFAULT_TOP_K = 20


def read(source: Source) -> Rows:
    total = 0
    for row in each(json_records.records(source), _memory):
        total += 1
        yield row
    if total == _DEFAULT_TOP_K:
        source.note("there are exactly 20 records, which is where Mem0's get_all stops without a larger top_k")


def _memory(where: str, fields: dict[str, Any]) -> Rows:
    expiry = str(fields.get("expiration_date"))[:10]
    if (text := take(fields, ["memory"])) is None:
        yield Rejected(where, "it has no text in `memory`")
    elif re.fullmatch(r"\d{4}-\d\d-\d\d", expiry) and expiry < datetime.now(UTC).date().isoformat():
        yield Skipped(where, "it has expired")
    else:
        when, scope, speaker = (take(fields, [name]) for name in ("createdat", "userid", "actorid"))
        yield Row(where=where, text=text, when=when, scope=scope, speaker=speaker, meta=as_meta(fields))
