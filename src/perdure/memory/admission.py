"""The rules by which a claim becomes a memory: what it repeats, what it displaces, and what the world says of it.

`decide` runs inside a transaction, and checks must not. When it needs a reading that it does not have, it raises
NeedsReading before it has written anything; the caller runs that check and asks again.
"""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.checks import descriptions, matchers
from perdure.checks.runner import Finding
from perdure.memory import anchors, branches, doubt, drift, facts, ledger, sentences
from perdure.memory.claims import Claim
from perdure.records import MemoryStatus
from perdure.store.tables import edges, memories
from perdure.store.tables.memories import MemoryRow
from perdure.structs import replace
from perdure.system import clock, values

_RANK = {"unverified": 0, "stated": 1, "verified": 2}


class NeedsReading(Exception):
    def __init__(self, name: str, kept: facts.Proof, *, patiently: bool) -> None:
        self.name, self.kept, self.patiently = name, kept, patiently


def decide(ctx: Context, claim: Claim) -> MemoryRow:
    """The memory that stands for the claim: a new one, or one that already said it."""
    return claim.settled or _Admission(ctx, claim).decide()


def may_be_the_same(old: MemoryRow, new: MemoryRow) -> bool:
    """What either of them lacks cannot tell them apart, and a tombstone lacks both its key and its value."""
    pairs = ((old.key, new.key), (old.value, new.value))
    return all(left is None or right is None or matchers.same(left, right) for left, right in pairs)


