"""Keyed facts: the value that a probe read, kept with the check that read it."""

from __future__ import annotations

import os
from typing import Any

from perdure.authority.context import Context
from perdure.checks import descriptions, matchers, permissions, stamps
from perdure.checks.base import Check
from perdure.checks.pins import Pins
from perdure.checks.runner import Finding, Stored
from perdure.errors import KeyConflict
from perdure.memory import doubt, ledger
from perdure.store.tables import memories, watches
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock, ids, values
from perdure.system.text import one_line

Proof = dict[str, Any]


def proof(written: Check, located: Check, workspace: str, author: str, pins: Pins | None) -> Proof:
    """All that is needed to run a check again. A key is bound to the check as `written`, before a result filled it."""
    spec = {name: value for name, value in located.spec.items() if name != "reads_as"}
    kept = {"check": spec, "probe": written.probe(workspace), "workspace": workspace, "author": author}
    return kept | {"pins": pins} if pins and "pins" in spec else kept


def bound_probe(row: MemoryRow | None) -> str | None:
    return row.proof["probe"] if row and row.proof else None


def home_for(ctx: Context, key: str | None, own: str, shared: str) -> str:
    """The workspace for a new proof: the one that all worktrees share, unless its key is bound to this one alone."""
    live = memories.live_for_key(ctx.store, ctx.space, key) if key and own != shared else None
    return own if live and live.proof and live.proof["workspace"] == own else shared


def require_binding(ctx: Context, key: str, check: Check) -> None:
    live = memories.live_for_key(ctx.store, ctx.space, key)
    home = home_for(ctx, key, ctx.exact_workspace, ctx.stored_workspace)
    if live and live.proof and bound_probe(live) != check.probe(home):
        raise KeyConflict(
            f"the fact `{one_line(key)}` is bound to the probe `{Check.stored(live.proof['check'])}`, not `{check}`. "
            "Use another key, or as the operator rebind it (rebind=True, --rebind)"
        )


def observed(finding: Finding) -> Stored:
    """Evidence for the value that was read, whatever the check's matchers had expected."""
    return finding.evidence if finding.held else finding.evidence | {"outcome": "held", "expected": "a readable value"}


def attach(row: MemoryRow, kept: Proof, evidence: Stored) -> None:
    row.proof, row.evidence = kept, [evidence]
    row.checked_at = evidence["at"] if evidence["outcome"] == "held" else row.checked_at
    row.tried_at = evidence["at"] if may_rerun(kept) or row.fresh_for is not None else None


def may_rerun(kept: Proof) -> bool:
    return "unapproved" not in kept and permissions.may_rerun_unasked(Check.stored(kept["check"]), kept["author"])


def is_past_freshness(row: MemoryRow) -> bool:
    return row.fresh_for is not None and row.checked_at is not None and clock.since(row.checked_at) > row.fresh_for


def author_of(kept: Proof) -> str:
    """`agent` if a model wrote either the check or the sentence beside it."""
    return str(kept["author"] if kept.get("worded_by", "operator") == "operator" else "agent")


def without_expectation(kept: Proof) -> Proof:
    return {name: kept[name] for name in kept if name not in ("worded_by", "partial")} | {
        "check": Check.stored(kept["check"]).probe_only().spec
    }


def stands_by_its_check(row: MemoryRow) -> bool:
    """Whether it is true while its check holds. Any other fact is true while its probe reads the same value."""
    return row.key is None or "partial" in (row.proof or ())


def looks_for_a_part(check: Check) -> bool:
    if check.kind == "symbol" and not check.matchers:  # that it is there, whatever is in it
        return True
    return bool(check.matchers) and set(check.matchers) <= {"contains", "matches"}


def _is_about_a_part(row: MemoryRow, finding: Finding) -> bool:
    """The rest of what such a check reads is not the claim's value, unless the claim says that it is."""
    names_the_whole = row.value is not None and (not finding.held or matchers.same(row.value, finding.value))
    return row.key is not None and looks_for_a_part(finding.check) and not names_the_whole


def _proves_the_claim(row: MemoryRow, finding: Finding) -> bool:
    """Whether a claim's check held, and did not read a value other than the one claimed."""
    if not finding.held or row.value is None or matchers.same(row.value, finding.value):
        return finding.held
    check = finding.check
    reads_the_value = "equals" in check.spec or ("at" in check.spec and not check.matchers)
    both_numbers = None not in (matchers.number(row.value), matchers.number(finding.value)) and check.kind != "command"
    return not (reads_the_value or both_numbers) or finding.evidence["digest"] == row.value_digest


def apply(row: MemoryRow, kept: Proof, finding: Finding) -> None:
    """Give a claim the standing that its own check earns it. Unreadable leaves it as it is."""
    evidence = finding.evidence
    if finding.readable and _is_about_a_part(row, finding):
        kept = kept | {"partial": True}
    if _proves_the_claim(row, finding):
        row.status, row.source, row.doubt = "verified", "check", None
        if "partial" in kept:  # a value is kept only if the check found it
            is_found = values.as_text(row.value) in values.as_text(finding.check.spec.get("contains", ""))
            row.value = row.value if is_found else None
        elif row.key is not None or row.value is not None:
            row.value, row.value_digest = finding.value, evidence["digest"]
    elif evidence["outcome"] != "unreadable":
        row.status = "refuted"
        evidence = (
            evidence | {"outcome": "failed", "expected": descriptions.excerpt(row.value)} if finding.held else evidence
        )
    attach(row, kept, evidence)


