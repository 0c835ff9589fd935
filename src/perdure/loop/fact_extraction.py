"""Facts from a chat, picked by a model. The model only points: what is kept is the sentence that it quotes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.errors import BadInput, ModelError
from perdure.loop import models
from perdure.loop.models import base
from perdure.loop.models.base import ContextFull, Model, OutOfTime, Prompt
from perdure.memory import claims, writes
from perdure.memory import messages as chat_messages
from perdure.records import Memory
from perdure.system import secrets

_INSTRUCTIONS = """\
Find the lasting facts, preferences and decisions in the chat. Reply with JSON only: \
{"facts": [{"quote": "words copied exactly from one message", "text": "the fact, in your own words"}]}"""
_FACT = {
    "type": "object",
    "properties": {"quote": {"type": "string"}, "text": {"type": "string"}},
    "required": ["quote", "text"],
}
_SHAPE = {
    "type": "object",
    "properties": {"facts": {"type": "array", "items": _FACT, "maxItems": 20}},
    "required": ["facts"],
}
_SHORTEST_QUOTE = 8


def extract_facts(agent: Agent, messages: Sequence[Any], *, model: Any) -> list[Memory]:
    """Have `model` pick facts from a chat. Each needs a quote that is in it, and gets its speaker's standing."""
    with closing(models.open_model(model, {}, Path.cwd())) as asked:
        return extract(agent._ctx, messages, asked)


def extract(ctx: Context, messages: Sequence[Any], model: Model) -> list[Memory]:
    turns = [turn._replace(text=secrets.mask(turn.text)) for turn in chat_messages.read(messages) if turn.text.strip()]
    found: dict[str, claims.Claim] = {}
    for batch in _batches(turns, model.context):
        for fact in _ask(model, batch):
            if claim := _claim(ctx, fact, batch, model):
                found.setdefault(claim.row.text, claim)
    return [one for one in writes.admit(ctx, [*found.values()]) if isinstance(one, Memory)]


def _batches(turns: list[chat_messages.Said], chars: int) -> list[list[chat_messages.Said]]:
    batches: list[list[chat_messages.Said]] = []
    for turn in turns:
        if not batches or sum(len(one.text) for one in batches[-1]) + len(turn.text) > chars:
            batches.append([])
        batches[-1].append(turn)
    return batches


def _ask(model: Model, turns: list[chat_messages.Said]) -> list[Any]:
    # Only what the model reads is cut, so that a sentence is kept whole.
    text = "\n".join(f"{turn.speaker}: {turn.text[: model.context]}" for turn in turns)
    try:
        reply = model.ask(
            Prompt(instructions=_INSTRUCTIONS, messages=[{"role": "user", "content": text}], shape=_SHAPE)
        )
    except (ContextFull, OutOfTime):
        raise ModelError(f"the model {model.name} could not read the chat") from None
    answer = base.first_object(reply.text)[1]
    if reply.fault or not isinstance(answer, dict) or not isinstance(answer.get("facts"), list):
        raise ModelError(f"the model {model.name} gave no list of facts, so none was kept")
    return list(answer["facts"])


def _claim(ctx: Context, fact: Any, turns: list[chat_messages.Said], model: Model) -> claims.Claim | None:
    words = str(fact.get("quote", "")).split() if isinstance(fact, dict) else []
    if len(" ".join(words)) < _SHORTEST_QUOTE:
        return None
    pattern = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)
    # A quote that several have said goes to the least trusted: the user may only have pasted it.
    for turn in sorted(turns, key=lambda one: -list(claims.STATUS_OF).index(one.source)):
        if quoted := pattern.search(turn.text):
            meta = {"reading": secrets.mask(str(fact.get("text", "")))[:1000], "picked_by": model.name}
            options = {"source": turn.source, "speaker": turn.speaker, "meta": meta}
            try:
                return claims.build(
                    ctx, "user" if ctx.role == "operator" else "agent", _sentences(turn.text, *quoted.span()), options
                )
            except BadInput:
                return None
    return None


def _sentences(text: str, start: int, end: int) -> str:
    """Whole ones: "deploy on Friday" is a part of "never deploy on Friday"."""
    breaks = [0, *(found.end() for found in re.finditer(r"[.!?]\s+|[。！？]|\n\s*\n", text)), len(text)]
    return text[max(at for at in breaks if at <= start) : min(at for at in breaks if at >= end)].strip()
