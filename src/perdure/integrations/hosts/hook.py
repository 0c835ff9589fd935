"""`perdure hook HOST`: one event in, one reply out, and exit code 0 whatever happens.

Every event is a new process, so each step imports only what it needs.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from perdure.authority.context import Context, open_context, valid_name
from perdure.errors import BadInput, Error, TooLarge
from perdure.integrations import hosts
from perdure.integrations.hosts.dialect import Event, Reply
from perdure.store import location
from perdure.system import limits, settings
from perdure.system.text import decode, one_line

_OPTIONS = ("--store", "--agent", "--scope", "--workspace")
_EVENT_BYTES = 64 * limits.MIB
_STORE_SECONDS = 0.6  # for a locked store, since the user waits too
_HANDLERS = {"before": "calls", "after": "calls", "stop": "stop"}  # the rest are in `turns`


def main(words: Sequence[str]) -> None:
    """Never returns. Once the reply is out nothing is left to save, so the interpreter's slow shutdown is skipped."""
    hook = _Hook()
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
        host, options = _arguments(words)
        event = self._event = Event(hosts.named(host), _payload())
        if event.moment is None or (event.moment in ("before", "after") and not (event.command or event.edits)):
            return
        if event.moment == "before":
            from perdure.integrations.hosts import guard

            # Decided first, so that it stands when the store cannot be opened.
            self._reply.refusal = guard.operators_command(event)
        ctx = _open(event, options)
        try:
            if event.moment == "before":
                self._reply.refusal = self._reply.refusal or guard.protected_file(ctx, event)
            handlers = import_module(f"{hosts.__name__}.{_HANDLERS.get(event.moment, 'turns')}")
            getattr(handlers, event.moment)(ctx, event, self._reply)
        finally:
            ctx.store.close()

    def warn(self, why: str) -> None:
        from perdure.system import secrets

        warning = f"perdure: this event was not recorded: {one_line(secrets.mask(why), 600)}"
        self._reply.notices.append(warning)
        with contextlib.suppress(Exception):
            print(warning, file=sys.stderr, flush=True)

    def leave(self) -> None:
        try:
            answer = self._event.dialect.encode(self._event, self._reply) if self._event else None
            answer = answer or ({"systemMessage": self._reply.notices[0]} if self._reply.notices else {})
            print(json.dumps(answer), flush=True)
        finally:
            os._exit(0)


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

    workspace, scope = options.get("workspace"), option("scope")
    start = settings.folder_path(workspace or event.cwd, "the workspace")
    if not start.is_dir():
        raise BadInput(f"{start} does not exist; if the project moved, run `perdure install` in it again")
    store = location.find(options.get("store"), start=start)
    ctx = open_context(option("agent") or "default", store, workspace, "agent", None, wait=_STORE_SECONDS)
    return ctx.scoped(valid_name(scope, "--scope")) if scope else ctx
