"""The calls that write memories or change their standing, as a caller spells them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from perdure.authority.context import Context, valid_name
from perdure.checks import permissions, runner
from perdure.checks.base import Check
from perdure.checks.parser import CheckLike
from perdure.checks.pool import Pool
from perdure.errors import BadInput, Error, Forbidden, NotFound, WrongState
from perdure.memory import (
    admission,
    anchors,
    claims,
    current,
    display,
    doubt,
    drift,
    embeddings,
    expiry,
    facts,
    ledger,
    rechecks,
    views,
)
from perdure.memory.claims import Claim
from perdure.records import Memory
from perdure.store.tables import agents, edges, memories
from perdure.store.tables.memories import MemoryRow
from perdure.structs import replace
from perdure.system import ids, values

_BATCH = 500


def remember(ctx: Context, text: str, **options: Any) -> Memory:
    return _one(ctx, claims.build(ctx, "agent", text, options))


def tell(ctx: Context, text: str, **options: Any) -> Memory:
    ctx.require_operator("tell")
    return _one(ctx, claims.build(ctx, "user", text, options))


def made(ctx: Context, path: str | os.PathLike[str], text: str | None, **options: Any) -> Memory:
    return _one(ctx, claims.of_work(ctx, path, text, options))


def verify(ctx: Context, memory: str | Memory, check: CheckLike) -> Memory:
    return _one(ctx, claims.checking(ctx, _unverified(ctx, memory), check))


def _unverified(ctx: Context, memory: str | Memory) -> MemoryRow:
    row = own(ctx, memory)
    if row.action is not None and row.kind == "event":
        raise WrongState(f"the memory {ids.short(row.id)} states an action's verdict, and takes no other check")
    if row.status != "unverified":
        raise WrongState(f"the memory {ids.short(row.id)} is {row.status}; only an unverified one takes a check")
    return row


def _one(ctx: Context, claim: Claim) -> Memory:
    (result,) = admit(ctx, [claim])
    if isinstance(result, Error):
        raise result
    if not display.staleness(result):
        return result
    # It repeats a fact, and a writer is answered as a reader would be.
    this = current.look(ctx, [memories.TABLE.find(ctx.store, result.id, ctx.readable())])
    return this.public(memories.TABLE.find(ctx.store, result.id, ctx.readable()))


def remember_many(ctx: Context, items: Iterable[Mapping[str, Any]]) -> list[Memory | Error]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise BadInput('`items` must be a list of tables, like [{"text": "..."}]')
    results: list[Memory | Error] = []
    pending = iter(items)
    while batch := [_claim_or_error(ctx, item) for item in islice(pending, _BATCH)]:
        admitted = iter(admit(ctx, [one for one in batch if isinstance(one, Claim)]))
        results += [next(admitted) if isinstance(one, Claim) else one for one in batch]
    return results


def _claim_or_error(ctx: Context, item: object) -> Claim | Error:
    if not isinstance(item, Mapping):
        return BadInput(f"an item must be a table with `text`, not {type(item).__name__}")
    try:
        return claims.build(ctx, "agent", item.get("text"), {name: item[name] for name in item if name != "text"})
    except (BadInput, Forbidden) as error:
        return error


def admit(ctx: Context, batch: Sequence[Claim]) -> list[Memory | Error]:
    """Decide claims in order, in as few commits as their checks allow."""
    meaning = embeddings.of(ctx)
    if meaning:
        fresh = [claim for claim in batch if claim.settled is None]
        for claim, vector in zip(fresh, meaning.embed([claim.row for claim in fresh]), strict=True):
            claim.vector = vector
    _read_files_ahead(ctx, batch)
    results: list[Memory | Error] = []
    while len(results) < len(batch):
        needed = None
        with ctx.store.transaction():
            expiry.settle(ctx)
            for claim in batch[len(results) :]:
                try:
                    row = _decide(ctx, claim)
                except admission.NeedsReading as need:
                    needed = need
                    break
                except NotFound:  # the agent is gone, which its journal tells only after the row is written
                    raise
                except BadInput as error:
                    results.append(error)
                    continue
                if meaning and row.n and row.id == claim.row.id:
                    meaning.keep(row, claim.vector)
                held = [found for found in claim.findings.values() if found.evidence["at"] == row.checked_at]
                for found in held:
                    facts.stamp(ctx, row, found)
                results.append(views.public(ctx, row, rechecked=bool(held)))
        if needed:
            batch[len(results)].findings[needed.name] = _read(ctx, needed)
    if any(claim.row.key is not None or claim.row.proof for claim in batch):
        rechecks.reconfirm(ctx)
    return results


def _read_files_ahead(ctx: Context, batch: Sequence[Claim]) -> None:
    """A check that runs in its claim's turn costs a commit, since none may run inside a transaction."""
    for claim in batch if len(batch) > 1 else ():
        if (kept := claim.row.proof) and not claim.settled and "unapproved" not in kept:
            check = Check.stored(kept["check"])
            if check.kind == "file" and not check.within:
                claim.findings[values.digest(kept)] = rechecks.look(ctx, kept)


