"""Rechecks: run the probes of live facts again, and follow what the world now shows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from time import monotonic

from perdure.authority.context import Context
from perdure.checks import permissions, runner
from perdure.checks.base import Check
from perdure.checks.runner import Finding
from perdure.memory import doubt, facts, ledger
from perdure.store.tables import agents, memories
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock

_BATCH = 50
_SHORTEST_READ_SECONDS = 0.25


def look(ctx: Context, kept: facts.Proof, *, timeout: float | None = None) -> Finding:
    check = Check.stored(kept["check"])
    if timeout is not None and timeout < check.timeout:
        check = check.with_options(timeout=timeout)
    return runner.run(check, permissions.place_of(ctx, kept["workspace"], kept.get("pins")))


def follow(ctx: Context, memory_id: str, finding: Finding) -> list[MemoryRow]:
    """Apply one recheck. Returns what changed: a successor, a memory that fell, or those whose doubt turned."""
    row = memories.TABLE.get(ctx.store, memory_id)
    if row is None or not row.live or row.proof is None:
        return []
    if finding.evidence["at"] < (row.checked_at or 0) <= clock.now():  # another process has a newer reading
        return []
    ctx = ctx.owning(row.space)
    if not finding.readable:
        return _unreadable(ctx, row, finding)
    if row.status != "verified":
        return _first_reading(ctx, row, row.proof, finding)
    if row.key is not None and row.value_digest == finding.evidence["digest"]:
        return facts.refresh(ctx, row, row.proof, facts.observed(finding))
    if row.key is not None:
        successor, _ = facts.keep(ctx, row.key, finding, row.proof)
        return [successor, *doubt.doubted_by(ctx.store, row)] if successor else []
    if finding.held:
        return facts.refresh(ctx, row, row.proof, finding.evidence)
    if row.kind == "work":  # it was still made
        _note_try(ctx, row, finding)
        return doubt.mark(ctx, row, "the file has changed since, or is gone")
    row.evidence, row.drifted_at = [finding.evidence], clock.now()
    memories.TABLE.save(ctx.store, row, "evidence", "drifted_at")
    return [row, *ledger.retire(ctx, row, "refuted", "its check no longer holds")]


def _first_reading(ctx: Context, row: MemoryRow, kept: facts.Proof, finding: Finding) -> list[MemoryRow]:
    """A claim whose check could not be read until now."""
    facts.apply(row, kept, finding)
    if row.status == "verified":
        return [row, *ledger.promote(ctx, row)]
    memories.TABLE.save(ctx.store, row, "evidence")
    fallen = ledger.retire(ctx, row, "refuted", "its check failed")
    correction = facts.keep(ctx, row.key, finding, kept)[0] if row.key is not None else None
    return [row, *fallen, *filter(None, [correction])]


def _note_try(ctx: Context, row: MemoryRow, finding: Finding) -> None:
    if row.tried_at is not None:
        row.tried_at = finding.evidence["at"]
        memories.TABLE.save(ctx.store, row, "tried_at")


def _unreadable(ctx: Context, row: MemoryRow, finding: Finding) -> list[MemoryRow]:
    _note_try(ctx, row, finding)
    if "pin" in finding.evidence:
        return doubt.mark(ctx, row, f"its check cannot be trusted: {finding.evidence['seen']}")
    if "malformed" in finding.evidence:
        return doubt.mark(ctx, row, f"its file now has {finding.evidence['seen']}")
    if row.fresh_for is not None and row.checked_at and clock.now() - row.checked_at > row.fresh_for:
        return doubt.mark(ctx, row, f"it is past its freshness, and could not be rechecked: {finding.evidence['seen']}")
    return []


def recheck(
    ctx: Context,
    rows: Iterable[MemoryRow],
    *,
    seconds: float | None = None,
    asked: Callable[[MemoryRow], bool] = lambda _: False,
) -> list[MemoryRow]:
    """Recheck these memories, for at most about `seconds`. Returns what changed.

    A check that runs code is run only if it may be rerun unasked, or if `asked` says so.
    """
    deadline = None if seconds is None else monotonic() + seconds
    changed: list[MemoryRow] = []
    batch: list[tuple[str, Finding]] = []

    def commit() -> None:
        with ctx.store.transaction():
            changed.extend(row for memory_id, finding in batch for row in follow(ctx, memory_id, finding))
        batch.clear()

    for row in rows:
        left = None if deadline is None else deadline - monotonic()
        if left is not None and left <= 0:
            break
        if row.proof and not (facts.may_rerun(row.proof) or (asked(row) and "unapproved" not in row.proof)):
            batch.append((row.id, runner.not_run(Check.stored(row.proof["check"]), "its check runs only when asked")))
        elif row.proof:
            timeout = left and max(round(left, 2), _SHORTEST_READ_SECONDS)
            batch.append((row.id, look(ctx.owning(row.space), row.proof, timeout=timeout)))
        if len(batch) == _BATCH:
            commit()
    if batch:
        commit()
    return changed


def reconfirm(ctx: Context) -> None:
    """Ask the own check of each memory that was just put in doubt: one that holds needs no premise."""
    asked: set[str] = set()
    while rows := [
        row for row in memories.stalest(ctx.store, ctx.spaces, doubt.TO_RECONFIRM + 1, _BATCH) if row.id not in asked
    ]:
        asked.update(row.id for row in rows)
        recheck(ctx, rows)


def still_in_doubt(ctx: Context, fallen: Iterable[MemoryRow]) -> list[MemoryRow]:
    """Of the memories just put in doubt, those that the caller may see and that their own checks do not save."""
    if not agents.fence_of(ctx.store, ctx.agent):
        reconfirm(ctx)
    rows = (memories.TABLE.get(ctx.store, one) for one in dict.fromkeys(row.id for row in fallen))
    return [row for row in rows if row and row.doubt and row.space in ctx.spaces]


def stalest_first(ctx: Context) -> Iterator[MemoryRow]:
    """The live memories whose checks may run unasked, each once."""
    started = clock.now()
    given: set[str] = set()
    while rows := [row for row in memories.stalest(ctx.store, ctx.spaces, started, 2 * _BATCH) if row.id not in given]:
        given.update(row.id for row in rows)
        yield from rows
