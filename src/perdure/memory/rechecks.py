"""Rechecks: which facts have their checks run again, in what order, and how that is put on record."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from time import monotonic
from typing import Self

from perdure import system
from perdure.authority.context import Context
from perdure.checks import permissions, runner, stamps
from perdure.checks.base import Check
from perdure.checks.pool import Job, Pool
from perdure.checks.reading import Place
from perdure.checks.runner import Finding
from perdure.checks.stamps import Stamp
from perdure.errors import Fenced, StoreError
from perdure.memory import doubt, drift, facts, views
from perdure.records import Memory
from perdure.store.tables import agents, memories, watches
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.watches import Watch
from perdure.structs import replace
from perdure.system import clock

_BATCH = 200
_MOST_PREMISES = 500


def look(ctx: Context, kept: facts.Proof) -> Finding:
    return runner.run(Check.stored(kept["check"]), permissions.place_of(ctx, kept["workspace"], kept.get("pins")))


class Round:
    """One pass over some facts, each at most once, in the order that they are given and while `pool` has time.

    A check that runs code is run only if it may be rerun unasked, or if `asked` says so. A `quiet` round is a reader's:
    it writes only what has changed, and where it cannot write, it shows a fact that has changed as in doubt.
    """

    def __init__(
        self,
        ctx: Context,
        pool: Pool,
        *,
        asked: Callable[[MemoryRow], bool] = lambda _: False,
        quiet: bool = False,
        writes: bool = True,
    ) -> None:
        self._ctx, self.pool, self._asked, self._quiet, self._writes = ctx, pool, asked, quiet, writes
        self._taken: set[int] = set()
        self._jobs: dict[int, tuple[MemoryRow, Job]] = {}  # by the identity of each job that is in the pool
        self._slow: list[MemoryRow] = []
        self._places: dict[tuple[int, str], Place] = {}
        self._stamps: dict[tuple[str, Stamp], Stamp | None] = {}
        self._changed: list[tuple[int, MemoryRow]] = []
        self._differing: dict[int, Finding] = {}  # readings other than the one that a memory was stored with
        self.unread: list[Finding] = []
        self._read: dict[int, float] = {}  # when each memory's probe was read, or its file found to be as it was

    @property
    def changed(self) -> list[MemoryRow]:
        """Successors, memories that fell, and those whose doubt turned; in the order of the facts that caused it."""
        return [row for _, row in sorted(self._changed, key=lambda pair: pair[0])]

    @property
    def saw_a_change(self) -> bool:
        """Even one that another process was the first to store."""
        return bool(self._changed or self._differing)

    def take(self, rows: Iterable[MemoryRow], *, by_stamp: bool = True, slow_too: bool = True) -> None:
        """Recheck these. Those whose probes are known to be slow wait until the round ends."""
        pending = (row for row in rows if row.live and row.proof and row.n not in self._taken)
        while not self.pool.is_over and (batch := {row.n: row for row in islice(pending, _BATCH)}):
            self._taken.update(batch)
            watched, due = watches.of_memories(self._ctx.store, [*batch]), []
            for watch in sorted(watched.values(), key=_place_in_queue(clock.now())):
                row = batch[watch.n]
                if by_stamp and not (row.doubt or row.conflict) and self._compare(watch):
                    self._read[row.n] = clock.now()
                elif watch.cut_at is None or not by_stamp:
                    due.append(row)
                elif slow_too or facts.is_past_freshness(row):
                    self._slow.append(row)
            self._start(due)

    def take_the_rest(self, *, unless_within: float = 0) -> None:
        """Compare every stamp, whatever time that takes. Then recheck the files that differ, and the stalest others."""
        if self.pool.is_over:
            return
        order = _place_in_queue(clock.now())
        with self.pool.uncounted():
            watched = {space: watches.of_space(self._ctx.store, space) for space in self._ctx.spaces}
            others = sorted((watch for some in watched.values() for watch in some if watch.path is None), key=order)
            others = [watch for watch in others if clock.since(watch.tried_at) >= unless_within or not unless_within]
            # Other systems can be answering meanwhile.
            first = [watch.n for watch in others[:_BATCH] if watch.cut_at is None and watch.n not in self._taken]
            rows = memories.TABLE.numbered(self._ctx.store, first)
            self._start([row for row in rows if row.proof and Check.stored(row.proof["check"]).is_remote])
            differing = [watch for space, some in watched.items() for watch in self._sweep(space, some)]
        queue = [watch for watch in (*sorted(differing, key=order), *others) if watch.n not in self._taken]
        self._take_numbered([watch.n for watch in queue if watch.cut_at is None])
        self._take_numbered([watch.n for watch in queue if watch.cut_at is not None], into=self._slow)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Give the slow ones what time is left, and wait for all that have begun."""
        try:
            if error is None:
                self._start(self._slow)
                while done := self.pool.finished(wait=True):
                    self._settle(done)
        finally:
            self.pool.close()

    def missed(self) -> int:
        """How many of the caller's facts that are rechecked unasked it has not read."""
        store, spaces = self._ctx.store, self._ctx.spaces
        if not self._read:
            return sum(watches.count(store, space) for space in spaces)
        return sum(n not in self._read for space in spaces for n in watches.numbers(store, space))

    def public(self, row: MemoryRow) -> Memory:
        """The memory as this round has found it, whether or not that was stored."""
        at, finding, match = self._read.get(row.n), self._differing.get(row.n), row.match
        if not row.live or row.doubt:
            return views.public(self._ctx, row, rechecked=row.live and at is not None)
        if at is None or row.status != "verified":
            row = replace(row, doubt=self._doubt_of_premises(row)) if row.because and self._differing else row
        elif finding and not drift.bears_out(row, finding):
            if not drift.is_overtaken(row, finding):
                row = replace(row, doubt=f"its check now shows {finding.evidence['seen']}")
        elif not row.was_checked_after(at):
            row = replace(row, checked_at=at, evidence=[facts.observed(finding)] if finding else row.evidence)
        row.match = match
        return views.public(self._ctx, row, rechecked=at is not None)

    def _doubt_of_premises(self, row: MemoryRow) -> str | None:
        for premise in with_premises(self._ctx, [row])[1:]:
            finding = self._differing.get(premise.n)
            if finding and premise.status == "verified" and not drift.bears_out(premise, finding):
                return doubt.resting_on(premise.id)
        return None

    @cached_property
    def _rules(self) -> str:
        return stamps.rules_of(self._ctx.store.folder)

    def _compare(self, watch: Watch) -> Stamp | None:
        if watch.path is None or watch.sha256 is None:
            return None
        if (known := (watch.path, Stamp(watch.status, watch.sha256))) not in self._stamps:
            path = self._file_of(watch.path)
            self._stamps[known] = stamps.renewed(path, known[1], self._rules) if path else None
        return self._stamps[known]

    @cached_property
    def _home(self) -> str | None:
        """Where relative stamps start from. None in a linked worktree of a repository that the store is outside of."""
        home, tree = self._ctx.real_path("."), self._ctx.origin.worktree
        return f"{home}{os.sep}" if tree is None or tree.holds(home) else None

    def _file_of(self, stored: str) -> str | None:
        """In the worktree that asks. None where the stamp alone does not say which file the check would read."""
        is_absolute = system.is_absolute(stored)
        if self._ctx.origin.worktree and (is_absolute or ".." in stored):
            return None
        return stored if is_absolute else self._home and self._home + stored

    def _sweep(self, space: int, watched: list[Watch]) -> list[Watch]:
        """Returns those whose checks must run. A check that holds lifts doubt, so one in doubt always does."""
        if not (watched := [watch for watch in watched if watch.path is not None]):
            return []
        store, began, differing, renewed = self._ctx.store, clock.now(), [], []
        troubled = memories.troubled_numbers(store, space)
        self._stamps.clear()  # so that none was compared before `began`
        for watch in watched:
            if watch.n in troubled or (stamp := self._compare(watch)) is None:
                differing.append(watch)
                continue
            self._read[watch.n] = began
            if stamp.status != watch.status:
                renewed.append(watch._replace(status=stamp.status))
        with store.transaction():
            for watch in renewed:
                watches.put(store, watch)
            watches.end_sweep(store, space, began, [watch.n for watch in differing])
        return differing

    def _take_numbered(self, numbers: Sequence[int], *, into: list[MemoryRow] | None = None) -> None:
        for start in range(0, len(numbers), _BATCH):
            if self.pool.is_over:
                return
            rows = memories.TABLE.numbered(self._ctx.store, numbers[start : start + _BATCH])
            (self._start if into is None else into.extend)(rows)

    def _start(self, rows: Sequence[MemoryRow]) -> None:
        jobs, barred = [], []
        self._taken.update(row.n for row in rows)
        for row in rows:
            if row.live and (kept := row.proof):
                job = Job(Check.stored(kept["check"]), self._place(row.space, kept))
                self._jobs[id(job)] = row, job
                if facts.may_rerun(kept) or (self._asked(row) and "unapproved" not in kept):
                    jobs.append(job)
                else:
                    job.finding = runner.not_run(job.check, "its check runs only when asked")
                    barred.append(job)
        self.pool.add(jobs)
        self._settle([*barred, *self.pool.finished()])

    def _place(self, space: int, kept: facts.Proof) -> Place:
        if "pins" in kept:
            return permissions.place_of(self._ctx.owning(space), kept["workspace"], kept["pins"])
        if (name := (space, kept["workspace"])) not in self._places:
            self._places[name] = permissions.place_of(self._ctx.owning(space), kept["workspace"])
        return self._places[name]

    def _settle(self, done: Sequence[Job]) -> None:
        """The pool may also have jobs that are not this round's."""
        pairs = sorted((self._jobs.pop(id(job)) for job in done if id(job) in self._jobs), key=lambda pair: pair[0].n)
        to_write = []
        for row, job in pairs:
            assert job.finding
            self._note(row, job.finding)
            if row.space not in self._ctx.spaces or not self._writes:  # another agent's facts are for it to change
                continue
            if not self._quiet or job.is_slow or facts.is_past_freshness(row) or drift.is_news(row, job.finding):
                to_write.append((row, job))
        try:
            if to_write:
                with self._ctx.store.transaction():
                    changed = self._write(to_write)
                self._changed += changed
        except (Fenced, StoreError):
            if not self._quiet:
                raise

    def _note(self, row: MemoryRow, finding: Finding) -> None:
        if finding.evidence["outcome"] != "unreadable":
            self._read[row.n] = finding.evidence["at"]
            if not drift.changes_nothing(row, finding):
                self._differing[row.n] = finding
        else:
            self.unread.append(finding)

    def _write(self, pairs: list[tuple[MemoryRow, Job]]) -> list[tuple[int, MemoryRow]]:
        """All those that are unchanged share one statement."""
        store, at = self._ctx.store, self._next_turn()
        same = [(row, job.finding) for row, job in pairs if job.finding and drift.changes_nothing(row, job.finding)]
        if same:
            checked_at = min(finding.evidence["at"] for _, finding in same)
            watches.note_unchanged(store, [row.n for row, _ in same], checked_at, at)
            for watch in filter(None, (facts.watch_after(self._ctx, row, finding, at) for row, finding in same)):
                watches.put(store, watch)
        settled = {row.n for row, _ in same}
        others = [(row, job) for row, job in pairs if row.n not in settled]
        # One that was cut off keeps its turn, so the daemon still gives it its full time.
        if tried := [row.n for row, job in others if not job.was_cut]:
            watches.note_turns(store, tried, at)
        changed = []
        for row, job in others:
            if job.is_slow and row.tried_at is not None:
                watches.put(store, Watch(row.n, row.tried_at, cut_at=at))
            assert job.finding
            changed += [(row.n, one) for one in drift.follow(self._ctx, row.id, job.finding)]
            if row.key is not None and row.n in self._differing:  # its successor may be another process's
                live = memories.live_for_key(store, row.space, row.key)
                if live and facts.bound_probe(live) == facts.bound_probe(row):
                    self._note(live, job.finding)
        return changed

    def _next_turn(self) -> float:
        """Later than every other, even if the clock stands still."""
        now = clock.now()
        lasts = (watches.latest(self._ctx.store, space, now + clock.SKEW_SECONDS) for space in self._ctx.spaces)
        return max(now, *(round((last or 0) + 1e-6, 6) for last in lasts))


