"""The rules for a *reading*: what a model took the user to mean, kept with the user's words that it rests on.

The quote proves that the words were said, and no more. So a reading gives way to all that the operator told and all
that a check proved, and among readings the one that was said last stands.
"""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.errors import BadInput, WrongState
from perdure.memory import admission, doubt, ledger, quotes, sentences, user_words
from perdure.memory.claims import Claim
from perdure.store.tables import agents, memories, turns
from perdure.store.tables.memories import MemoryRow
from perdure.structs import replace
from perdure.system import clock, ids, values


def decide(ctx: Context, claim: Claim) -> MemoryRow:
    """The memory that stands for a claim with a quote. If the user never said it, it is a claim like any other."""
    row = replace(claim.row, created_at=clock.now())
    if not claim.approved:
        if (source := _source(ctx, claim)) is None:
            return admission.decide(ctx, claim)
        doubt.require_no_cycle(ctx.store, row, None)
        _rest_on(row, quotes.stored(ctx, source[0]), source[1])
    row.status, row.source, row.doubt = "stated", "user", doubt.about(ctx.store, row.because)
    same = [one for one in memories.with_content(ctx.store, row.content) if _says_the_same(one, row)]
    if row.key is None and (twin := next((one for one in same if one.live), None)):
        if twin.key is None:
            return twin
        row.key, row.value_digest = twin.key, twin.value_digest
    # Quoting a turn again does not bring back what was replaced or retracted, and is no way round a review.
    again = [one for one in same if one.key == row.key and turns.order_of(one)[:3] == turns.order_of(row)[:3]]
    if again and not claim.approved:
        return max(again, key=lambda one: (one.live, one.n))
    if row.is_overdue():  # it displaces nothing
        row.status, row.live, row.doubt, row.ended_at = "expired", False, None, row.created_at
    if row.key is None or not row.live:
        return ledger.add(ctx, row)
    kept = _keyed(ctx, row, row.key, approved=claim.approved)
    for twin in same if kept.status != "pending" else ():
        if twin.live and twin.key is None:  # nothing would ever replace it
            ledger.retire(ctx, twin, "superseded", "the same was given a key")
    return kept


def _source(ctx: Context, claim: Claim) -> tuple[MemoryRow, quotes.Passage] | None:
    row, turn = claim.row, claim.turn
    if turn is None:
        return quotes.find(ctx, claim.quote or "", row.text, row.thread) if row.source == "agent" else None
    if turn.n:  # it may have been forgotten while a model read it
        turn = memories.TABLE.get(ctx.store, turn.id)
    if not (turn and turns.is_the_users(turn) and (found := quotes.in_turn(ctx, turn, claim.quote or "", row.text))):
        raise BadInput("the quote is not in the user's own words in that turn")
    return turn, found


def _rest_on(row: MemoryRow, turn: MemoryRow, passage: quotes.Passage) -> None:
    order = [turns.said_at(turn), turn.created_at, turn.position, passage.start]
    row.quote = {"text": passage.text, "turn": turn.id, "order": order}
    row.because = [*dict.fromkeys([turn.id, *(row.because or ())])]
    row.thread, row.strand = turn.thread, None  # it takes no place among the thread's turns
    row.speaker = None if turn.speaker in ("user", "human") else turn.speaker


def _says_the_same(other: MemoryRow, row: MemoryRow) -> bool:
    is_alike = other.speaker == row.speaker and admission.may_be_the_same(other, row)
    return bool(other.quote) and other.id != row.id and is_alike


def _is_above_readings(row: MemoryRow) -> bool:
    return not row.quote and (row.status != "unverified" or row.proof is not None)


def _keyed(ctx: Context, row: MemoryRow, key: str, *, approved: bool) -> MemoryRow:
    live = memories.live_for_key(ctx.store, row.space, key)
    if approved and live and live.proof:
        raise WrongState(f"a check decides the key {key}; retract {ids.short(live.id)} first, or deny this memory")
    if not approved and (above := _above(ctx, live, key)):
        return above if above.n and _agrees(row, above) else _held_for_review(ctx, row, above)
    # With no live value, a later one may have been forgotten since. What it had replaced still dates this one.
    others = (
        [live] if live else [one for one in memories.with_key(ctx.store, row.space, key) if one.status != "refuted"]
    )
    if any(one.quote and one.status != "pending" and turns.order_of(one) > turns.order_of(row) for one in others):
        row.status, row.live, row.doubt, row.ended_at = "superseded", False, None, row.created_at
        return ledger.add(ctx, row)
    return ledger.add(ctx, row, replacing=live)


def _above(ctx: Context, live: MemoryRow | None, key: str) -> MemoryRow | None:
    """What a reading may neither replace nor hide, as a scope's memory hides an unscoped one with its key."""
    if live and live.quote:  # the key is already the user's to change
        return None
    wider = [memories.live_for_key(ctx.store, space, key) for space in ctx.spaces[1:]]
    told = [word for word in user_words.rows(ctx) if word.key == key]
    return next((one for one in (live, *wider, *told) if one and _is_above_readings(one)), None)


def _agrees(row: MemoryRow, other: MemoryRow) -> bool:
    if row.value is None and other.value is not None:
        return sentences.asserts(row.text, values.as_text(other.value))
    return doubt.same_value(row, other)


def _held_for_review(ctx: Context, row: MemoryRow, above: MemoryRow) -> MemoryRow:
    row.status, row.live, row.doubt = "pending", False, None
    ledger.add(ctx, row)
    if above.n and above.space == row.space:  # other scopes must not be shown what was said in this one
        above.conflict = row.id
        memories.TABLE.save(ctx.store, above, "conflict")
    return row


def restore(ctx: Context, retracted: MemoryRow) -> None:
    """A value that was wrong replaced nothing, so the last reading before it stands again."""
    if retracted.key is None or memories.live_for_key(ctx.store, retracted.space, retracted.key):
        return
    if agents.fence_of(ctx.store, ctx.agent):  # an agent that was handed off can lose memories, and gain none
        return
    history = memories.with_key(ctx.store, retracted.space, retracted.key)
    replaced = {one.previous: one for one in history}
    last = max((one for one in history if one.quote and one.status == "superseded"), key=turns.order_of, default=None)
    if last is None or last.value_digest == retracted.value_digest or doubt.about(ctx.store, last.because):
        return
    # One that has been live comes back only if it is what the wrong value replaced, and not some other since.
    if replaced.get(last.id, last).id == retracted.id or (last.ended_at == last.created_at and retracted.quote):
        fresh = {"n": 0, "id": ids.random("m"), "created_at": clock.now(), "ended_at": None, "conflict": None}
        ledger.add(ctx, replace(last, **fresh, status="stated", live=True, previous=None, changed_from=None))