class _Admission:
    def __init__(self, ctx: Context, claim: Claim) -> None:
        self.ctx, self.claim = ctx, claim
        self.row = replace(claim.row, created_at=clock.now())  # a copy, since the claim may be decided again
        row = self.row
        # Only the sentence, as when a recalled memory is written back: any record of it is the same thing.
        self.is_bare = (row.key, row.value, row.proof, row.kind) == (None, None, None, "fact") and row.source != "user"
        self.twins = [one for one in memories.like(ctx.store, row, any_key=self.is_bare) if self._says_the_same(one)]
        self.twin = next((other for other in self.twins if other.live), None)

    def _says_the_same(self, other: MemoryRow) -> bool:
        row = self.row
        if ledger.wording_of(other.text) != ledger.wording_of(row.text):
            return False
        if other.status == "expired" and not row.is_overdue():
            return False
        if self.is_bare:
            return True
        if row.source == "user" and other.proof and not row.proof and row.key is None:
            return False  # the user's word must not come to hang on somebody's check
        if row.source == "user" and other.quote:
            return False  # nor be taken for a model's reading, which is no instruction
        if row.kind == "work" and row.meta != other.meta:
            return False
        same_value = row.value is None or matchers.same(row.value, other.value)
        return (row.key, row.kind) == (other.key, other.kind) and same_value

    def _reading(self, kept: facts.Proof, *, patiently: bool = False) -> Finding:
        name = values.digest(kept)
        if name not in self.claim.findings:
            raise NeedsReading(name, kept, patiently=patiently)
        return self.claim.findings[name]

    def decide(self) -> MemoryRow:
        row, store = self.row, self.ctx.store
        if row.is_overdue():  # it displaces nothing
            return self._set_aside("expired")
        waiting = next((other for other in self.twins if other.status == "pending"), None)
        if row.source in ("import", "external") and not self.claim.approved:
            # What was retracted or forgotten does not come back from outside, nor does what has been replaced.
            withdrawn = (one for one in memories.withdrawn(store, row.content or "") if may_be_the_same(one, row))
            if known := self.twin or next(withdrawn, None) or next(iter(self.twins), None) or self._undated():
                return known
        elif row.source == "agent" and not self.twin and not self.claim.approved:
            for other in self.twins:
                # Repeating is no way round a review, and does not bring back what its key has moved on from.
                unreviewed = other.status == "pending" or (other.source, other.status) == ("external", "refuted")
                if unreviewed or (self.is_bare and other.key is not None and other.status == "superseded"):
                    return other
        doubt.require_no_cycle(store, row, self.twin)
        row.doubt = doubt.about(store, row.because)
        if row.status == "pending":
            return self._set_aside("pending")
        admitted = self._unkeyed() if row.key is None else self._keyed(row.key)
        if waiting and admitted.live:
            ledger.retire(self.ctx, waiting, "superseded", "the same was admitted another way")
        return admitted

    def _undated(self) -> MemoryRow | None:
        """The same note, from an import that did not read the date in its heading."""
        row = self.row
        if row.source != "import" or row.occurred is None or str(clock.moment(row.occurred).year) not in row.text:
            return None
        alike = memories.like(self.ctx.store, replace(row, occurred=None), any_key=False)
        return next((one for one in alike if one.meta == row.meta and "file" in (one.meta or {})), None)

    def _check_itself(self) -> Finding | None:
        if self.row.proof is None or "unapproved" in self.row.proof:
            return None
        finding = self._reading(self.row.proof, patiently=True)
        facts.apply(self.row, self.row.proof, finding)
        return finding

    def _unkeyed(self) -> MemoryRow:
        row, twin = self.row, self.twin
        disproved = [other for other in self.twins if other.evidence and other.evidence[0]["outcome"] == "failed"]
        if row.proof is None and twin is None and disproved and row.source == "agent":
            # Leaving the check off does not make a refuted claim new.
            earlier = disproved[0]
            if earlier.proof is None or not facts.may_rerun(earlier.proof):
                return earlier
            row.proof = earlier.proof
        self._check_itself()
        if row.status != "refuted":
            if twin:
                return self._merge(twin)
            path = (row.meta or {}).get("path") if row.kind == "work" and row.status == "verified" else None
            return ledger.add(
                self.ctx, row, replacing=memories.live_work(self.ctx.store, row.space, path) if path else None
            )
        if twin and twin.proof and twin.proof == row.proof and (why := branches.excuse(self.ctx, twin)):
            doubt.mark(self.ctx, twin, f"{why}, where its check fails")
        elif twin and (twin.status == "unverified" or (twin.proof and twin.proof == row.proof)):
            return self._refute(twin)
        return self._set_aside("refuted")

    def _keyed(self, key: str) -> MemoryRow:
        row, by_user = self.row, self.row.source == "user"
        live = memories.live_for_key(self.ctx.store, row.space, key)
        if by_user and live and live.status == "verified" and row.value is row.proof is None and not self.claim.rebind:
            # With no value there is nothing for the probe to decide, and the words must not be lost.
            return decide(self.ctx, replace(self.claim, row=replace(row, key=None, value_digest=None)))
        if live and live.proof and not facts.may_end(self.ctx, live):
            row.expires_at = live.expires_at  # or an agent could free the key from its probe
        finding = self._check_itself()
        if live and not self.claim.rebind:
            if (fallen := self._after_its_part_is_gone(live)) is not None:
                return fallen
            if live.proof and not self._may_speak_for(live, finding):
                return self._set_aside("refuted") if row.status == "refuted" else self._dispute(live, live.proof)
            if live.status == "stated" and not by_user and not self.claim.approved:
                return self._against_the_user(live)
            if row.source == "import" and live.source != "import":
                return self._set_aside("superseded")
        if finding and row.status == "refuted" and row.proof:
            unproven = self.twin is not None and self.twin.status == "unverified"
            lost = self._refute(self.twin) if self.twin and unproven else self._set_aside("refuted")
            if finding.readable and not any(one and facts.stands_by_its_check(one) for one in (row, live)):
                facts.keep(self.ctx, key, finding, row.proof, rebind=self.claim.rebind)
            return lost
        return self._succeed(live)

    def _after_its_part_is_gone(self, live: MemoryRow) -> MemoryRow | None:
        """A belief about a part of something binds its key only while it holds, so that it can move to another file."""
        if not (live.proof and facts.stands_by_its_check(live) and facts.may_rerun(live.proof)):
            return None
        row, finding = self.row, self._reading(live.proof)
        if finding.held or not finding.readable:
            return None
        if row.status == "verified" or not (row.status == "refuted" or self.twin or row.source == "import"):
            return ledger.add(self.ctx, row, replacing=live)
        drift.follow(self.ctx, live.id, finding)
        if self.twin and not row.evidence:
            row.evidence = [finding.evidence]
        return self._set_aside("refuted" if row.evidence else "superseded")

    def _may_speak_for(self, live: MemoryRow, finding: Finding | None) -> bool:
        """Whether the claim's own reading can settle a key that is bound to a probe, or that probe must be asked."""
        if finding is None:
            return live.status != "verified"
        same_probe = facts.bound_probe(self.row) == facts.bound_probe(live)
        return same_probe and (finding.readable or live.status != "verified")

    def _repeats(self, live: MemoryRow) -> bool:
        if facts.bound_probe(live) not in (None, facts.bound_probe(self.row)):
            return False
        if live.status == "verified":
            return self.row.status == "verified" and live.value_digest == self.row.value_digest
        only_a_sentence = live.value is None and live.proof is None
        return self.twin is not None and (only_a_sentence or doubt.same_value(live, self.row))

    def _succeed(self, live: MemoryRow | None) -> MemoryRow:
        row = self.row
        if live and self._repeats(live):
            return self._merge(live)
        if live and live.proof and row.proof is None and row.source == "agent" and not self.claim.rebind:
            if self.twin:
                return self._merge(live)
            if row.value is not None:  # the key stays bound to a probe that could not yet be read
                bare = facts.without_expectation(live.proof)
                row.proof, row.tried_at = bare | {"check": bare["check"] | {"equals": row.value}}, live.tried_at
        return ledger.add(self.ctx, row, replacing=live)

    def _dispute(self, live: MemoryRow, kept: facts.Proof) -> MemoryRow:
        """A claim about a key whose own probe must decide."""
        row = self.row
        finding = self._reading(kept) if facts.may_rerun(kept) else None
        repeats = live.status == "verified" and (self.twin or self._claims(live.value, live.value_digest))
        if repeats and (finding is None or not finding.readable or drift.bears_out(live, finding)):
            if finding and finding.readable:
                drift.follow(self.ctx, live.id, finding)
            live = memories.TABLE.get(self.ctx.store, live.id) or live
            if self.twin and self.twin.id == live.id:
                self._anchor_anew(live)
            return live
        if finding is None or not finding.readable:
            row.proof = row.evidence = None
            return self._conflict(live, "unverified")
        agrees = self._claims(finding.value, finding.evidence["digest"])
        if agrees and row.value is not None:
            row.status, row.source, row.doubt = "verified", "check", None
            row.value, row.value_digest = finding.value, finding.evidence["digest"]
            facts.attach(row, facts.without_expectation(kept) | {"worded_by": self.ctx.role}, facts.observed(finding))
            return ledger.add(self.ctx, row, replacing=live)
        drift.follow(self.ctx, live.id, finding)
        if agrees:  # a sentence that merely has the value in it is not what the probe proved
            return memories.live_for_key(self.ctx.store, live.space, live.key or "") or live
        if self._denies(live) and not drift.bears_out(live, finding):  # right so far, and the new fact says more
            row.proof = row.evidence = None
            return self._set_aside("superseded")
        expected = descriptions.excerpt(row.text if row.value is None else row.value)
        row.proof, row.evidence = None, [finding.evidence | {"outcome": "failed", "expected": expected}]
        return self._set_aside("refuted")

    def _claims(self, value: object, digest: str | None) -> bool:
        """Whether the claim is for this value: by its own value, or lacking one, by its sentence."""
        if self.row.value is not None:
            return digest == self.row.value_digest or matchers.same(self.row.value, value)
        return value is not None and sentences.asserts(self.row.text, values.as_text(value))

    def _denies(self, live: MemoryRow) -> bool:
        text, spelled = self.row.text, "" if live.value is None else values.as_text(live.value)
        return self.row.value is None and sentences.mentions(text, spelled) and not sentences.asserts(text, spelled)

    def _against_the_user(self, live: MemoryRow) -> MemoryRow:
        if self.row.status != "refuted" and (self.twin or doubt.same_value(live, self.row)):
            return live
        # Evidence against what the user said is for the operator to weigh.
        return self._conflict(live, "pending" if self.row.status == "verified" else "refuted")

    def _conflict(self, live: MemoryRow, status: MemoryStatus) -> MemoryRow:
        self.row.source = self.claim.row.source
        rival = self._set_aside(status)
        live.conflict = rival.id
        memories.TABLE.save(self.ctx.store, live, "conflict")
        return rival

    def _set_aside(self, status: MemoryStatus) -> MemoryRow:
        """Store the claim as one that was never live, unless the same is stored so already."""
        row = self.row
        if earlier := next((other for other in self.twins if other.status == status and not other.live), None):
            return earlier
        row.status, row.live, row.tried_at, row.doubt = status, False, None, None
        row.ended_at = None if status == "pending" else row.created_at
        return ledger.add(self.ctx, row)

    def _refute(self, twin: MemoryRow) -> MemoryRow:
        twin.proof, twin.evidence = self.row.proof, self.row.evidence
        memories.TABLE.save(self.ctx.store, twin, "proof", "evidence")
        ledger.retire(self.ctx, twin, "refuted", "its check failed")
        return twin

    def _merge(self, twin: MemoryRow) -> MemoryRow:
        """Add to a live memory what a repeat of it brings: a proof, the user's word, or more that it rests on."""
        row, ctx = self.row, self.ctx
        if twin.status == "stated" and self.claim.row.source != "user":
            return twin  # an agent may not make the user's words depend on anything
        if _RANK[row.status] >= _RANK[twin.status]:
            self._absorb_details(twin)
        self._anchor_anew(twin)
        if _RANK[row.status] > _RANK[twin.status] or (row.proof and not twin.proof):
            for name in ("status", "source", "proof", "evidence", "checked_at", "tried_at"):
                setattr(twin, name, getattr(row, name))
            twin.doubt = (twin.anchors or {}).get("doubt") if row.status == "verified" else twin.doubt
            if row.status == "verified" and row.key is not None:
                twin.value, twin.value_digest = row.value, row.value_digest
            ledger.promote(ctx, twin)
        elif (
            row.status == "verified"
            and row.proof
            and row.evidence
            and facts.bound_probe(row) == facts.bound_probe(twin)
        ):
            facts.refresh(ctx, twin, twin.proof or row.proof, row.evidence[0])
        elif row.status == "stated" and twin.conflict:
            twin.conflict = None
            memories.TABLE.save(ctx.store, twin, "conflict")
        return twin

    def _anchor_anew(self, twin: MemoryRow) -> None:
        if self.row.anchors and self.row.anchors != twin.anchors and not self.claim.checking:
            anchors.renew(self.ctx, twin, self.row.anchors)

    def _absorb_details(self, twin: MemoryRow) -> None:
        row = self.row
        given = {name: getattr(row, name) for name in ("confidence", "meta", "fresh_for")}
        is_now_told = row.status == "stated" and twin.status != "stated"
        if row.expires_at != twin.expires_at and (row.expires_at or is_now_told) and facts.may_end(self.ctx, twin):
            twin.expires_at = row.expires_at
            memories.TABLE.save(self.ctx.store, twin, "expires_at")
        # The user's word, or new grounds for what is in doubt, replace what it rested on.
        if is_now_told or (twin.doubt and row.because and not row.doubt):
            edges.remove(self.ctx.store, twin.id)
            twin.because = None
            memories.TABLE.save(self.ctx.store, twin, "because")
            if twin.status != "verified":
                doubt.mark(self.ctx, twin, None)
        given["because"] = list(dict.fromkeys([*(twin.because or ()), *(row.because or ())])) or None
        if changed := [name for name, value in given.items() if value not in (None, getattr(twin, name))]:
            for name in changed:
                setattr(twin, name, given[name])
            memories.TABLE.save(self.ctx.store, twin, *changed)
            doubt.rest(self.ctx, twin.id, row.because or ())
            if row.doubt and twin.status != "verified":
                doubt.mark(self.ctx, twin, row.doubt)