def _decide(ctx: Context, claim: Claim) -> MemoryRow:
    if claim.checking:
        _unverified(ctx, claim.checking)  # it may have been retracted or forgotten while its check ran
    decide = admission.decide
    if (claim.quote or claim.row.quote) and not claim.settled:
        from perdure.memory import readings  # not at the top, for the sake of hooks

        decide = readings.decide
    if not claim.approved:
        return decide(ctx, claim)
    waiting = _waiting(ctx, claim.row.id)  # it may have been decided or forgotten while its check ran
    row = decide(ctx, claim)
    if row.id != waiting.id:
        ledger.retire(ctx, waiting, "superseded", "another memory says the same")
    ctx.journal("memory.approved", waiting.id)
    return row


def _read(ctx: Context, need: admission.NeedsReading) -> runner.Finding:
    if not need.patiently:
        return rechecks.look(ctx, need.kept)
    place = permissions.place_of(ctx, need.kept["workspace"], need.kept.get("pins"))
    return runner.run_all([Check.stored(need.kept["check"])], place)[0]


def own(ctx: Context, memory: str | Memory) -> MemoryRow:
    expiry.settle(ctx)
    return memories.TABLE.find(ctx.store, memory.id if isinstance(memory, Memory) else memory, [ctx.space])


def _waiting(ctx: Context, memory: str | Memory) -> MemoryRow:
    row = own(ctx, memory)
    if row.status != "pending":
        raise WrongState(f"the memory {ids.short(row.id)} is {row.status}; it is not waiting for approval")
    return row


def approve(ctx: Context, memory: str | Memory) -> Memory:
    """Admit a pending memory, or let an imported memory's check run."""
    ctx.require_operator("approve")
    row = own(ctx, memory)
    kept = row.proof and {name: value for name, value in row.proof.items() if name != "unapproved"}
    if row.live and kept != row.proof and kept:
        finding = rechecks.look(ctx, kept)
        with ctx.store.transaction():
            if (row := own(ctx, row.id)).live:
                row.proof, row.tried_at = kept, finding.evidence["at"] if facts.may_rerun(kept) else None
                memories.TABLE.save(ctx.store, row, "proof", "tried_at")
                ctx.journal("memory.approved", row.id)
                drift.follow(ctx, row.id, finding)
        return views.public(ctx, own(ctx, row.id), rechecked=finding.readable)
    draft = replace(_waiting(ctx, row.id), status="unverified", live=True, proof=kept, evidence=None)
    return _one(ctx, Claim(draft, approved=True))


