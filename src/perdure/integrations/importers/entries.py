"""What the built-in readers yield besides plain rows: turns, commands, issues, and counts of what is left out."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

from perdure.integrations.hosts.events import Ending
from perdure.integrations.importers.source import Rejected, Row, Skipped


@dataclass(kw_only=True, slots=True)
class Turn(Row):
    """A message of a thread. `is_typed` says that the format shows it to be the user's own words."""

    is_typed: bool = False
    may_be_copy: bool = False  # of an earlier turn in another thread, with a new time


@dataclass(kw_only=True, slots=True)
class Keyed(Row):
    """A memory that perdure itself wrote out. In any other file, a `key` is only metadata."""

    key: str | None = None
    value: Any = None


@dataclass(kw_only=True, slots=True)
class Ran:
    """A shell command in a transcript. Its record is counted apart, as a tool's."""

    where: str
    command: str
    cwd: str
    ending: Ending
    when: Any


@dataclass(kw_only=True, slots=True)
class Issue:
    where: str
    name: str
    text: str
    after: list[str] = field(default_factory=list)
    aside: str | None = None
    is_closed: bool = False


@dataclass(slots=True)
class Several(Skipped):
    """Records that are skipped for one reason. `where` is the first of them."""

    count: int = 1


Entry = Row | Rejected | Skipped | Ran | Issue
Entries = Generator[Entry, None, None]


def tallied(entries: Iterable[Entry]) -> Entries:
    """Most of a transcript is skipped, and a list of all that would grow with the input."""
    by_reason: dict[str, Several] = {}
    for entry in entries:
        if isinstance(entry, Skipped):
            by_reason.setdefault(entry.reason, Several(entry.where, entry.reason, 0)).count += 1
        else:
            yield entry
    yield from by_reason.values()


def table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def label(value: object) -> str:
    """A record's type or role, as it can be compared."""
    return value.strip().lower() if isinstance(value, str) else ""


def unknown(where: str, what: str, name: object) -> Skipped:
    """Not a fault of the file: hosts add types with most releases."""
    return Skipped(where, f"perdure does not know the {what} {name!r:.60}")
