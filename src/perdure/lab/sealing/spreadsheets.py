"""CSV that a spreadsheet opens as text, and CSV as a spreadsheet saves it."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perdure.errors import BadInput, TooLarge
from perdure.system import text

LARGEST = 16 * 1024 * 1024


def write(records: Sequence[Mapping[str, Any]]) -> bytes:
    out = io.StringIO()
    lines = [list(records[0]), *(record.values() for record in records)] if records else []
    csv.writer(out, lineterminator="\n").writerows([_inert(cell) for cell in line] for line in lines)
    return text.storable(out.getvalue()).encode()


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads."""
    if not isinstance(cell, str):
        return cell
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + text.unix_lines(cell)


def read(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """Those columns of each row below the heading that names them, whatever the encoding, separator and order."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST:
        raise TooLarge(f"{path} is larger than {LARGEST >> 20} MiB, the limit for a labelled sample")
    if (content := text.decode(data)) is None:
        raise BadInput(f"{path} is not text; save the spreadsheet as CSV")
    for separator in ",;\t|":
        try:
            lines = [[cell.strip() for cell in line] for line in csv.reader(io.StringIO(content), delimiter=separator)]
        except csv.Error:
            continue
        for number, line in enumerate(lines):
            names = [cell.lstrip("\ufeff").casefold() for cell in line]
            if set(columns) <= set(names):
                places = [names.index(column) for column in columns]
                return [[row[place] if place < len(row) else "" for place in places] for row in lines[number + 1 :]]
    raise BadInput(f"{path} has no heading with the columns {' and '.join(columns)}")
