"""Notices of what waits for a person or has failed, and their delivery: at least once, by a command or a webhook."""

from __future__ import annotations

import asyncio
import contextlib
import html
import json
import shlex
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path

from perdure.authority.context import Context
from perdure.checks import connections, references
from perdure.checks.reading import Unreadable
from perdure.errors import StoreError
from perdure.loop.options import Notify
from perdure.review import pending
from perdure.service.daemon.files import DaemonFiles
from perdure.service.daemon.served_task import ServedTask, pause_after
from perdure.system import children, clock, ids, secrets, threads
from perdure.system.text import one_line

_FAILURES_TOLD = 3
_REPEAT_SECONDS = 3_600
_COMMAND_SECONDS = 30.0
_WEBHOOK_SECONDS = 10.0
_MOST_WAITING = 1_000
_MOST_REMEMBERED = 10_000
TRIES = 20  # about an hour
_IN_BULK = ("memory", "doubt")  # an import or one fallen premise makes many


@dataclass(frozen=True, kw_only=True)
class Notice:
    id: str  # the same for the same need, so that a receiver can drop a repeat
    kind: str
    message: str
    agent: str | None
    scope: str | None = None
    task: str | None = None
    subject: str | None = None


def whose(ctx: Context) -> str:
    return shlex.join(["--agent", ctx.agent.name, *(["--scope", ctx.scope] if ctx.scope else [])])


def in_space(ctx: Context) -> Iterator[Notice]:
    with ctx.store.transaction(write=False):
        waiting = pending.records(ctx, [ctx.space])
    for name, record in waiting:
        kind = pending.KINDS[name]
        if (occasion := kind.occasion(record)) is not None:
            verb = "approve" if "approve" in kind.commands else "why"
            command = f"perdure {verb} {ids.short(record.id)} {whose(ctx)}"
            yield Notice(
                id=ids.derived("n", name, kind.topic(record), *occasion),
                kind=name,
                message=one_line(f"{ctx.agent.name}: {kind.line(record)[:1000]}. To look or decide: {command}"),
                agent=ctx.agent.name,
                scope=ctx.scope,
                subject=record.id,
            )


@dataclass(frozen=True, kw_only=True)
class TaskEnding:
    """How a task's last worker or turn ended."""

    name: str
    agent: str | None
    scope: str | None
    how_to_look: str
    status: str
    reason: str | None
    run: str | None
    at: float
    has_failed: bool  # for good
    failures: int  # in a row, each of which was tried again
    failing_since: float | None
    problem: str | None = None  # why it cannot be started at all


