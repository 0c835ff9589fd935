"""What needs a person, in words and as data."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from perdure.authority.context import Context
from perdure.review import pending
from perdure.service.daemon.served_task import Served
from perdure.system import ids
from perdure.system.text import one_line

_FAILURES_TOLD = 3
_REPEAT_SECONDS = 3_600


@dataclass(frozen=True, kw_only=True)
class Notice:
    id: str  # the same for the same need, so that a receiver can drop a repeat
    kind: str
    message: str
    agent: str | None
    scope: str | None = None
    task: str | None = None
    subject: str | None = None


def in_space(ctx: Context) -> Iterator[Notice]:
    whose = shlex.join(["--agent", ctx.agent.name, *(["--scope", ctx.scope] if ctx.scope else [])])
    with ctx.store.transaction(write=False):
        waiting = pending.records(ctx, [ctx.space])
    for name, record in waiting:
        kind = pending.KINDS[name]
        if (occasion := kind.occasion(record)) is not None:
            command = f"perdure {'approve' if 'approve' in kind.commands else 'why'} {ids.short(record.id)} {whose}"
            yield Notice(
                id=ids.derived("n", name, record.id, *occasion),
                kind=name,
                message=one_line(f"{ctx.agent.name}: {kind.line(record)[:1000]}. To look or decide: {command}"),
                agent=ctx.agent.name,
                scope=ctx.scope,
                subject=record.id,
            )


def about_task(task: Served, scope: str | None) -> Notice | None:
    """A task that goes on failing is told of once an hour."""
    record = task.record
    status, run, at, _ = record.last or ("", None, 0, 0)
    streak: object = (record.failing_since, (at - (record.failing_since or 0)) // _REPEAT_SECONDS)
    if task.problem:
        kind, text, streak = "broken", f"cannot be served: {task.problem}", (task.problem, at)
    elif record.failed_run:
        kind, text = "failed", f"failed: {task.reason or status.replace('_', ' ')}"
    elif task.failures >= _FAILURES_TOLD:
        kind, text = (
            "failing",
            f"has failed {task.failures} times in a row, and is still tried: {task.reason or status}",
        )
    else:
        return None
    return Notice(
        id=ids.derived("n", kind, task.name, streak),
        kind=kind,
        message=one_line(f"The task {task.name} {text}. To look: perdure logs {shlex.quote(task.name)}"),
        agent=task.agent,
        scope=scope,
        task=task.name,
        subject=None if task.problem else run,
    )
