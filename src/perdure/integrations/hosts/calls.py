"""A host's tool calls. An edit is an action that the file decides; a command is journaled as the host says it ended."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perdure.authority.context import Context
from perdure.errors import Error, NotFound, StoreError
from perdure.integrations.hosts import guard, session
from perdure.integrations.hosts.dialect import Ending, Event, Reply
from perdure.system import clock, ids
from perdure.system.lazy import LazyModule

if TYPE_CHECKING:
    from perdure.actions import decisions
    from perdure.actions import lifecycle as acting
    from perdure.checkpoints import manage as checkpoints
    from perdure.integrations.hosts import edits, turns
    from perdure.memory import writes
else:  # a command that goes well needs none of these
    acting, decisions = map(LazyModule, ("perdure.actions.lifecycle", "perdure.actions.decisions"))
    checkpoints, writes = map(LazyModule, ("perdure.checkpoints.manage", "perdure.memory.writes"))
    edits, turns = map(LazyModule, ("perdure.integrations.hosts.edits", "perdure.integrations.hosts.turns"))

CALL_SECONDS = 3_600  # after which a call that was never heard of again counts as interrupted
_CHECKPOINT_SECONDS = 100
_COMMAND_CHARS = 1_000
_UNREPORTED = "the host never reported its end, so it was refused, interrupted or left running"


def before(ctx: Context, event: Event, reply: Reply) -> None:
    name = session.name_of(event)
    if reply.refusal:
        asked = event.command or " ".join(edit.path for edit in event.edits)
        with ctx.store.transaction():
            ctx.journal("call.denied", None, text=session.excerpt(asked, _COMMAND_CHARS), reason=reply.refusal)
        return
    if any(guard.inside(ctx, path) for path in guard.written(event)):
        _checkpoint_once(ctx, event, reply)
    call: session.State = {"at": clock.now(), "subagent": bool(event.optional("agent_id"))}
    if event.command is not None:
        call["command"] = session.excerpt(event.command, _COMMAND_CHARS)
    else:
        intent, checks, paths = edits.expectations(ctx, event)
        if not checks:
            return
        # An edit that failed unreported gets its verdict now, or this one's effect would be taken for its own.
        for earlier in session.read(ctx, name).get("calls", {}).values():
            if set(earlier.get("paths", ())) & set(paths):
                _settle_unreported(ctx, earlier["action"])
        must_change = any(edit.content is None for edit in event.edits)
        action = acting.intend(ctx, intent, expect=checks, deadline=CALL_SECONDS, must_change=must_change)
        call |= {"action": action.id, "paths": paths}
    with session.changing(ctx, name) as state:
        calls = state.setdefault("calls", {})
        if event.call in calls:  # the same call again, where the host gives no ids
            calls[ids.random("t")] = calls[event.call]
        calls[event.call] = call
        if "command" in call:
            ctx.journal("command.started", None, text=call["command"], session=name)


def _checkpoint_once(ctx: Context, event: Event, reply: Reply) -> None:
    name = session.name_of(event)
    lease = ctx.store.lease(ids.derived("s", ctx.space, name), _CHECKPOINT_SECONDS)  # a parallel edit waits for it
    if lease is None:
        return
    with lease:
        if session.read(ctx, name).get("checkpointed"):
            return
        # Noted first: a workspace too large for the host's time limit must not delay every edit of the turn.
        with session.changing(ctx, name) as state:
            state["checkpointed"] = True
        label = f"Before {event.dialect.title} edited" + (f": {state['prompt'][:120]}" if state.get("prompt") else "")
        try:
            checkpoints.create(ctx, session.excerpt(" ".join(label.split()), 200), None, None)
        except StoreError:
            raise
        except Error as error:
            reply.notices.append(f"perdure: no checkpoint was taken before this edit: {error}")


def after(ctx: Context, event: Event, reply: Reply) -> None:
    name, ending = session.name_of(event), event.dialect.ending(event)
    call = session.read(ctx, name).get("calls", {}).get(event.call, {})
    why = _first_and_last(ending.why)
    edited: list[str] = []
    if "action" in call:
        action = decisions.settle(ctx, call["action"], None, why if ending.how in ("failed", "interrupted") else None)
        edited = call["paths"] if action else []
        if not action and ending.how == "succeeded":
            reply.context.append(f"perdure read the file after this edit. {action.message} ({ids.short(action.id)})")
    command = session.excerpt(event.command or "", _COMMAND_CHARS)
    if command and ending.how == "interrupted":
        _record_unknown(ctx, command, f"interrupted: {why}")
    with session.changing(ctx, name) as state:
        state.get("calls", {}).pop(event.call, None)
        if edited or ending.how == "failed":
            state["worked_at"] = clock.now()
        for path in edited:
            session.keep_last(state, "edited", path, 8)
        if command:
            _record_ending(ctx, state, command, Ending(ending.how, why), name)
    if command and ending.how == "failed":
        writes.remember(ctx, f"The command `{command}` failed: {why}", kind="event")
    if event.dialect.summary_mark and is_after_a_silent_compaction(ctx, event):
        reply.context.append(turns.briefing_text(ctx))


def _record_ending(ctx: Context, state: session.State, command: str, ending: Ending, name: str) -> None:
    ctx.journal(f"command.{ending.how}", None, text=command, reason=ending.why or None, session=name)
    short = " ".join(command.split())[:100]
    if ending.how == "failed":
        session.keep_last(state, "failing", short, 3)
    elif ending.how == "succeeded" and short in state.get("failing", ()):
        state["failing"].remove(short)


def _first_and_last(report: str) -> str:
    """A failure's report starts with the exit status, and its cause is most often on the last line."""
    lines = [line for line in session.excerpt(report[:2000], 2000).splitlines()[:1] if line]
    last = session.excerpt(report[-8000:], 8000).splitlines()[-1:]
    return session.excerpt(": ".join(one[:200] for one in dict.fromkeys([*lines, *last])), 400)


