"""The handover that is written for a host's session: at each stop, before a compaction, and when it ends."""

from __future__ import annotations

from typing import Any

from perdure.authority.context import Context
from perdure.documents import handovers, versions
from perdure.integrations.hosts import session, tree
from perdure.integrations.hosts.events import Event
from perdure.store.tables import documents
from perdure.system import clock, git, limits

_SAID_CHARS = 1_200
_PATHS_SHOWN = 12


def begin(ctx: Context, name: str) -> None:
    """Note how the session found things. Tests that were failing on this line of work still are, until they pass."""
    if "tree" in session.read(ctx, name):  # it was compacted or resumed
        return
    found = tree.baseline(ctx)
    own = handovers.own(handovers.every(ctx), git.line_of(ctx.workspace))
    failures: list[Any] = next(
        (row.value["failures"] for row in (*handovers.latest(own), *own) if "facts" in row.value), []
    )
    with session.changing(ctx, name) as state:
        state.setdefault("began", clock.now())
        state.setdefault("failures", failures)
        state["tree"] = found


def before_compaction(ctx: Context, event: Event) -> None:
    if event.host.summary_mark:
        with session.changing(ctx, session.name_of(event)) as state:
            if state.get("may_compact") != "manual":
                state["may_compact"] = event.optional("trigger") or "auto"
    _hand_over(ctx, event, even_if_idle=True)


def end_turn(ctx: Context, event: Event, said: str) -> None:
    """A host that is killed sends no end, so each stop leaves a handover."""
    if said := session.excerpt(said, limits.TEXT_CHARS):
        half = _SAID_CHARS // 2  # the finding tends to open a message, and what is left to do to close it
        with session.changing(ctx, session.name_of(event)) as state:
            state["said"] = said if len(said) <= _SAID_CHARS else f"{said[:half]} … {said[-half:]}"
    _hand_over(ctx, event)


def end_session(ctx: Context, event: Event) -> None:
    _hand_over(ctx, event)
    with session.changing(ctx, session.name_of(event)) as state:
        state.clear()


def _hand_over(ctx: Context, event: Event, *, even_if_idle: bool = False) -> None:
    """A session that changed nothing and saw nothing fail leaves the last handover standing."""
    name = session.name_of(event)
    state = session.read(ctx, name)
    changed = state.get("changed", [])
    if looked := state.get("calls_ended") != state.get("looked_after"):  # git runs outside the transaction
        changed = tree.changed(ctx, state.get("tree", {}), state.get("began", clock.now()))
        changed = changed and _listed([path for path in changed if path not in state.get("edited", ())])
    with session.changing(ctx, name) as now:
        if looked:
            now |= {"changed": changed, "looked_after": state.get("calls_ended")}
        if changed or now.get("worked") or now.get("handed_over") or (even_if_idle and now.get("prompt")):
            now["handed_over"] = True
            _write(ctx, event, now)


def _listed(paths: list[str]) -> list[str]:
    more = [f"and {len(paths) - _PATHS_SHOWN:,} more"] * (len(paths) > _PATHS_SHOWN)
    return [session.excerpt(path, 100) for path in paths[:_PATHS_SHOWN]] + more


def _facts(state: session.State, failures: list[Any], line: git.Line | None) -> list[str]:
    """The most needed first."""
    from perdure.integrations.hosts.outcomes import describe

    changed, began_on = state.get("changed", []), state.get("tree", {}).get("branch")
    parts = {
        "Last seen failing": "; ".join(map(describe, failures))[:900],
        "The user first asked": state.get("first_prompt") != state.get("prompt") and state.get("first_prompt"),
        "The user last asked": state.get("prompt"),
        "Edited": ", ".join(state.get("edited", ()))[:300],
        "Changed by other means": "not known, as git did not answer" if changed is None else ", ".join(changed),
        "It began on the branch": line and began_on != line.branch and began_on,
    }
    return [session.excerpt(f"{label}: {text}", 1_000) for label, text in parts.items() if text]


def _write(ctx: Context, event: Event, state: session.State) -> None:
    """The agent's own last note and next steps are kept in it. A session keeps to one version."""
    line, rows = git.line_of(ctx.workspace), handovers.every(ctx)
    name, began = session.name_of(event), state.setdefault("began", clock.now())
    last = next(iter(handovers.own(rows, line)), None)
    earlier = last.value if last else {}
    own = earlier.get("own") if "session" in earlier else last and [last.created_at, earlier["note"]]
    failed_tests = [one for one in state.get("failures", ()) if one.get("count")]
    is_told = own and own[0] >= state.get("called_at", 0)  # the agent's note speaks for the commands before it
    facts, said = _facts(state, failed_tests if is_told else state.get("failures", []), line), state.get("said")
    # `note` is the whole in one text, for the console and for whatever reads only that.
    note = [f"Saved from the records of a {event.host.title} session", *facts]
    note += [f"The agent's own note of {clock.stamp(own[0])}: {own[1]}"] if own else []
    note += [f"The agent's last message: {said}"] if said else []
    value: dict[str, Any] = {"note": session.excerpt(" | ".join(note), limits.MESSAGE_CHARS), "own": own}
    value |= {"next": earlier.get("next", []), "session": name, "host": event.host.title, "began": began}
    value |= {"facts": facts, "said": said, "failures": failed_tests}
    value |= handovers.place(line)
    mine = next((row for row in rows if (row.value.get("session"), row.value.get("began")) == (name, began)), None)
    if mine is None:
        versions.publish(ctx, versions.draft(ctx, versions.HANDOVER, versions.HANDOVER, value, "agent"))
        return
    is_news, mine.value, mine.created_at = value != mine.value, value, clock.now()
    documents.TABLE.save(ctx.store, mine, "value", "created_at")
    if is_news:
        ctx.journal("handover.written", mine.id, text=f"{mine.name}, version {mine.version}")
