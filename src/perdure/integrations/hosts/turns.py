"""The events around a host's turns: the briefing, the user's prompt, the handover, and the session's end."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.documents import versions
from perdure.integrations.hosts import calls, session
from perdure.integrations.hosts.dialect import Event, Reply, text_of
from perdure.store.tables import documents
from perdure.system import clock, limits
from perdure.system.quoting import quoted

HELD_BACK = "perdure held back the end of this turn"
_BUDGET = 1_900  # tokens; hosts cut what a hook adds at about 10,000 characters
_RECALLED = 5
_FORGOTTEN_SECONDS = 7 * 86_400


def briefing_text(ctx: Context) -> str:
    from perdure.briefing import wake as briefing

    text = briefing.wake(ctx, budget=_BUDGET, about=None, recheck_for=1.0).text
    # A host replays this unchanged when a session is resumed, so the ages in it need a date.
    return f"{text.rstrip()}\n[perdure, just now] These records are as of {clock.stamp(clock.now())}."


def start(ctx: Context, event: Event, reply: Reply) -> None:
    name, elsewhere = session.name_of(event), []
    for row in session.every(ctx):
        silence, state = clock.now() - row.created_at, row.value or {}
        if row.name == name and event.optional("source") == "compact":
            continue  # its calls go on
        if row.name == name or silence > calls.CALL_SECONDS:
            calls.close_unreported(ctx, row.name, subagents=True)
        else:  # a session that crashed, or one that is still at work
            elsewhere += [call for call in state.get("calls", {}).values() if "command" in call]
        if silence > _FORGOTTEN_SECONDS:
            _forget(ctx, row.name)
    if session.read(ctx, name).get("recalled"):
        with session.changing(ctx, name) as state:
            state["recalled"] = []
    from perdure.briefing import format as lines

    notes = [
        lines.note(f"Another session began {quoted(call['command'], 200)} {clock.age(call['at'])}; no end is known.")
        for call in elsewhere[:3]
    ]
    reply.context.append("\n".join([briefing_text(ctx), *notes]))


def prompt(ctx: Context, event: Event, reply: Reply) -> None:
    name, said = session.name_of(event), text_of(event.payload, "prompt")
    if said.lstrip().startswith(HELD_BACK):  # a host may hand perdure's own words back as if the user had typed them
        return
    calls.close_unreported(ctx, name, subagents=False)
    if calls.is_after_a_silent_compaction(ctx, event):
        reply.context.append(briefing_text(ctx))
    if said.startswith("<hook_context>"):  # Gemini puts a start hook's text before the first prompt
        said = said.partition("</hook_context>")[2]
    said = session.excerpt(said, limits.TEXT_CHARS)
    with session.changing(ctx, name) as state:
        ctx.journal("prompt.received", None, text=said, session=name)
        state |= {"prompt": session.excerpt(said, 400), "checkpointed": False, "held": 0}
        state.setdefault("first_prompt", state["prompt"])
    if recalled := _recall(ctx, said, state.get("recalled", [])):
        with session.changing(ctx, name) as state:
            state["recalled"] = [*state.get("recalled", ()), *recalled][-200:]
        heading = f"[perdure, just now] Memories that share words with this prompt, as of {clock.stamp(clock.now())}:"
        reply.context.append("\n".join([heading, *(f"- {line}" for line in recalled.values())]))


def _recall(ctx: Context, said: str, told: list[str]) -> dict[str, str]:
    from perdure.briefing import format as lines
    from perdure.memory import recall
    from perdure.store.tables.memories import Filter

    rows = recall.find(ctx, said, Filter(spaces=ctx.readable()), 4 * _RECALLED)
    # An edit that went well is in the file, and there are thousands of them.
    rows = [row for row in rows if not (row.kind == "event" and row.text.startswith("Verified: "))][:_RECALLED]
    return {row.id: lines.memory(ctx, row) for row in rows if row.id not in told}


def compact(ctx: Context, event: Event, reply: Reply) -> None:
    with session.changing(ctx, session.name_of(event)) as state:
        if event.dialect.summary_mark and state.get("may_compact") != "manual":
            state["may_compact"] = event.optional("trigger") or "auto"
        _hand_over(ctx, event, state)


def end(ctx: Context, event: Event, reply: Reply) -> None:
    name = session.name_of(event)
    calls.close_unreported(ctx, name, subagents=True)
    with session.changing(ctx, name) as state:
        last = versions.current(ctx, ctx.space, versions.HANDOVER, versions.HANDOVER)
        if state.get("worked_at", 0) > (last.created_at if last else 0):  # else the last one says it all
            _hand_over(ctx, event, state)
        state.clear()


def _forget(ctx: Context, name: str) -> None:
    with session.changing(ctx, name) as state:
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
    note = " | ".join([f"Saved from the records of a {event.dialect.title} session", *facts])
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
