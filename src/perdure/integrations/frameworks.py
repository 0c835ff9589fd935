"""What the adapters for agent frameworks share: choosing the agent, wording a failure, and the memory tools."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from perdure import Agent, BadInput
from perdure.actions.request import Expect
from perdure.actions.tool_definition import PerCall, ToolOptions, ToolRules, act_arguments
from perdure.briefing import memory_text
from perdure.integrations import model_text
from perdure.memory import display
from perdure.toolsets.calls import Call, call_text
from perdure.toolsets.open_calls import Arguments

_RECALLED = 10

REMEMBER = (
    "Keep a note for later conversations. It is stored as your own unverified claim. "
    "Give a short `key`, such as user.city, if a later note should replace this one. "
    "If the user said it, give their exact words as `quote`: it is then `stated`, and replaces what they said before."
)
RECALL = f"{model_text.RECALL} An empty query lists what is known now, by key."


def agent_for(given: Agent | Callable[[Any], Agent], context: object) -> Agent:
    """An adapter takes an agent, or a function from the framework's context to the agent in a user's scope."""
    return given(context) if callable(given) else given


def require_agent(given: object) -> None:
    if not (isinstance(given, Agent) or callable(given)):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise BadInput(f"this takes an agent from `perdure.open`, or a function that returns one, not {kind}")


def require_flag(pause: object) -> bool:
    if not isinstance(pause, bool):
        raise BadInput(f"`pause` must be True or False, not {pause!r:.40}; `approve` says which calls need approval")
    return pause


class Verified(ToolRules):
    """How a tool's calls are checked. `options` are those of `Agent.act`, but for `timeout`.

    `expect`, `key`, `intent` and any option may be a function, which gets the model's arguments by name. With
    `pause`, a call that needs approval pauses the run in the framework's own way.
    """

    def __init__(
        self,
        *,
        expect: PerCall[Expect] = (),
        key: PerCall[str | None] = None,
        intent: PerCall[str | None] = None,
        pause: bool = False,
        **options: Unpack[ToolOptions],
    ) -> None:
        super().__init__(expect=expect, key=key, intent=intent, **options)
        self.pause = require_flag(pause)

    def options(self, name: str, arguments: Arguments) -> dict[str, Any]:
        return dict(act_arguments(self, (), arguments, lambda: call_text(name, arguments)))


@contextmanager
def failures_as(kind: type[Exception], call: Call | None = None) -> Iterator[None]:
    """`kind` is the exception whose text the framework shows to its model."""
    try:
        yield
    except model_text.FAILURES as error:
        raise kind(model_text.failure(error, call.action if call else None)) from error


def remember(agent: Agent, text: str, key: str | None, quote: str | None = None) -> str:
    """It passes on no check, source or value, so without the user's words to quote it is an unverified claim."""
    memory = agent.remember(text, key=key or None, quote=quote or None)
    note = memory_text.about_quote(quote, memory)
    if memory.quote:
        return "\n".join(filter(None, [memory_text.line(memory, agent.name), note]))
    if memory.status not in ("verified", "stated", "unverified"):
        standing = agent.get(memory.key, recheck=True) if memory.key else None
        held = standing and (display.describe(standing).headline if standing.quote else standing.text)
        why = (
            f"the key has the {standing.status} memory {json.dumps(held, ensure_ascii=False)}"
            if standing
            else memory.doubt
        )
        why = why or f"the same is on record as {memory.status}"
        raise BadInput(f"the note was not accepted: {why}" + (f". {note[:-1]}" if note else ""))
    label = ", ".join(filter(None, [memory.status, memory.doubt and "in doubt", display.staleness(memory)]))
    told = f"On record as {label}: {json.dumps(memory.text, ensure_ascii=False)} ({memory.id[:9]})"
    return f"{told}\n{note}" if note else told


def recall(agent: Agent, query: str) -> str:
    if not query.strip():
        return agent.profile().text
    found = agent.recall(query, limit=_RECALLED, recheck=True)
    told = [memory_text.fields(one, agent.name) for one in found]
    return json.dumps(told, ensure_ascii=False) if told else memory_text.NOTHING_FOUND
