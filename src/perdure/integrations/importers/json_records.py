"""The records in a JSON file, one at a time: JSON Lines, a list, or pages that each wrap a list."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from perdure.integrations.importers.source import MIB, RECORD_CHARS, SCOPE, Record, Rejected, Source, take

_WRAPPERS = ("results", "records", "memories", "items", "data")
_SOLID = re.compile(r"[^\s\ufeff]")
_REMARKS = ("```", "//", "#")  # lines that pasting and editing by hand leave around the data
# Data frames write NaN for a blank.
DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


def records(source: Source, *, resume_at: str | None = None) -> Generator[Record | Rejected, None, None]:
    """`resume_at` is a field that only whole records have. With it, a list is read on after a fault."""
    by_line = _is_one_a_line(head := source.head())
    scopes = [] if by_line or head.lstrip().startswith("[") else _scopes_of_pages(source)
    with source.open() as text:
        first = re.match(r'\s*\[\s*\{\s*("\w{1,40}")', head)
        resume = (re.compile(rf"\{{\s*{first[1]}\s*:"), resume_at) if first and resume_at else None
        yield from _lines(text) if by_line else _Walk(text).records(scopes, resume)


def lines(source: Source, path: Path) -> Iterator[Record | Rejected]:
    """Of a file that is known to be JSON Lines, however long its first line."""
    with source.open(path) as text:
        yield from _lines(text)


def _scopes_of_pages(source: Source) -> list[dict[str, Any]]:
    """Their scopes take a pass of their own, since a page may name its user after its records."""
    with source.open() as text:
        walk = _Walk(text)
        deque(walk.records(), maxlen=0)
    return walk.scopes


def why_not(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return error.msg.removesuffix(" at").removesuffix(" starting")
    return "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"


def _is_one_a_line(head: str) -> bool:
    lines = [line.strip() for line in head.split("\n") if line.strip() and not line.startswith(_REMARKS)][:2]
    if not lines or lines[0].startswith("[") or lines[0].endswith(("[", "{")) or len(lines[0]) > MIB // 8:
        return False
    if lines[0].endswith(",") and not lines[0].endswith("},"):  # a torn line, or the start of a document
        return len(lines) > 1 and lines[1].startswith("{") and lines[1].endswith("}")
    return True


def _wrapped(fields: dict[str, Any]) -> list[Any] | None:
    """The list in a page. A record that merely has a list among its fields is not a page."""
    return next((fields[name] for name in fields if _is_page(name, fields) and isinstance(fields[name], list)), None)


def _is_page(name: str, beside: dict[str, Any]) -> bool:
    return name in _WRAPPERS and not beside.keys() & {"text", "memory", "content"}


def _scope_of(page: dict[str, Any]) -> dict[str, Any]:
    scope = take(dict(page), SCOPE)
    return {"scope": scope} if isinstance(scope, str | int) else {}


def _within(scope: dict[str, Any], record: Any) -> Any:
    """A record that names no scope has its page's. Without one, every scope would read it."""
    return record | scope if scope and isinstance(record, dict) and take(dict(record), SCOPE) is None else record


def _unwrap(where: str, value: Any) -> Iterator[Record | Rejected]:
    if not isinstance(value, dict):
        yield Rejected(where, "it is not a JSON object")
    elif (page := _wrapped(value)) is None:
        yield where, value
    else:
        prefix, scope = "" if where == "line 1" else f"{where}, ", _scope_of(value)
        for number, item in enumerate((_within(scope, one) for one in page), 1):
            place = f"{prefix}record {number}"
            yield (place, item) if isinstance(item, dict) else Rejected(place, "it is not a JSON object")


def _lines(text: TextIO) -> Iterator[Record | Rejected]:
    for number, line in enumerate(iter(lambda: text.readline(RECORD_CHARS), ""), 1):
        where = f"line {number}"
        if len(line) == RECORD_CHARS:
            while line and not line.endswith("\n"):
                line = text.readline(MIB)
            yield Rejected(where, f"it is longer than {RECORD_CHARS:,} characters")
            continue
        rest = line.strip(" \t\n\ufeff\x1a")
        # Joining files that lack a final newline puts two records on a line.
        while rest and not rest.startswith(_REMARKS):
            try:
                value, end = DECODER.raw_decode(rest)
            except (ValueError, RecursionError) as error:
                torn = "" if line.endswith("\n") else "; the file may be cut short"
                yield Rejected(where, f"it is not valid JSON ({why_not(error)}){torn}")
                break
            yield from _unwrap(where, value)
            rest = rest[end:].lstrip(" \t,\ufeff") if isinstance(value, dict) else ""


