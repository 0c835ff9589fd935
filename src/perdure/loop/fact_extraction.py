"""Facts from a chat that need not be stored. Each keeps the sentence that it quotes, and the model's reading."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.errors import BadInput, ModelError
from perdure.loop import fact_prompt, models
from perdure.loop.fact_prompt import Fact
from perdure.loop.models.base import ContextFull, Model, OutOfTime
from perdure.memory import claims, ledger, quotes, terms, views, writes
from perdure.memory import messages as chat_messages
from perdure.records import Memory
from perdure.store.tables import memories, turns
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock, secrets
from perdure.system.text import storable


class _Message(NamedTuple):
    text: str
    source: str
    speaker: Any
    occurred: float | None
    history: str  # a hash of the chat up to here, by which a second extraction knows the message


def extract_facts(agent: Agent, messages: Sequence[Any], *, model: Any) -> list[Memory]:
    """Have `model` pick facts from a chat. Each needs a quote that is in it, and gets its speaker's standing."""
    with closing(models.open_model(model, {}, Path.cwd())) as asked:
        return extract(agent._ctx, messages, asked)


def extract(ctx: Context, messages: Sequence[Any], model: Model) -> list[Memory]:
    said, before = _read(ctx, messages), ""
    kept: dict[str, None] = {}
    for exchange in _exchanges(said, model.context):
        picked = [_pick(ctx, fact, exchange, said, model) for fact in _ask(ctx, model, exchange, before)]
        batch = [claim for _, claim in sorted(filter(None, picked), key=lambda pair: pair[0])]
        kept |= {one.id: None for one in writes.admit(ctx, batch) if isinstance(one, Memory)}
        before = exchange[-1].text if exchange[-1].source == "agent" else ""
    rows = (memories.TABLE.get(ctx.store, memory_id) for memory_id in kept)
    return [views.public(ctx, row) for row in rows if row]


def _read(ctx: Context, messages: Sequence[Any]) -> list[_Message]:
    said, history = [], ""
    for turn in chat_messages.read(messages):
        if turn.text.strip():
            text = secrets.mask(turn.text)
            occurred = None if turn.occurred is None else clock.instant(turn.occurred, "occurred")
            history = ledger.content_hash(ctx, storable(f"{history} {text}"))
            said.append(_Message(text, turn.source, turn.speaker, occurred, history))
    return said


def _exchanges(said: list[_Message], chars: int) -> list[list[_Message]]:
    """One turn of the user's at a time, with what follows it: a small model finds nothing in more."""
    groups: list[list[_Message]] = []
    for message in said:
        last = groups[-1] if groups else []
        is_another = message.source == "user" and any(one.source == "user" for one in last)
        if not last or is_another or sum(len(one.text) for one in last) + len(message.text) > chars:
            groups.append([])
        groups[-1].append(message)
    return groups


def _ask(ctx: Context, model: Model, exchange: list[_Message], before: str) -> list[Fact]:
    # Only what the model reads is cut, so that a sentence is kept whole.
    text = "\n".join(f"{one.speaker}: {one.text[: model.context]}" for one in exchange)
    known = fact_prompt.known_keys(ctx, text, model.context // 2)
    try:
        facts = fact_prompt.facts_in(model.ask(fact_prompt.prompt(known, text, before)), known)
    except (ContextFull, OutOfTime):
        raise ModelError(f"the model {model.name} could not read the chat") from None
    if facts is None:
        raise ModelError(f"the model {model.name} gave no list of facts for a part of the chat")
    return facts


def _pick(
    ctx: Context, fact: Fact, exchange: list[_Message], said: list[_Message], model: Model
) -> tuple[tuple[int, int], claims.Claim] | None:
    """The claim for a fact, and where in the exchange its quote is."""
    holders = [(one, found) for one in exchange if (found := quotes.locate(one.text, fact.quote, fact.text))]
    if not holders:
        return None
    # What another had said first goes to that one, since the user may only have pasted it.
    earlier = [one for one in said[: said.index(holders[0][0])] if one.source != "user"]
    earlier.sort(key=lambda one: one.source != "external")
    holders[:0] = [(one, found) for one in earlier if (found := quotes.locate(one.text, fact.quote, fact.text))]
    message, passage = holders[0]
    options = {"speaker": message.speaker, "meta": {"reading": fact.text} | fact_prompt.credit(model)}
    try:
        if message.source == "user" and ctx.role == "operator":
            claim = claims.build(ctx, "agent", passage.text, options | {"key": fact.key, "quote": fact.quote})
            claim.turn = _turn_of(ctx, message, passage)
            claim.row.terms = " ".join([*terms.of_text(fact.text), claim.row.terms or ""])  # its day stays last
        else:
            claim = claims.build(ctx, "agent", passage.text, options | {"source": message.source})
    except BadInput:
        return None
    return (said.index(message), passage.start), claim


def _turn_of(ctx: Context, message: _Message, passage: quotes.Passage) -> MemoryRow:
    """The stored turn that the message is. If it is not stored, only the quoted sentence will be."""
    stored = [
        row
        for row in memories.with_content(ctx.store, ledger.content_hash(ctx, message.text))
        if turns.is_the_users(row) and message.occurred in (None, row.occurred) and not turns.is_only_quoted(row)
    ]
    if stored:
        return max(stored, key=turns.said_at)
    return quotes.unstored_turn(ctx, passage.text, f"chat {message.history}", message.occurred, message.speaker)