def about(task: TaskEnding) -> Notice | None:
    """A task that goes on failing is told of once an hour."""
    streak: object = (task.failing_since, (task.at - (task.failing_since or 0)) // _REPEAT_SECONDS)
    if task.problem:
        kind, text, streak = "broken", f"cannot be served: {task.problem}", (task.problem, task.at)
    elif task.has_failed:
        kind, text = "failed", f"failed: {task.reason or task.status.replace('_', ' ')}"
    elif task.failures >= _FAILURES_TOLD:
        kind = "failing"
        text = f"has failed {task.failures} times in a row, and is still tried: {task.reason or task.status}"
    else:
        return None
    return Notice(
        id=ids.derived("n", kind, task.name, streak),
        kind=kind,
        message=one_line(f"The task {task.name} {text}. To look: {task.how_to_look}"),
        agent=task.agent,
        scope=task.scope,
        task=task.name,
        subject=None if task.problem else task.run,
    )


def about_task(task: ServedTask, scope: str | None) -> Notice | None:
    status, run, at, _ = task.record.last or ("", None, 0, 0)
    return about(
        TaskEnding(
            name=task.name,
            agent=task.agent,
            scope=scope,
            how_to_look=f"perdure logs {shlex.quote(task.name)}",
            status=status,
            reason=task.reason,
            run=run,
            at=at,
            has_failed=bool(task.record.failed_run),
            failures=task.failures,
            failing_since=task.record.failing_since,
            problem=task.problem,
        )
    )


def key_of(notice: Notice, notify: Notify) -> str:
    """By which it is remembered as told."""
    return ids.derived("", notice.id, repr(notify))


def failure(trouble: str, tries: int) -> str:
    return f"notify failed{', for good' * (tries == TRIES)}: {trouble}"


@dataclass
class _Outbox:
    notify: Notify
    folder: Path
    waiting: dict[str, Notice] = field(default_factory=dict)
    sender: asyncio.Task[None] | None = None


class Notifier:
    def __init__(self, files: DaemonFiles, log: Callable[[str], None]) -> None:
        self._files, self._log = files, log
        self._outboxes: dict[str, _Outbox] = {}
        self._told: dict[str, None] = {}
        self._is_closing = False
        self.sent = self.failures = 0
        with contextlib.suppress(StoreError, TypeError):  # the worst that comes of it is a repeat
            self._told = dict.fromkeys(files.read("told") or ())

    def post(self, notice: Notice, notify: Notify, folder: Path) -> None:
        outbox = self._outboxes.setdefault(repr((notify, notify.command and folder)), _Outbox(notify, folder))
        key = key_of(notice, notify)
        if key not in self._told and len(outbox.waiting) < _MOST_WAITING and not self._is_closing:
            outbox.waiting.setdefault(key, notice)
            if outbox.sender is None or outbox.sender.done():
                outbox.sender = asyncio.create_task(self._send_all(outbox))

    async def _send_all(self, outbox: _Outbox) -> None:
        tries = 0
        while outbox.waiting:
            keys, notice = next_of(outbox.waiting)
            trouble = await asyncio.to_thread(send, outbox.notify, outbox.folder, notice, lambda: self._is_closing)
            if trouble is None:
                self.sent += 1
                self._remember(keys)
            else:
                self.failures, tries = self.failures + 1, tries + 1
                self._log(failure(trouble, tries))
                if tries < TRIES:
                    await asyncio.sleep(pause_after(tries))
                    continue
            tries = 0
            for key in keys:
                del outbox.waiting[key]

    def _remember(self, keys: list[str]) -> None:
        self._told |= dict.fromkeys(keys)
        for old in [*islice(self._told, max(0, len(self._told) - _MOST_REMEMBERED))]:
            del self._told[old]
        with contextlib.suppress(StoreError):
            self._files.write("told", [*self._told])

    async def close(self, seconds: float) -> None:
        """What is not delivered by then is found again by the next daemon."""
        if senders := [outbox.sender for outbox in self._outboxes.values() if outbox.sender]:
            await asyncio.wait(senders, timeout=seconds)
        self._is_closing = True
        for sender in senders:
            sender.cancel()


def next_of(waiting: dict[str, Notice]) -> tuple[list[str], Notice]:
    key, first = next(iter(waiting.items()))
    if first.kind not in _IN_BULK:
        return [key], first
    keys = [key for key, one in waiting.items() if (one.kind, one.agent) == (first.kind, first.agent)]
    more = f" (and {len(keys) - 1} more of this kind; see perdure status)" if keys[1:] else ""
    return keys, replace(first, message=first.message + more)


def send(notify: Notify, folder: Path, notice: Notice, stop: Callable[[], bool] = bool) -> str | None:
    """Why it could not be delivered, if it could not."""
    fields = asdict(notice) | {"message": secrets.mask(notice.message), "at": clock.moment(clock.now()).isoformat()}
    known: list[str] = []
    try:
        if notify.command is not None:
            return _run(notify.command, folder, fields, stop)
        return threads.within(_WEBHOOK_SECONDS, lambda: _post(notify, fields, known))
    except TimeoutError:
        return "it timed out"
    except Exception as error:  # the HTTP client has several families of them, and none may stop the sender
        return secrets.mask(str(error) if isinstance(error, Unreadable | OSError) else repr(error), known)


def _run(
    command: children.CommandLine, folder: Path, fields: dict[str, str | None], stop: Callable[[], bool]
) -> str | None:
    env = {f"PERDURE_NOTICE_{name.upper()}": fields[name] or "" for name in ("kind", "message", "agent", "subject")}
    printed = bytearray()

    def keep(data: bytes) -> None:
        printed.extend(data)
        del printed[:-300]

    with tempfile.TemporaryFile() as notice:
        notice.write(json.dumps(fields).encode() + b"\n")
        notice.seek(0)
        with children.start(command, cwd=folder, env=env, stdin=notice.fileno()) as child:
            code = child.wait(_COMMAND_SECONDS, keep, keep, stop)
    return f"{children.exit_text(code)} {' '.join(printed.decode(errors='replace').split())}" if code else None


def _post(notify: Notify, fields: dict[str, str | None], known: list[str]) -> str | None:
    assert notify.url is not None
    url = notify.url if isinstance(notify.url, str) else references.read_env(dict(notify.url), known)
    known.append(url)
    headers = {"Idempotency-Key": str(fields["id"])}
    if notify.token:
        headers["Authorization"] = references.read_env({"prefix": "Bearer ", **notify.token}, known)
    # Slack shows `text`, and reads <!channel> in it as markup. The message may quote what came from outside.
    body = fields | {"text": html.escape(str(fields["message"]), quote=False)}
    with (
        connections.client_for(url, _WEBHOOK_SECONDS) as client,
        client.stream("POST", url, json=body, headers=headers) as reply,
    ):
        return None if reply.is_success else f"the webhook answered HTTP {reply.status_code}"
