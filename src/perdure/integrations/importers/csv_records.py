"""The records in a CSV file, whatever its separator and whatever stands above its header."""

from __future__ import annotations

import csv
import io
import json
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from perdure import BadInput
from perdure.integrations.importers.source import KNOWN, RECORD_CHARS, Record, Rejected, Source, plain_name, text_names

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50


def find_header(head: str, text_field: str | None) -> tuple[str, int, list[str]] | None:
    """The separator, and the line and cells of the row that is most like a header: a title can be `Notes` too."""
    wanted, best, found = set(text_names(text_field)), 0, None
    for separator in _SEPARATORS:
        widest = 1
        for line, cells in islice(_rows(io.StringIO(head), separator), _TITLE_ROWS):
            names = [] if isinstance(cells, str) else [name for cell in cells if (name := plain_name(cell))]
            known = len(set(names) & (KNOWN | wanted))
            # Under a row as wide as itself, one telling word is a value, as in a column of types that says `note`.
            is_data = known == 1 and widest > 1 and len(names) <= widest
            score, widest = known * 2 + (len(names) > 1), max(widest, len(names))
            if wanted.intersection(names) and score > best and not is_data:
                best, found = score, (separator, line, [cell.strip() for cell in cells])
    return found


def records(source: Source) -> Iterator[Record | Rejected]:
    if (found := find_header(head := source.head(), source.text_field)) is None:
        first, names = head.strip().partition("\n")[0], source.text_field or "text, memory, content or note"
        raise BadInput(
            f"{source.path} has no column named {names} (it starts {first!r:.80}); name one with --text-field"
        )
    separator, header_line, header = found
    columns = [
        f"{name or 'column'} {place}" if not name or name in header[: place - 1] else name
        for place, name in enumerate(header, 1)
    ]
    if above := sum(bool(line.strip(_SEPARATORS + ' "')) for line in head.split("\n")[: header_line - 1]):
        source.note(f"the header is on line {header_line}; lines above it that were left out: {above}")
    with source.open() as text:
        for line, cells in _rows(iter(lambda: text.readline(RECORD_CHARS), ""), separator, padded=len(header) > 1):
            if line <= header_line:
                continue
            if isinstance(cells, str):
                yield Rejected(f"line {line}", cells)
                continue
            if len(header) == 1:  # with nothing to separate, no program quotes a comma
                cells = [separator.join(cells)]
            cells = [cell.strip().strip("\ufeff\x1a") for cell in cells]
            if any(cells[len(header) :]):
                problem = f"it has {len(cells)} cells and the header has {len(header)}"
                yield Rejected(f"line {line}", f"{problem}; put text that holds {separator!r} in double quotes")
            elif any(cells) and cells != header and [*filter(None, cells)] != ["```"]:
                cells += [""] * (len(header) - len(cells))
                yield f"line {line}", {name: _cell(name, cell) for name, cell in zip(columns, cells, strict=False)}


def _cell(name: str, cell: str) -> Any:
    if plain_name(name) in ("meta", "metadata") and cell.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _rows(lines: Iterable[str], separator: str, *, padded: bool = True) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line, with its cells or its fault. An open quote costs one line, not all that follow it."""
    numbered = enumerate(lines, 1)
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(numbered, None):
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=padded, strict=True):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error as error:
            yield taken[0][0], f"its double quotes do not pair up, or a cell is too long ({error})"
            again.extendleft(reversed(taken[1:]))
            taken.clear()
