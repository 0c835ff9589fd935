"""The handover that is written for a host's session, before a compaction and when it ends."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.documents import versions
from perdure.integrations.hosts import session
from perdure.integrations.hosts.dialect import Event
from perdure.store.tables import documents
from perdure.system import clock, limits


def before_compaction(ctx: Context, event: Event) -> None:
    with session.changing(ctx, session.name_of(event)) as state:
        if event.host.summary_mark and state.get("may_compact") != "manual":
            state["may_compact"] = event.optional("trigger") or "auto"
        _hand_over(ctx, event, state)


def end_session(ctx: Context, event: Event) -> None:
    with session.changing(ctx, session.name_of(event)) as state:
        last = versions.current(ctx, ctx.space, versions.HANDOVER, versions.HANDOVER)
        if state.get("worked_at", 0) > (last.created_at if last else 0):  # else the last one says it all
            _hand_over(ctx, event, state)
        state.clear()


def _hand_over(ctx: Context, event: Event, state: session.State) -> None:
    """A handover from the session's records. The agent's own last note and next steps are kept in it."""
    last = versions.current(ctx, ctx.space, versions.HANDOVER, versions.HANDOVER)
    earlier = last.value if last else {}
    own = earlier.get("own") if "session" in earlier else last and [last.created_at, earlier["note"]]
    parts = {
        "The user first asked": state.get("first_prompt") != state.get("prompt") and state.get("first_prompt"),
        "The user last asked": state.get("prompt"),
        "Edited": ", ".join(state.get("edited", ()))[:300],
        "Last seen failing": "; ".join(state.get("failing", ())),
    }
    facts = [f"{label}: {text}" for label, text in parts.items() if text]
    if not facts and last:
        return
    facts += [f"The agent's own note of {clock.stamp(own[0])}: {own[1]}"] if own else []
    note = " | ".join([f"Saved from the records of a {event.host.title} session", *facts])
    name = session.name_of(event)
    value = {"note": session.excerpt(note, limits.MESSAGE_CHARS), "next": earlier.get("next", []), "own": own}
    value["session"] = name
    if last is None or earlier.get("session") != name:
        versions.publish(ctx, versions.draft(ctx, versions.HANDOVER, versions.HANDOVER, value, "agent"))
    else:  # a briefing tells of what happened since the version before the last, so one session keeps to one version
        last.value, last.created_at = value, clock.now()
        documents.TABLE.save(ctx.store, last, "value", "created_at")
        if value != earlier:
            ctx.journal("handover.written", last.id, text=f"{last.name}, version {last.version}")