def _record_unknown(ctx: Context, command: str, why: str) -> None:
    """Nobody can tell how far the command got, which is what an `unknown` action says to the operator."""
    action = acting.intend(ctx, f"Run `{command}`", expect=(), deadline=CALL_SECONDS)
    decisions.settle(ctx, action, None, why)


def _settle_unreported(ctx: Context, action_id: str) -> None:
    from perdure.store.tables import actions

    if (row := actions.TABLE.get(ctx.store, action_id)) and row.status == "running":
        try:
            decisions.settle(ctx, action_id, None, _UNREPORTED)
        except NotFound:  # forgotten meanwhile
            return


def close_unreported(ctx: Context, name: str, *, subagents: bool) -> None:
    """End the calls that the host began and never reported on. A subagent's may outlast the turn."""
    left = session.read(ctx, name).get("calls", {})
    for key, call in left.items():
        if call["subagent"] and not subagents:
            continue
        if "action" in call:
            _settle_unreported(ctx, call["action"])
        with session.changing(ctx, name) as state:
            if state.get("calls", {}).pop(key, None) and "command" in call:
                _record_unknown(ctx, call["command"], _UNREPORTED)
                _record_ending(ctx, state, call["command"], Ending("interrupted", _UNREPORTED), name)


def is_after_a_silent_compaction(ctx: Context, event: Event) -> bool:
    """True once for each compaction, on a host that sends no event after one."""
    name, mark = session.name_of(event), event.dialect.summary_mark
    if mark is None or not (state := session.read(ctx, name)).get("may_compact"):
        return False
    tail, size = event.transcript_tail(state.get("transcript", 0))
    found = tail.rfind(mark)
    # The host writes its history out again at times, old summary and all.
    summary = ids.derived("s", tail[found : found + 2000].partition(b'"')[0]) if found >= 0 else state.get("summary")
    with session.changing(ctx, name) as state:
        is_new = state.pop("may_compact", None) == "manual" or summary != state.get("summary")
        state |= {"transcript": size, "summary": summary} | ({"recalled": []} if is_new else {})
    return is_new
