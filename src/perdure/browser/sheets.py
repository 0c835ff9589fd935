"""A packet's rows, from a CSV file. A row that cannot be used is kept with its fault, so that the numbers stay."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from perdure.checks import formats
from perdure.checks.reading import Unreadable
from perdure.errors import BadInput, TooLarge
from perdure.system import limits, secrets
from perdure.system.text import NOT_TEXT, decode

_TOTAL = r"(?i)(grand |sub-?)?(totals?|sum):?"


@dataclass(frozen=True, kw_only=True)
class Row:
    """`number` counts from the first row under the header. One with a `fault` has no cells, and is never sent.

    In a packet, a sensitive cell is a mask, and `digest` is what the row is known by.
    """

    number: int
    cells: dict[str, str] = field(default_factory=dict)
    fault: str | None = None
    digest: str | None = None


def column_name(heading: str) -> str:
    return re.sub(r"[^\w.-]+", "_", heading).strip("_.-")[:64]


def read(data: bytes, name: str, sensitive: Collection[str] = ()) -> tuple[list[str], list[Row]]:
    """The columns, named as facts are, and the rows."""
    if (text := decode(data)) is None:
        raise BadInput(f"{name} holds {NOT_TEXT}")
    try:
        header, lines = formats.csv_cells(text)
    except (csv.Error, ValueError, Unreadable) as error:
        raise BadInput(f"{name} cannot be read as CSV: {error}") from None
    names = [*map(column_name, header)]
    columns = [*filter(None, names)]
    if len(columns) != len({*columns}):
        raise BadInput(f"two columns of {name} would both be named `{max(columns, key=columns.count)}`")
    if not {*sensitive} <= {*columns}:  # it is not named, since it may be a value whose NAME= was forgotten
        raise BadInput(
            f"{name} lacks a column that is marked as sensitive, now or in the packet (`--without rows` clears those). "
            f"Its columns are {', '.join(columns):.400}"
        )
    # The first may be a table's index, which many programs write with no name.
    if nameless := [
        at for at in range(1, len(names)) if not names[at] and any("".join(one[at : at + 1]).strip() for one in lines)
    ]:
        raise BadInput(f"column {nameless[0] + 1} of {name} has values and no name; the header must be one row")
    if len(lines) > limits.PACKET_ROWS:
        raise TooLarge(f"{name} has {len(lines):,} rows; the limit is {limits.PACKET_ROWS:,}")
    rows: list[Row] = []
    seen: dict[tuple[str, ...], int] = {}
    for number, line in enumerate(lines, 1):
        line = [cell.strip() for cell in line] + [""] * (len(names) - len(line))
        cells = {column: cell for column, cell in zip(names, line, strict=False) if column}
        first = seen.setdefault(tuple(cells.values()), number)
        fault = _fault(header, line, cells, sensitive) or (f"it repeats row {first}" if first != number else None)
        rows.append(Row(number=number, fault=fault) if fault else Row(number=number, cells=cells))
    if all(row.fault for row in rows):
        raise BadInput(f"{name} has no row that can be used" + (f"; in the first, {rows[0].fault}" if rows else ""))
    return columns, rows


def _fault(header: list[str], line: list[str], cells: dict[str, str], sensitive: Collection[str]) -> str | None:
    if any(line[len(header) :]):
        return f"it has {len(line)} cells, and the header has {len(header)}"
    if line[: len(header)] == header:
        return "it repeats the header"
    if not any(map(str.isalnum, "".join(cells.values()))):
        return "it has no letter or digit"
    if not all(cells.values()) and re.fullmatch(_TOTAL, next(filter(None, line))):
        return "it looks like the sum of the others"
    for column, cell in cells.items():
        if len(cell) > limits.FACT_CHARS:
            return f"its `{column}` is over {limits.FACT_CHARS:,} characters"
        if column not in sensitive and secrets.mask_value(cell, name=column) != cell:
            return f"its `{column}` looks like a credential, and the column is not marked as sensitive"
    return None
