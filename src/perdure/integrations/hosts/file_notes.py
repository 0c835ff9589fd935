"""What is known about the files that a call is about to change. Each model is told of a memory once a session."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.integrations.hosts import session
from perdure.integrations.hosts.events import Event, Reply
from perdure.memory import anchors
from perdure.system import clock

_TOLD = 5
_PATHS = 50
_REMEMBERED = 300


def tell(ctx: Context, event: Event, paths: list[str], reply: Reply) -> None:
    inside = [relative for path in paths[:_PATHS] if (relative := session.inside(ctx, path))]
    rows = [row for row in anchors.about(ctx, inside, 4 * _TOLD) if row.kind != "event"][:_TOLD] if inside else []
    name, reader = session.name_of(event), event.optional("agent_id")[:40]  # a subagent has a context of its own
    told = session.read(ctx, name).get("file_notes", ()) if rows else ()
    if not (rows := [row for row in rows if reader + row.id not in told]):
        return
    from perdure.briefing import memory_text
    from perdure.memory import current

    notes = [f"- {memory_text.line(one, ctx.agent.name)}" for one in current.of(ctx, rows)]
    with session.changing(ctx, name) as state:
        state["file_notes"] = [*state.get("file_notes", ()), *(reader + row.id for row in rows)][-_REMEMBERED:]
    if notes:
        heading = (
            f"[perdure, just now] Memories about the files that this call changes, as of {clock.stamp(clock.now())}:"
        )
        reply.context.append("\n".join([heading, *notes]))