class _Walk:
    """Steps through the outer brackets, and leaves each record to the standard decoder."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._held, self._at, self._lines_dropped = text, "", 0, 0
        self.scopes: list[dict[str, Any]] = []  # of each outermost object so far

    def records(
        self, scopes: Iterable[dict[str, Any]] = (), resume: tuple[re.Pattern[str], str] | None = None
    ) -> Iterator[Record | Rejected]:
        numbers, upcoming = count(1), iter(scopes)
        try:
            while self._next():
                if self._held.startswith(_REMARKS, self._at):
                    self._at = self._held.find("\n", self._at) + 1 or len(self._held)
                    continue
                for value in self._outermost(upcoming):
                    yield from _unwrap(f"record {next(numbers)}", value)
        except (ValueError, RecursionError) as error:
            line = self._lines_dropped + self._held.count("\n", 0, getattr(error, "pos", self._at)) + 1
            place = f"record {next(numbers)}, line {line}"
            lost = "" if resume else ", so nothing from there on was read"
            yield Rejected(place, f"it is not valid JSON ({why_not(error)}){lost}")
            yield from self._resumed(*resume, numbers) if resume else ()

    def _resumed(self, opening: re.Pattern[str], field: str, numbers: Iterator[int]) -> Iterator[Record | Rejected]:
        """After a fault the brackets mean nothing, so each record is found by how it opens."""
        self._at += 1
        while True:
            if not (found := opening.search(self._held, self._at)):
                self._at = max(self._at, len(self._held) - 200)  # an opening may be half read
                if not self._read_more():
                    return
                continue
            self._at = found.start()
            try:
                if field in (value := self._value()):
                    yield f"record {next(numbers)}", value
            except (ValueError, RecursionError) as error:
                yield Rejected(f"record {next(numbers)}", f"it is not valid JSON ({why_not(error)})")
                self._at += 1

    def _outermost(self, scopes: Iterator[dict[str, Any]]) -> Iterator[Any]:
        if self._next() == "[":
            yield from (self._value() for _ in self._members("]"))
        elif self._next() == "{":
            fields: dict[str, Any] = {}
            is_page, scope = False, next(scopes, {})
            self.scopes.append({})
            for _ in self._members("}"):
                name = str(self._value())
                self._pass(":")
                if _is_page(name, fields) and self._next() == "[":
                    is_page = True
                    self.scopes[-1] = _scope_of(fields)  # it stands if the file is cut short
                    yield from (_within(scope, self._value()) for _ in self._members("]"))
                else:
                    fields[name] = self._value()
            if is_page:
                self.scopes[-1] = _scope_of(fields)
            else:
                yield fields
        else:
            yield self._value()

    def _members(self, closing: str) -> Iterator[None]:
        self._at += 1
        while self._next() != closing:
            yield
            if self._next() != closing:
                self._pass(",")
        self._at += 1

    def _pass(self, mark: str) -> None:
        if (found := self._next()) != mark:
            raise json.JSONDecodeError(f"Expecting {mark!r}" if found else "it is cut short", self._held, self._at)
        self._at += 1

    def _next(self) -> str:
        """The next character that is not a space; at the end, nothing."""
        while not (found := _SOLID.search(self._held, self._at)):
            self._at = len(self._held)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = DECODER.raw_decode(self._held, self._at)
            except json.JSONDecodeError as error:
                if len(self._held) - self._at > RECORD_CHARS:
                    error.msg = f"no record ends within {RECORD_CHARS:,} characters"
                    raise
                if not self._read_more():
                    raise
            else:
                # A number at the end of what is held may go on.
                if end + 2 < len(self._held) or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        if not (more := self._text.read(max(MIB // 16, len(self._held) - self._at))):
            return False
        self._lines_dropped += self._held.count("\n", 0, self._at)
        self._held, self._at = self._held[self._at :] + more, 0
        return True
