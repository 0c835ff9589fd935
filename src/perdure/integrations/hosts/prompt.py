"""The user's prompt: it begins a turn, and brings up the memories that share words with it."""

from __future__ import annotations

import re

from perdure.authority.context import Context
from perdure.briefing import memory_text
from perdure.integrations.hosts import session, user_rules
from perdure.integrations.hosts.events import Reply
from perdure.memory import current, recall
from perdure.store.tables.memories import Filter
from perdure.system import clock, limits

_RECALLED = 5
# Hosts send these as prompts, or put them before one.
_FROM_THE_HOST = (
    r"(?s)\s*<(task-notification|system-reminder|teammate-message|local-command-\w+|bash-std\w+|ide_\w+"
    r"|hook_context|hook_prompt|subagent_notification|turn_aborted)\b.*?(</\1>|\Z)"
)


def typed(prompt: str) -> str | None:
    """The part that the user wrote, or None if it is all the host's or perdure's own."""
    at = 0
    while "<" in prompt and (found := re.compile(_FROM_THE_HOST).match(prompt, at)):
        at = found.end()
    said = prompt[at:].strip()
    return None if (at and not said) or said.startswith(session.HELD_BACK) else said


def begin_turn(ctx: Context, name: str, said: str, reply: Reply) -> None:
    said = session.excerpt(said, limits.TEXT_CHARS)
    with session.changing(ctx, name) as state:
        ctx.journal("prompt.received", None, text=said, session=name)
        state |= {"prompt": session.excerpt(said, 400), "checkpointed": False, "held": 0}
        state.setdefault("began", clock.now())
        state.setdefault("first_prompt", state["prompt"])
    if recalled := _recall(ctx, said, state.get("recalled", [])):
        with session.changing(ctx, name) as state:
            state["recalled"] = [*state.get("recalled", ()), *recalled][-200:]
        heading = f"[perdure, just now] Memories that share words with this prompt, as of {clock.stamp(clock.now())}:"
        reply.context.append("\n".join([heading, *(f"- {line}" for line in recalled.values())]))
    user_rules.keep(ctx, said, reply)


def _recall(ctx: Context, said: str, told: list[str]) -> dict[str, str]:
    rows = recall.find(ctx, said, Filter(spaces=ctx.readable()), 4 * _RECALLED)
    # An edit that went well is in the file, and there are thousands of them.
    rows = [row for row in rows if not (row.kind == "event" and row.text.startswith("Verified: "))][:_RECALLED]
    return {one.id: memory_text.line(one, ctx.agent.name) for one in current.of(ctx, rows) if one.id not in told}
