"""What one session of a host carries from event to event: its open calls, its turn, and what it last did.

A command that goes well needs only this module, so it imports no actions, checks or memory.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Final

from perdure import system
from perdure.authority.context import Context
from perdure.integrations.hosts.events import Ending, Event
from perdure.store.tables import documents
from perdure.store.tables.documents import DocumentRow
from perdure.system import clock, ids, secrets
from perdure.system.text import storable

State = dict[str, Any]
HELD_BACK = "perdure held back the end of this turn"
CALL_SECONDS = 3_600  # after which a call that was never heard of again counts as interrupted
COMMAND_CHARS = 1_000
_CHECKPOINT_SECONDS = 100
_KIND = "session"
_STATUS: Final = "earlier"  # only current documents travel in bundles, and this one is of no use elsewhere


def name_of(event: Event) -> str:
    return f"{event.host.name} {event.session}".strip()


def read(ctx: Context, name: str) -> State:
    rows = documents.versions(ctx.store, ctx.space, _KIND, name, 1)
    return (rows[0].value if rows else None) or {}


@contextmanager
def changing(ctx: Context, name: str) -> Iterator[State]:
    """One transaction, since a host runs the hooks of parallel calls at once. A state left empty is deleted."""
    with ctx.store.transaction():
        rows = documents.versions(ctx.store, ctx.space, _KIND, name, 1)
        row = rows[0] if rows else _new(ctx, name)
        row.value, row.created_at = row.value or {}, clock.now()
        yield row.value
        if row.value:
            documents.TABLE.save(ctx.store, row)
        elif rows:
            documents.TABLE.delete(ctx.store, row)


def _new(ctx: Context, name: str) -> DocumentRow:
    return DocumentRow(
        id=ids.random("d"),
        space=ctx.space,
        kind=_KIND,
        name=name,
        version=1,
        status=_STATUS,
        author=ctx.role,
        value=None,
        created_at=0,
    )


def every(ctx: Context) -> list[DocumentRow]:
    """`created_at` is when each was last heard from."""
    return documents.with_status(ctx.store, [ctx.space], _KIND, _STATUS)


def _keep_last(state: State, name: str, item: str, most: int) -> None:
    state[name] = [*(one for one in state.get(name, ()) if one != item), item][-most:]


def excerpt(text: str, limit: int) -> str:
    """A host's text as it may be stored. It is masked before it is cut, or half a credential could be kept."""
    text = secrets.mask(storable(text[: 4 * limit + 4096]).replace("\0", "")).strip()
    return text if len(text) <= limit else text[: limit - 1] + "…"


def inside(ctx: Context, path: str) -> str | None:
    """The path from the workspace, with its links followed; None if it is outside."""
    if "\0" in path:
        return None
    relative = system.relative(os.path.realpath(path), os.path.realpath(ctx.workspace))
    return None if system.leads_out(relative) else relative


def open_calls(ctx: Context, name: str) -> dict[str, State]:
    calls: dict[str, State] = read(ctx, name).get("calls", {})
    return calls


def deny_call(ctx: Context, event: Event, reason: str) -> None:
    asked = event.command or " ".join(edit.path for edit in event.edits)
    with ctx.store.transaction():
        ctx.journal("call.denied", None, text=excerpt(asked, COMMAND_CHARS), reason=reason)


def begin_call(ctx: Context, event: Event, **details: Any) -> None:
    """`details` are a command's `command`, or an edit's `action` and `paths`."""
    name = name_of(event)
    with changing(ctx, name) as state:
        state.setdefault("began", clock.now())
        calls = state.setdefault("calls", {})
        if event.call in calls:  # the same call again, where the host gives no ids
            calls[ids.random("t")] = calls[event.call]
        calls[event.call] = {"at": clock.now(), "subagent": bool(event.optional("agent_id")), **details}
        if "command" in details:
            ctx.journal("command.started", None, text=details["command"], session=name)


def end_call(state: State, key: str, edited: Sequence[str] = ()) -> State | None:
    """Returns the call, if it was open."""
    state |= {"calls_ended": state.get("calls_ended", 0) + 1, "called_at": clock.now()}
    for path in edited:
        state["worked"] = True
        _keep_last(state, "edited", path, 8)
    call: State | None = state.get("calls", {}).pop(key, None)
    return call


def record_ending(ctx: Context, command: str, ending: Ending, name: str) -> None:
    ctx.journal(f"command.{ending.how}", None, text=command, reason=ending.why or None, session=name)


def first_and_last(report: str) -> str:
    """A failure's report starts with the exit status, and its cause is most often on the last line."""
    lines = [line for line in excerpt(report[:2000], 2000).splitlines()[:1] if line]
    last = excerpt(report[-8000:], 8000).splitlines()[-1:]
    return excerpt(": ".join(one[:200] for one in dict.fromkeys([*lines, *last])), 400)


@contextmanager
def first_edit(ctx: Context, event: Event) -> Iterator[str | None]:
    """The label for the turn's checkpoint, or None if it has one. A parallel edit waits for the block to end."""
    name = name_of(event)
    lease = ctx.store.lease(ids.derived("s", ctx.space, name), _CHECKPOINT_SECONDS)
    with nullcontext() if lease is None else lease:
        if lease is None or read(ctx, name).get("checkpointed"):
            yield None
            return
        # Noted first: a workspace too large for the host's time limit must not delay every edit of the turn.
        with changing(ctx, name) as state:
            state["checkpointed"] = True
        label = f"Before {event.host.title} edited" + (f": {state['prompt'][:120]}" if state.get("prompt") else "")
        yield excerpt(" ".join(label.split()), 200)


def is_after_a_silent_compaction(ctx: Context, event: Event) -> bool:
    """True once for each compaction, on a host that sends no event after one."""
    name, mark = name_of(event), event.host.summary_mark
    if mark is None or not (state := read(ctx, name)).get("may_compact"):
        return False
    tail, size = event.transcript_tail(state.get("transcript", 0))
    found = tail.rfind(mark)
    # The host writes its history out again at times, old summary and all.
    summary = ids.derived("s", tail[found : found + 2000].partition(b'"')[0]) if found >= 0 else state.get("summary")
    with changing(ctx, name) as state:
        is_new = state.pop("may_compact", None) == "manual" or summary != state.get("summary")
        state |= {"transcript": size, "summary": summary} | ({"recalled": [], "file_notes": []} if is_new else {})
    return is_new
