"""Mem0: what `get_all` returns, the hosted client's pages, its migration export, or a bare list."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import partial
from typing import Any

from perdure import BadInput
from perdure.integrations.importers import dates, json_records
from perdure.integrations.importers.rows import DATE, SCOPE, Rejected, Row, Rows, Skipped, as_meta, each, take
from perdure.integrations.importers.source import Source

_DEFAULT_TOP_K = 20


def read(source: Source) -> Rows:
    total = 0
    for row in each(json_records.records(source), partial(_memory, date_order=source.date_order)):
        total += 1
        yield row
    if total == _DEFAULT_TOP_K:
        source.note("there are exactly 20 records, which is where Mem0's get_all stops without a larger top_k")


def _memory(where: str, fields: dict[str, Any], date_order: str | None) -> Rows:
    try:
        expiry = dates.parse(fields.get("expiration_date"), date_order)
    except BadInput as error:
        yield Rejected(where, f"in `expiration_date`, {error}")
        return
    if (text := take(fields, ["memory"])) is None:
        yield Rejected(where, "it has no text in `memory`")
    elif expiry and expiry.date() < datetime.now(UTC).date():
        yield Skipped(where, "it has expired")
    else:
        when, scope, speaker = take(fields, DATE), take(fields, SCOPE), take(fields, ["actorid"])
        yield Row(where=where, text=text, when=when, scope=scope, speaker=speaker, meta=as_meta(fields))
