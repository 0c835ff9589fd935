"""What needs a person, in words and as data."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from perdure.authority.context import Context
from perdure.browser import control
from perdure.review import overview
from perdure.service.daemon.served_task import Served
from perdure.system import clock, ids
from perdure.system.text import one_line

_FAILURES_TOLD = 3
_REPEAT_SECONDS = 3_600
_QUOTE_CHARS = 300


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
    seen = overview.overview(ctx, clock.now())

    def notice(kind: str, subject: str, text: str, command: str, *version: object) -> Notice:
        whose = shlex.join(["--agent", ctx.agent.name, *(["--scope", ctx.scope] if ctx.scope else [])])
        return Notice(
            id=ids.derived("n", kind, subject, *version),
            kind=kind,
            message=one_line(
                f"{ctx.agent.name}: {text[:1000]}. To look or decide: perdure {command} {ids.short(subject)} {whose}"
            ),
            agent=ctx.agent.name,
            scope=ctx.scope,
            subject=subject,
        )

    for action in (one for one in seen.needs_you if one.scope == ctx.scope):
        if action.status == "unknown":
            yield notice("unknown", action.id, action.message, "why", action.attempts)
        else:
            text = action.message + (f". It would run: {action.command}" if action.command else "")
            yield notice("approval", action.id, text, "approve", action.attempts, action.reason, action.command)
    for memory in (one for one in seen.pending if one.scope == ctx.scope):
        yield notice("memory", memory.id, f"a memory from outside waits: {memory.text!r:.{_QUOTE_CHARS}}", "approve")
    for memory in (one for one in seen.unsure if one.doubt and one.scope == ctx.scope):
        yield notice("doubt", memory.id, f"{memory.text!r:.{_QUOTE_CHARS}} is in doubt: {memory.doubt}", "why")
    for goal in (one for one in seen.proposed_goals if one.scope == ctx.scope):
        yield notice("goal", goal.id, f"a goal is proposed: {goal.text!r:.{_QUOTE_CHARS}}", "approve")
    for document in seen.proposals:
        what = "a change to its identity" if document.kind == "identity" else f"the packet {document.name}"
        yield notice(document.kind, document.id, f"{what} is proposed", "approve")
    for question in (control.public(ctx, row) for row in control.questions(ctx)):
        if question.fact:
            yield notice("question", question.id, f"the packet {question.packet} needs {question.fact}", "why")
        elif not question.taken:
            yield notice("question", question.id, f"a page waits for a person, for {question.challenge}", "why")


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
