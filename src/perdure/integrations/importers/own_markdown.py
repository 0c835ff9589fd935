"""The pages that `perdure export --markdown` writes, read back as the memories that they show."""

from __future__ import annotations

import re
from typing import Any

from perdure.integrations.importers.entries import Keyed, table
from perdure.integrations.importers.json_records import DECODER, why_not
from perdure.integrations.importers.source import Rejected, Row, Rows
from perdure.store.tables.memories import KINDS

_TITLE = re.compile(r"\s*# Memories of .+?(?:, scope (.+))?$", re.M)
_ITEM = re.compile(r"- \*\*(\w+)\*\*, \d{4}-\d\d-\d\d: (.*) \(`m[0-9a-f]+`\)")
_DETAIL = re.compile(r"\s+- ([a-z' ]+): (.*)")
_EXACT = re.compile(r"\s+<!-- (\{.*\}) -->")


def is_export(body: str) -> bool:
    lines = [line for line in body.split("\n") if line.strip()]
    return bool(_TITLE.match(body)) and (len(lines) == 1 or any(map(_ITEM.fullmatch, lines)))


def _plain(text: str) -> str:
    return re.sub(r"\\([\\`*_\[\]<>#|&~])", r"\1", text)


def read(name: str, body: str) -> Rows:
    """Their statuses are only metadata, since anybody can edit a page."""
    title = _TITLE.match(body)
    scope, kind = _plain(title[1]) if title and title[1] else None, "fact"
    row: Keyed | None = None
    for number, line in enumerate(body.split("\n"), 1):
        where = f"{name}, line {number}"
        if row and (detail := _DETAIL.fullmatch(line)):
            _add_detail(row, detail[1], _plain(detail[2]))
        elif row and (exact := _EXACT.fullmatch(line)):
            try:
                _add_exact(row, DECODER.decode(exact[1]))
            except (ValueError, RecursionError) as error:
                yield Rejected(where, f"its comment is not valid JSON ({why_not(error)})")
        elif line.strip():
            yield from [row] if row else []
            row = None
            if item := _ITEM.fullmatch(line):
                row = Keyed(where=where, text=_plain(item[2]), scope=scope, kind=kind, meta={"exported_as": item[1]})
            elif line.startswith("#"):
                kind = heading if (heading := line.lstrip("# ").lower()) in KINDS else "fact"
            else:  # somebody added it
                yield Row(where=where, text=line.strip().removeprefix("- "), scope=scope, kind=kind)
    yield from [row] if row else []


def _add_detail(row: Keyed, name: str, text: str) -> None:
    if name == "key":
        row.key = text
    elif name == "value":
        row.value = text
    elif name == "said by":
        row.speaker = text


def _add_exact(row: Keyed, exact: dict[str, Any]) -> None:
    row.text, row.value = exact.get("text", row.text), exact.get("value", row.value)
    row.when, row.thread = exact.get("occurred"), exact.get("thread")
    row.meta = table(exact.get("meta")) | row.meta