def deny(ctx: Context, memory: str | Memory) -> Memory:
    ctx.require_operator("deny")
    with ctx.store.transaction():
        row = _waiting(ctx, memory)
        ledger.retire(ctx, row, "refuted", "the operator denied it")
    return views.public(ctx, row)


def retract(ctx: Context, memory: str | Memory) -> list[Memory]:
    from perdure.memory import readings

    with ctx.store.transaction():
        row = own(ctx, memory)
        if not facts.may_end(ctx, row):
            ctx.require_operator("retract of anything but an agent's own claim")
        if row.status == "forgotten":
            raise WrongState(f"the memory {ids.short(row.id)} is forgotten")
        was_live, fallen = row.live, ledger.retire(ctx, row, "refuted", "it was retracted")
        if was_live:
            readings.restore(ctx, row)
    return [views.public(ctx, one) for one in rechecks.still_in_doubt(ctx, fallen)]


def recheck(ctx: Context, memory: str | Memory | None, *, commands: bool) -> tuple[list[Memory], list[runner.Finding]]:
    """Returns the memories that changed, and the checks that could not be read."""
    ctx.require_unfenced()
    expiry.settle(ctx)

    def asked(row: MemoryRow) -> bool:
        return (commands or memory is not None) and ctx.role in ("operator", (row.proof or {})["author"])

    turned = anchors.follow_all(ctx)[0]
    with rechecks.Round(ctx, Pool(), asked=asked) as this:
        if memory is None:
            this.take_the_rest()
            this.take(memories.checked_only_when_asked(ctx.store, ctx.spaces) if commands else ())
        else:
            row = memories.TABLE.find(ctx.store, memory.id if isinstance(memory, Memory) else memory, ctx.spaces)
            if not row.live or not (row.proof or row.anchors):
                raise WrongState(f"the memory {ids.short(row.id)} is {row.status}, and has no check to run")
            this.take([row], by_stamp=False)
    rechecks.reconfirm(ctx)
    numbers = [*dict.fromkeys(row.n for row in (*turned, *this.changed))]
    pages = (memories.TABLE.numbered(ctx.store, numbers[at : at + _BATCH]) for at in range(0, len(numbers), _BATCH))
    return [this.public(row) for page in pages for row in page if row.space in ctx.spaces], this.unread


def grant(ctx: Context, reader: str, *, granted: bool) -> None:
    """Let another agent read the memories of this agent in this scope, when it works in the same scope."""
    ctx.require_operator("grant" if granted else "revoke")
    with ctx.store.transaction(whole=True):
        other = agents.find(ctx.store, valid_name(reader, "the reader's name"))
        if other is None or other == ctx.agent:
            raise NotFound(f"this store has no other agent named {reader}")
        agents.set_grant(ctx.store, other, ctx.agent, ctx.scope, granted=granted)
        ctx.journal("scope.granted" if granted else "scope.revoked", other.id, reader=reader)


def confirm(ctx: Context, memory: str | Memory) -> Memory:
    """It becomes `stated`, and rests on nothing. What a check proved is for that check to confirm."""
    ctx.require_operator("confirm")
    renewed = anchors.take(ctx, row.text) if (row := own(ctx, memory)).anchors else None
    with ctx.store.transaction():
        row = own(ctx, memory)
        if not (row.live and (row.doubt or row.conflict)):
            raise WrongState(f"the memory {ids.short(row.id)} is not in doubt")
        if row.status == "verified":
            raise WrongState(f"the memory {ids.short(row.id)} came from a check; recheck it, or retract it")
        if row.conflict and (rival := memories.TABLE.get(ctx.store, row.conflict)) and rival.status == "pending":
            ledger.retire(ctx, rival, "refuted", "the operator denied it")
        edges.remove(ctx.store, row.id)
        anchors.renew(ctx, row, renewed)
        doubt.mark(ctx, row, None)
        row.status, row.source, row.because, row.conflict = "stated", "user", None, None
        ledger.promote(ctx, row)
    return views.public(ctx, row)
