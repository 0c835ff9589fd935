"""What a new reading of its probe does to a memory."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.checks.runner import Finding
from perdure.memory import anchors, branches, doubt, facts, ledger
from perdure.store.tables import memories
from perdure.store.tables.memories import MemoryRow
from perdure.structs import replace
from perdure.system import clock, ids


def bears_out(row: MemoryRow, finding: Finding) -> bool:
    """Whether a verified memory is still true."""
    same = finding.held if facts.stands_by_its_check(row) else row.value_digest == finding.evidence["digest"]
    return row.status == "verified" and finding.readable and same


def changes_nothing(row: MemoryRow, finding: Finding) -> bool:
    """Nothing but the time at which the memory was last checked."""
    last, now = (row.evidence or [{}])[0], finding.evidence
    is_same = all(last.get(name) == now.get(name) for name in ("digest", "raw")) and last.get("outcome") == "held"
    return is_same and bears_out(row, finding) and not (row.doubt or row.conflict)


def is_news(row: MemoryRow, finding: Finding) -> bool:
    """Whether following it could change how the memory stands, or what its proof shows."""
    if finding.evidence["outcome"] == "unreadable":
        return _lost_its_symbol(row, finding) and not row.doubt
    if bears_out(row, finding):
        return not changes_nothing(row, finding)
    return not (row.doubt and (row.kind == "work" or not finding.readable))  # those stay in the doubt that they are in


def _lost_its_symbol(row: MemoryRow, finding: Finding) -> bool:
    """The file was read, and the name no longer picks out one definition in it."""
    return row.status == "verified" and finding.check.kind == "symbol" and "misfit" in finding.evidence


def is_overtaken(row: MemoryRow, finding: Finding) -> bool:
    """Whether another process has a newer reading."""
    return row.was_checked_after(finding.evidence["at"])


def follow(ctx: Context, memory_id: str, finding: Finding) -> list[MemoryRow]:
    """Apply one recheck. Returns what changed: a successor, a memory that fell, or those whose doubt turned."""
    row = memories.TABLE.get(ctx.store, memory_id)
    if row is None or not row.live or row.proof is None:
        return []
    if is_overtaken(row, finding):
        return []
    ctx = ctx.owning(row.space)
    if not finding.readable:
        return _unreadable(ctx, row, finding)
    if row.status != "verified":
        if not finding.held and (why := branches.excuse(ctx, row)):
            return _not_here(ctx, row, finding, why)
        return _first_reading(ctx, row, row.proof, finding)
    if bears_out(row, finding):
        trusted = facts.refresh(ctx, row, row.proof, facts.observed(finding))
        facts.stamp(ctx, row, finding)
        return trusted
    if row.key is not None and not facts.stands_by_its_check(row):
        return _another_value(ctx, row, row.key, row.proof, finding)
    if why := branches.excuse(ctx, row):
        return _this_branchs_belief(ctx, row) or _not_here(ctx, row, finding, why)
    if row.kind == "work":  # it was still made
        return doubt.mark(ctx, row, "the file has changed since, or is gone")
    row.evidence, row.drifted_at = [finding.evidence], clock.now()
    memories.TABLE.save(ctx.store, row, "evidence", "drifted_at")
    return [row, *ledger.retire(ctx, row, "refuted", "its check no longer holds")]


def _not_here(ctx: Context, row: MemoryRow, finding: Finding, why: str) -> list[MemoryRow]:
    """A memory in doubt is always rechecked, so it comes back wherever its check holds."""
    return doubt.mark(ctx, row, f"{why}, where its check shows {finding.evidence['seen']}")


def _another_value(ctx: Context, row: MemoryRow, key: str, kept: facts.Proof, finding: Finding) -> list[MemoryRow]:
    line = branches.line_for(ctx, row)
    if line and line.under_way:  # the file may be half merged
        return _not_here(ctx, row, finding, f"a {line.under_way} is under way")
    for earlier in branches.displaced(ctx, row, line):
        was = (earlier.source, earlier.value_digest, facts.bound_probe(earlier))
        if earlier.proof and was == ("check", finding.evidence["digest"], kept["probe"]):
            successor = replace(_said_again(earlier), origin=None)  # it is this branch's now
            facts.attach(successor, earlier.proof, facts.observed(finding))
            facts.stamp(ctx, ledger.add(ctx, successor, replacing=row), finding)
            anchors.follow(ctx, [successor], writes=True)
            return [successor, *doubt.doubted_by(ctx.store, row)]
    fact, _ = facts.keep(ctx, key, finding, kept)
    return [fact, *doubt.doubted_by(ctx.store, row)] if fact else []


def _this_branchs_belief(ctx: Context, row: MemoryRow) -> list[MemoryRow]:
    """Give the key back to the belief that it had on this branch, in doubt until its own check has run."""
    line = branches.line_for(ctx, row)
    if line is None or line.under_way or line.branch is None:
        return []
    earlier = next((one for one in branches.displaced(ctx, row, line) if branches.branch_of(one) == line.branch), None)
    if not (earlier and earlier.source == "check" and earlier.proof):
        return []
    if not (facts.stands_by_its_check(earlier) and facts.may_rerun(earlier.proof)):
        return []
    successor = _said_again(earlier)
    successor.doubt, successor.tried_at = "it came back with its branch, and awaits a recheck", doubt.TO_RECONFIRM
    anchors.follow(ctx, [ledger.add(ctx, successor, replacing=row)], writes=True)
    return [successor]


def _said_again(earlier: MemoryRow) -> MemoryRow:
    """A new record, so that `as_of` still shows the time between. Its anchors were not compared meanwhile."""
    row = replace(earlier, n=0, id=ids.random("m"), status="verified", live=True, ended_at=None)
    row.doubt = row.conflict = row.changed_from = None
    row.created_at = row.drifted_at = clock.now()
    return row


def _first_reading(ctx: Context, row: MemoryRow, kept: facts.Proof, finding: Finding) -> list[MemoryRow]:
    """A claim whose check could not be read until now."""
    facts.apply(row, kept, finding)
    if row.status == "verified":
        return [row, *ledger.promote(ctx, row)]
    memories.TABLE.save(ctx.store, row, "evidence")
    fallen = ledger.retire(ctx, row, "refuted", "its check failed")
    correction = facts.keep(ctx, row.key, finding, kept)[0] if row.key and not facts.stands_by_its_check(row) else None
    return [row, *fallen, *filter(None, [correction])]


def _unreadable(ctx: Context, row: MemoryRow, finding: Finding) -> list[MemoryRow]:
    if "pin" in finding.evidence:
        return doubt.mark(ctx, row, f"its check cannot be trusted: {finding.evidence['seen']}")
    if "malformed" in finding.evidence:
        return doubt.mark(ctx, row, f"its file now has {finding.evidence['seen']}")
    if _lost_its_symbol(row, finding):
        return doubt.mark(ctx, row, finding.evidence["seen"])
    if facts.is_past_freshness(row):
        return doubt.mark(ctx, row, f"it is past its freshness, and could not be rechecked: {finding.evidence['seen']}")
    return []