def _place_in_queue(now: float) -> Callable[[Watch], tuple[float, int]]:
    """The longest wait first. A time in the future is from before the clock was set back, so it is the longest."""

    def place(watch: Watch) -> tuple[float, int]:
        at = watch.cut_at or watch.tried_at or 0
        return -at if at > now + clock.SKEW_SECONDS else at, watch.n

    return place


def with_premises(ctx: Context, rows: Iterable[MemoryRow], because: Iterable[str] = ()) -> list[MemoryRow]:
    """These memories, and those that they or `because` rest on."""
    found = {row.id: row for row in rows}
    pending = [*because, *(one for row in found.values() for one in row.because or ())]
    seen: set[str] = set()
    while pending and len(seen) < _MOST_PREMISES:
        if (premise_id := pending.pop()) not in seen:
            seen.add(premise_id)
            premise = memories.TABLE.get(ctx.store, premise_id)
            if premise and premise.key is not None:  # its key may have come back to the value that was relied on
                premise = memories.live_for_key(ctx.store, premise.space, premise.key)
            if premise and premise.live and premise.id not in found:
                found[premise.id] = premise
                pending += premise.because or ()
    return [*found.values()]


def reconfirm(ctx: Context, *, until: float | None = None) -> None:
    """Ask the own check of each memory that was just put in doubt: one that holds needs no premise."""
    asked: set[str] = set()
    while rows := [
        row for row in memories.stalest(ctx.store, ctx.spaces, doubt.TO_RECONFIRM + 1, _BATCH) if row.id not in asked
    ]:
        asked.update(row.id for row in rows)
        with Round(ctx, Pool(None if until is None else until - monotonic())) as this:
            this.take(rows)


def still_in_doubt(ctx: Context, fallen: Iterable[MemoryRow]) -> list[MemoryRow]:
    """Of the memories just put in doubt, those that the caller may see and that their own checks do not save."""
    if not agents.fence_of(ctx.store, ctx.agent):
        reconfirm(ctx)
    rows = (memories.TABLE.get(ctx.store, one) for one in dict.fromkeys(row.id for row in fallen))
    return [row for row in rows if row and row.doubt and row.space in ctx.spaces]
