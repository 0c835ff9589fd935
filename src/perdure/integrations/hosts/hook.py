"""`perdure hook HOST`: one event in, one reply out, and exit code 0 whatever happens.

Every event is a new process. So what each one does is laid out here, and imports a module only once it needs it.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Sequence

from perdure.authority.context import Context, open_context, valid_name
from perdure.errors import BadInput, Error, StoreError, TooLarge
from perdure.integrations import hosts
from perdure.integrations.hosts import session
from perdure.integrations.hosts.events import Ending, Event, Host, Reply, call_key, text_of
from perdure.store import location
from perdure.system import clock, limits, plugins, secrets, settings
from perdure.system.text import decode, one_line

_OPTIONS = ("--store", "--agent", "--scope", "--workspace")
_EVENT_BYTES = 64 * limits.MIB
_STORE_SECONDS = 0.6  # for a locked store, since the user waits too
_FORGOTTEN_SECONDS = 7 * 86_400


def main(words: Sequence[str]) -> None:
    """Never returns. Once the reply is out nothing is left to save, so the interpreter's slow shutdown is skipped."""
    hook = _Hook()
    sys.stdout = sys.stderr  # what a plugin prints is no part of the reply
    try:
        hook.handle(words)
    except BaseException as error:  # a host takes most other exit codes, and any traceback, for a refusal or a fault
        if os.environ.get("PERDURE_DEBUG") and not isinstance(error, Error):
            sys.excepthook(type(error), error, error.__traceback__)
        hook.warn(str(error) if isinstance(error, Error) else f"internal error: {error!r}")
    hook.leave()


class _Hook:
    def __init__(self) -> None:
        self._event: Event | None = None
        self._reply = Reply()

    def handle(self, words: Sequence[str]) -> None:
        name, options = _arguments(words)
        host, payload = hosts.named(name), _payload()
        with _calling(host):
            event = self._event = Event(host, payload)
        if event.moment is None or (event.moment in ("before", "after") and not (event.command or event.edits)):
            return
        if event.moment == "batch" and not host.never_ran(event):
            return
        if event.moment == "before":
            from perdure.integrations.hosts import shell

            # Decided first, so that it stands when the store cannot be opened.
            self._reply.refusal = shell.operators_command(event)
        ctx = _open(event, options)
        with contextlib.closing(ctx.store):
            _HANDLERS[event.moment](ctx, event, self._reply)

    def warn(self, why: str) -> None:
        warning = f"perdure: this event was not recorded: {one_line(secrets.mask(why), 600)}"
        self._reply.notices.append(warning)
        with contextlib.suppress(Exception):
            print(warning, file=sys.stderr, flush=True)

    def leave(self) -> None:
        try:
            answer = self._encode(self._event) if self._event else None
            answer = answer or ({"systemMessage": self._reply.notices[0]} if self._reply.notices else {})
            print(json.dumps(answer), file=sys.__stdout__, flush=True)
        finally:
            os._exit(0)

    def _encode(self, event: Event) -> object:
        try:
            with _calling(event.host):
                return json.loads(json.dumps(event.host.encode(event, self._reply)))
        except Error as error:  # a denial in the usual form is better than none
            self._reply.notices.append(f"perdure: {error}")
            return Host().encode(event, self._reply)


def _calling(host: Host) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if host.name in hosts.NAMES else plugins.running(host.name)


