"""What an import did with each row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class LeftOut:
    """A row that did not go in: its place in the input, and why. It may be the first of `count` with that reason."""

    where: str
    reason: str
    count: int = 1


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    """Each row is counted once: as added, present, withdrawn, skipped or rejected."""

    agent: str
    path: str
    format: str
    dry_run: bool
    added: int
    present: int  # already here, or repeated in the input
    withdrawn: int  # forgotten, retracted or replaced here, and not brought back
    unscoped: int  # of the added and the present, those in no scope
    scopes: Mapping[str, int]  # and those in each scope
    skipped: tuple[LeftOut, ...]  # no memories by their own format's rules
    rejected: tuple[LeftOut, ...]
    notes: tuple[str, ...]
    stated: int = 0  # of the added, the turns that the user typed
    goals: int = 0  # and the goals
