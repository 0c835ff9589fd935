"""From rows to memories, a batch at a time. Admission knows a repeat, so a killed import can simply be run again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from types import MappingProxyType
from typing import Any

from perdure import Agent, BadInput, Error, Memory
from perdure.authority.context import Context
from perdure.integrations.importers import backlog, commands, dates
from perdure.integrations.importers.entries import Entry, Issue, Keyed, Ran, Several, Turn
from perdure.integrations.importers.formats import Reading
from perdure.integrations.importers.report import ImportReport, LeftOut
from perdure.integrations.importers.source import UNDECODED, Rejected, Row, Skipped
from perdure.memory import chat, claims
from perdure.memory.ledger import wording_of
from perdure.store.tables import memories
from perdure.store.tables.memories import MemoryRow
from perdure.system import limits, secrets, values
from perdure.system.text import count, one_line, storable
from perdure.transfer.bundles.importer import DryRun

_BATCH = 2_000
_BATCH_CHARS = 2 * limits.MIB
Item = dict[str, Any]


@contextmanager
def _writing(ctx: Context, dry_run: bool) -> Iterator[Context]:
    """In a dry run no embedder is asked, and the transaction is rolled back."""
    if not dry_run:
        yield ctx
        return
    with suppress(DryRun), ctx.store.transaction():
        yield Context(ctx.store, ctx.agent, ctx.workspace, ctx.role, ctx.scope)
        raise DryRun


def _size(entry: Entry) -> int:
    if isinstance(entry, Ran):
        return len(entry.command) + len(entry.ending.output)
    return len(str(getattr(entry, "text", ""))) + len(str(getattr(entry, "meta", "")))


def _batches(entries: Iterable[Entry]) -> Iterator[tuple[list[tuple[int, Entry]], bool]]:
    """Each, and whether it is the last."""
    batch, chars = [], 0
    for number, entry in enumerate(entries):
        batch.append((number, entry))
        chars += _size(entry)
        if len(batch) == _BATCH or chars > _BATCH_CHARS:
            yield batch, False
            batch, chars = [], 0
    yield batch, True


def _pieces(text: str) -> Iterator[str]:
    """A turn that is too long for one memory is several, broken between lines or words where it has any."""
    at, most = 0, limits.TEXT_CHARS
    while len(text) - at > most:
        breaks = (text.rfind(mark, at + most // 2, at + most) + 1 for mark in "\n ")
        end = next(filter(None, breaks), at + most)
        yield text[at:end]
        at = end
    yield text[at:]


def run(
    agent: Agent,
    reading: Reading,
    *,
    dry_run: bool,
    ignore_scopes: bool,
    progress: Callable[[int, float], object] | None,
) -> ImportReport:
    job, total = _Import(agent, reading, dry_run, ignore_scopes), 0
    for batch, is_last in _batches(reading.rows):
        job.admit(batch)
        total += len(batch)
        if progress and batch:
            progress(total, 1.0 if is_last else reading.source.share_read())
    job.finish()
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
        stated=job.counts["stated"],
        goals=job.counts["goals"],
    )


class _Import:
    def __init__(self, agent: Agent, reading: Reading, dry_run: bool, ignore_scopes: bool) -> None:
        self.agent, self.reading, self.dry_run, self.ignore_scopes = agent, reading, dry_run, ignore_scopes
        self.counts: Counter[str] = Counter()
        self.scopes: Counter[str | None] = Counter()
        self.skipped: list[LeftOut] = []
        self.rejected: dict[int, LeftOut] = {}
        self._rehearsed: set[int] = set()  # what earlier batches of a dry run would have left in the store
        self._issues: list[tuple[int, Issue]] = []
        self._commands = commands.Latest(agent._ctx, reading.source)

    def admit(self, batch: list[tuple[int, Entry]]) -> None:
        turns: list[tuple[Turn, MemoryRow]] = []
        by_scope: defaultdict[str | None, list[tuple[int, str, Item]]] = defaultdict(list)
        for number, row in batch:
            if isinstance(row, Skipped):
                self.skipped.append(_left_out(row.where, row.reason, row.count if isinstance(row, Several) else 1))
            elif isinstance(row, Issue):
                self._issues.append((number, row))
            elif isinstance(row, Ran):
                self._commands.note(number, row)
            elif isinstance(row, Rejected):
                self.rejected[number] = _left_out(row.where, row.reason)
            else:
                try:
                    scope, item = self._scope(row), self._item(row)
                    if isinstance(row, Turn):
                        turns += self._drafts(row, item)
                    else:
                        by_scope[scope].append((number, row.where, item | self._keyed(row, scope)))
                except BadInput as error:
                    self.rejected[number] = _left_out(row.where, error)
        for scope, entries in by_scope.items():
            self._write(scope, entries)
        if turns:
            self._write_turns(turns)

    def finish(self) -> None:
        """What takes the whole input to decide."""
        self._write_commands()
        if self._issues:
            self._write_goals()
        if masked := self.counts["masked"]:
            self.reading.source.note(f"what looks like a credential was masked in {count(masked, 'record')}")

    def _scope(self, row: Row) -> str | None:
        if row.scope is None or self.ignore_scopes:
            return self.agent.scope
        scope = self.agent.scoped(str(row.scope).strip() if type(row.scope) in (int, str) else row.scope).scope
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
        text = secrets.mask(row.text) if isinstance(row.text, str) else row.text
        if text != row.text and text.strip() == secrets.MASK:
            raise BadInput("the text is only what looks like a credential, and perdure stores none")
        given = values.bounded(row.meta | origin, "`meta`")
        meta = secrets.mask_value(given)
        self.counts["masked"] += (text, meta) != (row.text, given)
        return {
            "text": text,
            "source": "import",
            "kind": row.kind,
            "occurred": dates.parse(row.when, self.reading.source.date_order),
            "speaker": row.speaker,
            "thread": row.thread,
            "meta": meta,
        }

    def _keyed(self, row: Row, scope: str | None) -> Item:
        if not isinstance(row, Keyed):
            return {}
        ctx = self.agent._ctx.scoped(scope)
        held = memories.live_for_key(ctx.store, ctx.space, row.key) if row.key else None
        # An old page must not dispute what its key has come to hold.
        is_free = held is None or wording_of(held.text) == wording_of(str(row.text))
        return {"key": row.key if is_free else None, "value": row.value}

    def _drafts(self, turn: Turn, item: Item) -> list[tuple[Turn, MemoryRow]]:
        source = "user" if turn.is_typed else "import"
        options = {name: value for name, value in item.items() if name != "text"} | {"source": source}
        pieces = filter(str.strip, _pieces(storable(item["text"]).replace("\0", " ")))
        drafts = [claims.build(self.agent._ctx, source, piece, options) for piece in pieces]
        if not (own := [(turn, claim.row) for claim in drafts if not claim.settled]):
            self.skipped.append(_left_out(turn.where, "it only repeats a briefing"))
        return own

    def _write_turns(self, turns: list[tuple[Turn, MemoryRow]]) -> None:
        with _writing(self.agent._ctx, self.dry_run) as ctx:
            copies = {draft.id for turn, draft in turns if turn.may_be_copy}
            rows = chat.add_past(ctx, [draft for _, draft in turns], copies)
        for (turn, draft), row in zip(turns, rows, strict=True):
            is_new = row is draft and not self._was_rehearsed(row.content, row.occurred or row.thread, row.speaker)
            self._count(row.status, ctx.scope, is_new)
            self.counts["stated"] += is_new and turn.is_typed

    def _write_commands(self) -> None:
        """Unverified, since nothing was run."""
        ctx = self.agent._ctx
        for _, number, where, way in self._commands:
            if commands.has_room(ctx, way):
                item = self._item(Row(where=where, text=way.text)) | {"key": way.key, "value": way.command}
                self._write(ctx.scope, [(number, where, item)])
            else:
                self.skipped.append(_left_out(where, "another command is known for the same purpose"))

    def _write_goals(self) -> None:
        with _writing(self.agent._ctx, self.dry_run) as ctx, ctx.store.transaction():
            results = backlog.add(ctx, [issue for _, issue in self._issues], self.reading.format)
        finished = []
        for (number, issue), result in zip(self._issues, results, strict=True):
            if isinstance(result, BadInput):
                self.rejected[number] = _left_out(issue.where, result)
            elif issue.is_closed:
                self.skipped.append(_left_out(issue.where, "it is closed"))
                finished += [issue.name] * (result == "open here")
            else:
                self.counts.update([result, *["goals"] * (result == "added")])
                self.scopes[ctx.scope] += result != "withdrawn"
                self.counts["masked"] += result == "added" and secrets.mask(issue.text) != issue.text
        if finished:
            names = one_line(", ".join(finished), 300)
            self.reading.source.note(f"closed there and open here, until `perdure goal claim ITEM`: {names}")

    def _write(self, scope: str | None, entries: list[tuple[int, str, Item]]) -> None:
        agent, items = self.agent if scope is None else self.agent.scoped(scope), [item for *_, item in entries]
        began = datetime.now(UTC) - timedelta(microseconds=1)
        with _writing(agent._ctx, self.dry_run) as ctx:
            results: list[Memory | Error] = Agent(ctx).remember_many(items)
        ended, seen = datetime.now(UTC), set()
        for (number, where, _), result in zip(entries, results, strict=True):
            if isinstance(result, Error):
                self.rejected[number] = _left_out(where, result)
                continue
            is_new = began <= result.created_at <= ended and result.id not in seen
            seen.add(result.id)
            if result.status == "forgotten" and result.text:  # never stored, and `doubt` says why
                self.rejected[number] = _left_out(where, result.doubt)
            else:
                same = (scope, wording_of(result.text), result.kind, result.occurred, result.thread, result.speaker)
                self._count(result.status, scope, is_new and not self._was_rehearsed(*same))

    def _count(self, status: str, scope: str | None, is_new: bool) -> None:
        if status in ("forgotten", "refuted", "superseded"):
            self.counts["withdrawn"] += 1
        else:
            self.counts["added" if is_new else "present"] += 1
            self.scopes[scope] += 1

    def _was_rehearsed(self, *identity: object) -> bool:
        if not self.dry_run:
            return False
        before = len(self._rehearsed)
        self._rehearsed.add(hash(identity))
        return len(self._rehearsed) == before


def _left_out(where: str, reason: object, count: int = 1) -> LeftOut:
    return LeftOut(where=storable(where), reason=secrets.mask(storable(str(reason))), count=count)