def start(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import briefing, handover

    name, elsewhere = session.name_of(event), []
    for row in session.every(ctx):
        silence = clock.now() - row.created_at
        if row.name == name and event.optional("source") == "compact":
            continue  # its calls go on
        if row.name == name or silence > session.CALL_SECONDS:
            _close_unreported(ctx, row.name, subagents=True)
        else:  # a session that crashed, or one that is still at work
            elsewhere += [call for call in (row.value or {}).get("calls", {}).values() if "command" in call]
        if silence > _FORGOTTEN_SECONDS:
            with session.changing(ctx, row.name) as state:
                state.clear()
    if {"recalled", "file_notes"} & session.read(ctx, name).keys():
        with session.changing(ctx, name) as state:
            state |= {"recalled": [], "file_notes": []}
    reply.context.append(briefing.text(ctx, elsewhere))
    handover.begin(ctx, name)


def subagent(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import briefing

    if text := briefing.for_subagent(ctx):
        reply.context.append(text)


def prompt(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts.prompt import begin_turn, typed

    name, said = session.name_of(event), typed(text_of(event.payload, "prompt"))
    # A subagent's prompt is a model's words, and a round's is perdure's own briefing.
    if said is None or event.optional("agent_id") or os.environ.get("PERDURE_ROUND"):
        return
    _close_unreported(ctx, name, subagents=False)
    _brief_after_compaction(ctx, event, reply)
    begin_turn(ctx, name, said, reply)


def before(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import shell

    paths = [] if reply.refusal else shell.written(event)
    if paths:
        from perdure.integrations.hosts import guard

        reply.refusal = guard.protected_file(ctx, event)
    if reply.refusal:
        session.deny_call(ctx, event, reply.refusal)
        return
    if any(session.inside(ctx, path) for path in paths):
        _checkpoint_once(ctx, event, reply)
        if event.host.hears_before_a_call:
            _tell_of_files(ctx, event, reply)
    if event.command is not None:
        session.begin_call(ctx, event, command=session.excerpt(event.command, session.COMMAND_CHARS))
    else:
        from perdure.integrations.hosts import edits

        edits.begin_edit(ctx, event)


def after(ctx: Context, event: Event, reply: Reply) -> None:
    with _calling(event.host):
        said = event.host.ending(event)
        ending = Ending(said.how, session.first_and_last(said.why), str(said.output))
    call = session.open_calls(ctx, session.name_of(event)).get(event.call, {})
    command, edited = session.excerpt(event.command or "", session.COMMAND_CHARS), []
    is_cut_off = command and ending.how == "interrupted"
    if "action" in call or is_cut_off:
        from perdure.integrations.hosts import edits

        if "action" in call and edits.end_edit(ctx, call["action"], ending, reply):
            edited = call["paths"]
        if is_cut_off:
            edits.record_unknown(ctx, command, f"interrupted: {ending.why}")
    _record_end(ctx, event, ending, command, edited)
    if command and ending.how == "failed":
        from perdure.memory import writes

        writes.remember(ctx, f"The command `{command}` failed: {ending.why}", kind="event")
    _brief_after_compaction(ctx, event, reply)
    if not event.host.hears_before_a_call:
        _tell_of_files(ctx, event, reply)


def batch(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import edits

    reasons = {call_key(call): session.excerpt(why, 200) for call, why in event.host.never_ran(event).items()}
    edits.close_refused(ctx, session.name_of(event), reasons)


def compact(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import handover

    handover.before_compaction(ctx, event)


def stop(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import handover
    from perdure.store.tables import goals

    name = session.name_of(event)
    _close_unreported(ctx, name, subagents=False)
    handover.end_turn(ctx, event, event.host.last_message(event))
    if event.optional("permission_mode") == "plan" or _is_waiting(event):
        return
    if rows := [row for row in goals.in_force(ctx.store, ctx.spaces) if not row.terms.run]:
        from perdure.integrations.hosts.stop import hold_back

        hold_back(ctx, name, rows, reply)


def end(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import handover

    _close_unreported(ctx, session.name_of(event), subagents=True)
    handover.end_session(ctx, event)


_HANDLERS = {
    handler.__name__: handler for handler in (start, prompt, before, after, batch, subagent, compact, stop, end)
}


def _record_end(ctx: Context, event: Event, ending: Ending, command: str, edited: list[str]) -> None:
    name, outcome = session.name_of(event), None
    if command and ending.how != "interrupted":
        from perdure.integrations.hosts import learning, outcomes

        outcome = outcomes.Outcome(event.command or "", event.cwd, ending)
    with session.changing(ctx, name) as state:
        session.end_call(state, event.call, edited)
        if command:
            session.record_ending(ctx, command, ending, name)
        if outcome:
            outcomes.note(ctx, state, outcome)
    if outcome:
        learning.learn(ctx, name, outcome)


def _tell_of_files(ctx: Context, event: Event, reply: Reply) -> None:
    from perdure.integrations.hosts import file_notes, shell

    file_notes.tell(ctx, event, shell.written(event), reply)


def _is_waiting(event: Event) -> bool:
    """Whether the model stops to wait for a task, whose end will wake it. A server has no end to wait for."""
    if not (lines := event.host.background(event)):
        return False
    from perdure.integrations.hosts import purposes, shell_syntax

    tasks = ([*map(purposes.task_of, shell_syntax.commands(line, event.cwd))] for line in lines)
    return not all(any(task and task.purpose == "run" for task in found) for found in tasks)


def _checkpoint_once(ctx: Context, event: Event, reply: Reply) -> None:
    with session.first_edit(ctx, event) as label:
        if label is None:
            return
        from perdure.checkpoints import manage as checkpoints

        try:
            checkpoints.create(ctx, label, None, None)
        except StoreError:
            raise
        except Error as error:
            reply.notices.append(f"perdure: no checkpoint was taken before this edit: {error}")


def _close_unreported(ctx: Context, name: str, *, subagents: bool) -> None:
    """End the calls that the host began and never reported on. A subagent's may outlast the turn."""
    if left := {key: call for key, call in session.open_calls(ctx, name).items() if subagents or not call["subagent"]}:
        from perdure.integrations.hosts import edits

        edits.close_unreported(ctx, name, left)


def _brief_after_compaction(ctx: Context, event: Event, reply: Reply) -> None:
    if session.is_after_a_silent_compaction(ctx, event):
        from perdure.integrations.hosts import briefing

        reply.context.append(briefing.text(ctx))


def _arguments(words: Sequence[str]) -> tuple[str, dict[str, str]]:
    names, options, rest = [], {}, iter(words)
    for word in rest:
        flag, has_value, value = word.partition("=")
        if flag in _OPTIONS:
            options[flag[2:]] = value if has_value else next(rest, "")
        elif word != "--json":
            names.append(word)
    if len(names) != 1:
        raise BadInput(f"usage: perdure hook {'|'.join(hosts.NAMES)} [{' X] ['.join(_OPTIONS)} X]")
    return names[0], options


def _payload() -> dict[str, object]:
    if sys.stdin is None or sys.stdin.isatty():
        raise BadInput("a hook reads its host's event from standard input; `perdure install HOST` sets that up")
    data = sys.stdin.buffer.read(_EVENT_BYTES + 1)
    if len(data) > _EVENT_BYTES:
        raise TooLarge(f"the event has more than {_EVENT_BYTES:,} bytes")
    try:
        payload = json.loads(decode(data) or "")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the event is not JSON ({error})") from None
    if not isinstance(payload, dict):
        raise BadInput("the event is not a JSON object")
    return payload


def _open(event: Event, options: dict[str, str]) -> Context:
    def option(name: str) -> str | None:
        return options.get(name, os.environ.get(f"PERDURE_{name.upper()}") or None)

    options = {name: value for name, value in options.items() if name not in settings.given_by_a_task()}
    workspace, scope = options.get("workspace"), option("scope")
    start = settings.folder_path(workspace or event.cwd, "the workspace")
    if not start.is_dir():
        raise BadInput(f"{start} does not exist; if the project moved, run `perdure install` in it again")
    store = location.find(options.get("store"), start=start)
    name = option("agent") or "default"
    ctx = open_context(name, store, workspace, "agent", None, wait=_STORE_SECONDS, asker=event.cwd)
    ctx.origin.session = event.session
    return ctx.scoped(valid_name(scope, "--scope")) if scope else ctx
