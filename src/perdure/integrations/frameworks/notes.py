"""The memory tools. They pass on no check, source or value, so whatever a model writes is an unverified claim."""

from __future__ import annotations

import json

from perdure import Agent, BadInput
from perdure.integrations import model_text

_RECALLED = 10

REMEMBER = (
    "Keep a note for later conversations. It is stored as your own unverified claim. "
    "Give a short `key`, such as user.city, if a later note should replace this one."
)


def remember(agent: Agent, text: str, key: str | None) -> str:
    memory = agent.remember(text, key=key or None)
    if memory.status not in ("verified", "stated", "unverified"):
        standing = agent.get(key) if key else None
        why = f"the key has the {standing.status} memory {json.dumps(standing.text)}" if standing else memory.doubt
        raise BadInput(f"the note was not accepted: {why or f'the same is on record as {memory.status}'}")
    return f"On record as {memory.status}: {json.dumps(memory.text, ensure_ascii=False)} ({memory.id[:9]})"


def recall(agent: Agent, query: str) -> str:
    found = agent.recall(query, limit=_RECALLED)
    return json.dumps([model_text.memory(one, agent.name) for one in found], ensure_ascii=False)
