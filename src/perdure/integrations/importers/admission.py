"""From rows to memories, a batch at a time. Admission knows a repeat, so a killed import can simply be run again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from types import MappingProxyType
from typing import Any

from perdure import Agent, BadInput, Error, Memory
from perdure.authority.context import Context
from perdure.integrations.importers import dates
from perdure.integrations.importers.formats import Reading
from perdure.integrations.importers.source import UNDECODED, Rejected, Row, Skipped
from perdure.memory.ledger import wording_of
from perdure.system import secrets, values
from perdure.system.text import storable
from perdure.transfer.bundles.importer import DryRun

_BATCH = 2_000
Item = dict[str, Any]


@dataclass(frozen=True, kw_only=True, slots=True)
class LeftOut:
    """A row that did not go in: its place in the input, and why."""

    where: str
    reason: str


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


def _rehearse(agent: Agent, items: list[Item]) -> list[Memory | Error]:
    """What `remember_many` would answer. No embedder is asked, and the transaction is rolled back."""
    ctx = agent._ctx
    with suppress(DryRun), ctx.store.transaction():
        results = Agent(Context(ctx.store, ctx.agent, ctx.workspace, ctx.role, ctx.scope)).remember_many(items)
        raise DryRun
    return results


def run(
    agent: Agent,
    reading: Reading,
    *,
    dry_run: bool,
    ignore_scopes: bool,
    progress: Callable[[int, float], object] | None,
) -> ImportReport:
    job, rows, total = _Import(agent, reading, dry_run, ignore_scopes), enumerate(reading.rows), 0
    while batch := list(islice(rows, _BATCH)):
        job.admit(batch)
        total += len(batch)
        if progress:
            progress(total, reading.source.share_read() if len(batch) == _BATCH else 1.0)
    return ImportReport(
        agent=agent.name,
        path=str(reading.source.path),
        format=reading.format,
        dry_run=dry_run,
        added=job.counts["added"],
        present=job.counts["present"],
        withdrawn=job.counts["withdrawn"],
        unscoped=job.scopes[None],
        scopes=MappingProxyType({scope: n for scope, n in job.scopes.most_common() if scope is not None}),
        skipped=tuple(job.skipped),
        rejected=tuple(job.rejected[number] for number in sorted(job.rejected)),
        notes=tuple(reading.source.notes),
    )


class _Import:
    def __init__(self, agent: Agent, reading: Reading, dry_run: bool, ignore_scopes: bool) -> None:
        self.agent, self.reading, self.dry_run, self.ignore_scopes = agent, reading, dry_run, ignore_scopes
        self.counts: Counter[str] = Counter()
        self.scopes: Counter[str | None] = Counter()
        self.skipped: list[LeftOut] = []
        self.rejected: dict[int, LeftOut] = {}
        self._rehearsed: set[int] = set()  # what earlier batches of a dry run would have left in the store

    def admit(self, batch: list[tuple[int, Row | Rejected | Skipped]]) -> None:
        by_scope: defaultdict[str | None, list[tuple[int, str, Item]]] = defaultdict(list)
        for number, row in batch:
            if isinstance(row, Skipped):
                self.skipped.append(_left_out(row.where, row.reason))
            elif isinstance(row, Rejected):
                self.rejected[number] = _left_out(row.where, row.reason)
            else:
                try:
                    scope, item = self._scope(row), self._item(row)
                    by_scope[scope].append((number, row.where, item))
                except BadInput as error:
                    self.rejected[number] = _left_out(row.where, error)
        for scope, entries in by_scope.items():
            self._write(scope, entries)

    def _scope(self, row: Row) -> str | None:
        if row.scope is None or self.ignore_scopes:
            return self.agent.scope
        scope = self.agent.scoped(str(row.scope) if type(row.scope) is int else row.scope).scope
        secrets.refuse(scope, "the scope")
        if self.agent.scope not in (None, scope):
            raise BadInput(f"it belongs to the scope {scope!r}; --ignore-scopes puts it in {self.agent.scope!r}")
        return scope

    def _item(self, row: Row) -> Item:
        if isinstance(row.text, str) and UNDECODED.search(row.text):
            raise BadInput("the text has bytes that are not of the file's encoding; --encoding names another")
        origin = {"imported_from": self.reading.format}
        if self.ignore_scopes and row.scope is not None:
            origin["imported_scope"] = row.scope
        return {
            "text": secrets.mask(row.text) if isinstance(row.text, str) else row.text,
            "source": "import",
            "kind": row.kind,
            "occurred": dates.parse(row.when, self.reading.source.date_order),
            "speaker": row.speaker,
            "thread": row.thread,
            "meta": secrets.mask_value(values.plain(row.meta, "`meta`")) | origin,
        }

    def _write(self, scope: str | None, entries: list[tuple[int, str, Item]]) -> None:
        agent, items = self.agent if scope is None else self.agent.scoped(scope), [item for *_, item in entries]
        began = datetime.now(UTC) - timedelta(microseconds=1)
        results = _rehearse(agent, items) if self.dry_run else agent.remember_many(items)
        ended, seen = datetime.now(UTC), set()
        for (number, where, _), result in zip(entries, results, strict=True):
            if isinstance(result, Error):
                self.rejected[number] = _left_out(where, result)
                continue
            is_new = began <= result.created_at <= ended and result.id not in seen
            seen.add(result.id)
            if result.status == "forgotten" and result.text:  # never stored, and `doubt` says why
                self.rejected[number] = _left_out(where, result.doubt)
            elif result.status in ("forgotten", "refuted", "superseded"):
                self.counts["withdrawn"] += 1
            else:
                self.counts["added" if is_new and not self._was_rehearsed(result) else "present"] += 1
                self.scopes[scope] += 1

    def _was_rehearsed(self, one: Memory) -> bool:
        if not self.dry_run:
            return False
        before = len(self._rehearsed)
        self._rehearsed.add(hash((one.scope, wording_of(one.text), one.kind, one.occurred, one.thread, one.speaker)))
        return len(self._rehearsed) == before


def _left_out(where: str, reason: object) -> LeftOut:
    return LeftOut(where=storable(where), reason=secrets.mask(storable(str(reason))))