def refresh(ctx: Context, row: MemoryRow, kept: Proof, evidence: Stored) -> list[MemoryRow]:
    """Note that a memory's check held again, which also lifts doubt. Returns the memories whose doubt lifted."""
    attach(row, kept, evidence)
    if row.conflict and (rival := memories.TABLE.get(ctx.store, row.conflict)) and rival.status == "unverified":
        ledger.retire(ctx, rival, "refuted", "the probe of the fact that it disputed could be read again")
    row.conflict = None
    memories.TABLE.save(ctx.store, row, "proof", "evidence", "checked_at", "tried_at", "conflict")
    return doubt.mark(ctx, row, None)


def watch_after(ctx: Context, row: MemoryRow, finding: Finding, tried_at: float) -> watches.Watch | None:
    """The stamp of a verified fact's file, if this reading of it bears the fact out."""
    if not (finding.file and row.proof and row.status == "verified" and may_rerun(row.proof)):
        return None
    check = Check.stored(row.proof["check"])
    if stands_by_its_check(row):
        is_borne_out = finding.held and check.spec == finding.check.spec
    else:
        is_borne_out = row.value_digest == finding.evidence["digest"] and check.probe("") == finding.check.probe("")
    if not is_borne_out or check.env_names:
        return None
    opened, sha256 = finding.file
    made = stamps.of(opened, stamps.rules_of(ctx.store.folder) if "confined" in check.spec else sha256)
    return watches.Watch(row.n, tried_at, os.path.join(row.proof["workspace"], check.target), *made)


def stamp(ctx: Context, row: MemoryRow, finding: Finding) -> None:
    """After a finding was attached to a memory, and that was stored."""
    if row.tried_at == finding.evidence["at"] and (watch := watch_after(ctx, row, finding, finding.evidence["at"])):
        watches.put(ctx.store, watch)


def keep(
    ctx: Context,
    key: str,
    finding: Finding,
    kept: Proof,
    *,
    action: str | None = None,
    rebind: bool = False,
    origin: dict[str, str] | None = None,
) -> tuple[MemoryRow | None, bool]:
    """Make what a probe read the live fact for `key`. Returns that fact, if it may be, and whether it is news."""
    live = memories.live_for_key(ctx.store, ctx.space, key)
    if action and live and live.is_overdue():
        ledger.expire(ctx, live)
        live = None
    evidence = observed(finding)
    kept = kept if finding.held and "reads_as" not in finding.check.spec else without_expectation(kept)
    if live is not None:
        if bound_probe(live) not in (None, kept["probe"]) and not rebind:
            return None, False
        if live.status == "stated" and kept["author"] != "operator":
            return None, False
        if live.status == "verified":
            if live.value_digest == evidence["digest"] and bound_probe(live) == kept["probe"]:
                refresh(ctx, live, _renewed(live, kept), evidence)
                stamp(ctx, live, finding)
                return live, False
            if live.was_checked_after(evidence["at"]):  # another process has read the world since
                return None, False
    shown = evidence["seen"] if finding.value is None else descriptions.excerpt(finding.value)
    row = MemoryRow(
        id=ids.random("m"),
        space=ctx.space,
        kind="fact",
        status="verified",
        source="check",
        key=key,
        text=f"{key}: {shown}" if finding.value is None else f"{key} is {shown}",
        value=finding.value,
        value_digest=evidence["digest"],
        action=action,
        origin=origin,
        drifted_at=clock.now() if live and live.status == ("stated" if action else "verified") else None,
        fresh_for=live.fresh_for if live else None,
        expires_at=live.expires_at if live and not action else None,
        meta=_lasting_meta(live),
        created_at=clock.now(),
    )
    attach(row, kept, evidence)
    stamp(ctx, ledger.add(ctx, row, replacing=live), finding)
    return row, True


def _lasting_meta(live: MemoryRow | None) -> dict[str, Any] | None:
    """A fact keeps its labels when its value changes, so that `where` still finds it; but not where it came from."""
    meta = live.meta if live and live.status == "verified" and live.kind != "work" else None
    return None if meta and meta.keys() & {"shared_in", "imported_from"} else meta


def may_end(ctx: Context, row: MemoryRow) -> bool:
    """An agent may end only its own claims."""
    its_own_check = row.action is None and row.proof is not None and row.proof["author"] == "agent"
    return ctx.role == "operator" or row.source == "agent" or its_own_check


def _renewed(live: MemoryRow, kept: Proof) -> Proof:
    """The proof of a fact whose value another check has read again. Who answers for the fact does not change."""
    old = live.proof or kept
    if kept["author"] == "operator":
        return kept | {"worded_by": "agent"} if live.action is None and author_of(old) == "agent" else kept
    # One that a result located may read another target each time.
    has_fixed_target = Check.stored(kept["check"]).probe(kept["workspace"]) == kept["probe"]
    return old if old["author"] == "operator" and "unapproved" not in old and has_fixed_target else kept


def question(ctx: Context, key: str, finding: Finding, probe: str) -> None:
    """Cast doubt on a fact whose probe just read something else, where that reading earns no fact of its own."""
    live = memories.live_for_key(ctx.store, ctx.space, key)
    if live and finding.readable and bound_probe(live) == probe and live.value_digest != finding.evidence["digest"]:
        doubt.mark(ctx, live, "its probe has since read another value")
