"""A worker process: it binds to the daemon, does one assignment while it sends heartbeats, and says how that ended.

The assignment is to run a task, or else upkeep: what `wake` would do for an agent, done when it falls due.
With a model, it is to consolidate the agent's chats.
"""

from __future__ import annotations

import io
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perdure import browser
from perdure.actions import recovery
from perdure.authority import approvals
from perdure.authority.context import Context, Meaning, open_context
from perdure.briefing import upkeep
from perdure.checkpoints import extraction
from perdure.checks.pool import Pool
from perdure.errors import Error
from perdure.loop import consolidation, runner
from perdure.loop import task as tasks
from perdure.loop.reports import END_OF_A_PLAN, Progress, RunReport, TickReport, by_whom
from perdure.loop.runner import Choices
from perdure.loop.task import Task
from perdure.service import queries
from perdure.service.daemon import protocol
from perdure.service.daemon.protocol import Assignment, Ending
from perdure.service.queries import RunRow
from perdure.store import location
from perdure.system import clock, ids, secrets
from perdure.system.text import count, one_line

_CHUNK_CHARS = 16_000
_REASON_CHARS = 1000
_SLICE_SECONDS = 30.0


class Link:
    """A bound connection to the daemon."""

    def __init__(self, socket_path: Path, nonce: str) -> None:
        self._socket = protocol.connect(socket_path, None)
        self._lines = self._socket.makefile("rb")
        self._sending = threading.Lock()
        self._replies: queue.SimpleQueue[protocol.Message] = queue.SimpleQueue()
        self._active_at = time.monotonic()
        self.is_stopping = False
        self.send("bind", nonce=nonce)
        self.assignment = Assignment(**protocol.accepted(json.loads(self._lines.readline()))["assignment"])
        for job in (self._listen, self._beat):
            threading.Thread(target=job, daemon=True).start()

    def send(self, op: str, **fields: Any) -> None:
        with self._sending:
            self._socket.sendall(protocol.encode(op=op, **fields))

    def started(self, run: str, mail: str | None) -> None:
        """Returns once the daemon has the run on disk, so that no crash makes it begin a second for this cause."""
        self.send("started", run=run, mail=mail)
        protocol.accepted(self._replies.get())

    def alive(self) -> None:
        self._active_at = time.monotonic()

    def log(self, text: str, *, printed: bool = False) -> None:
        self.alive()
        chunk, size = [], 0
        for line in text.splitlines():
            chunk.append(line[:_CHUNK_CHARS] + "\n")
            if (size := size + len(chunk[-1])) > _CHUNK_CHARS:
                self.send("log", text="".join(chunk), printed=printed)
                chunk, size = [], 0
        if chunk:
            self.send("log", text="".join(chunk), printed=printed)

    def stop(self, *_: object) -> None:
        self.is_stopping = True

    def _listen(self) -> None:
        try:
            for message in map(json.loads, self._lines):
                if message.get("op") == "stop":
                    self.stop()
                else:
                    self._replies.put(message)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)  # nobody owns this process any longer

    def _beat(self) -> None:
        while True:
            time.sleep(self.assignment.beat)
            try:
                self.send("beat", quiet=time.monotonic() - self._active_at)
            except OSError:
                return


class _Printed(io.TextIOBase):
    """What function tools print goes to their task's log."""

    def __init__(self, link: Link) -> None:
        self._link, self._mask = link, secrets.StreamMask([])

    def write(self, text: str) -> int:
        self._link.log(self._mask.feed(text), printed=True)
        return len(text)

    def finish(self) -> None:
        self._link.log(self._mask.finish(), printed=True)

    def fileno(self) -> int:
        return 2


class _Logged(Progress):
    def __init__(self, link: Link, mail: str | None) -> None:
        self._link, self._mail = link, mail

    def run_started(self, run: RunReport) -> None:
        self._link.started(run.id, self._mail)
        self._link.log(
            f"Run {ids.short(run.id)} {'resumes' if run.resumed else 'begins'}{by_whom(run)}: {one_line(run.goal.text)}"
        )
        self._link.log(run.notice or "")

    def working(self, text: str) -> None:
        self._link.alive()

    def alive(self) -> None:
        self._link.alive()

    def printed(self, stream: str, text: str) -> None:
        self._link.log(text, printed=True)

    def ticked(self, tick: TickReport) -> None:
        told = [f"Says: {tick.said[:400]}"] if tick.said else []
        told += [f"Flagged: {flag}" for flag in tick.flags]
        if tick.action is None and tick.intent != END_OF_A_PLAN:
            told.append(f"{tick.status.replace('_', ' ').capitalize()}: {tick.intent}")
        done = (one for one in (tick.action, tick.undo, tick.question) if one is not None)
        told += [f"{one.message} ({ids.short(one.id)})" for one in done]
        self._link.log("\n".join(map(one_line, [*told, *tick.notes])))


def _run_task(link: Link) -> Ending:
    given = link.assignment
    assert given.task is not None
    task = tasks.load(given.task)
    os.chdir(task.workspace)  # for function tools
    place = location.find(given.store)
    ctx = open_context(given.agent, place, task.workspace, "operator", "auto").scoped(given.scope)
    with closing(ctx.store):
        return _run(link, ctx, task)


def _run(link: Link, ctx: Context, task: Task) -> Ending:
    given = link.assignment
    unfinished = queries.unfinished_run(ctx.store, ctx.space, ctx.stored_path(task.source.path))
    if given.resume and not unfinished and not given.fresh:
        row = queries.get_run(ctx.store, given.resume)
        goal = row and queries.get_goal(ctx.store, row.goal)
        return Ending(status=goal.status if goal else "abandoned", follows="done", run=given.resume)
    has_failed = unfinished and unfinished.id == given.leave and not _is_reprieved(ctx, unfinished)
    is_left = has_failed or (unfinished and given.is_overdue and _can_wait(ctx, task, unfinished))
    choices = Choices(functions=[browser.Tools], fresh=given.fresh or bool(is_left))
    mail = queries.newest_mail(ctx.store, ctx.agent, ctx.scope)
    return ending_of(runner.carry_out(ctx, task, choices, _Logged(link, mail), lambda: link.is_stopping))


def _is_reprieved(ctx: Context, run: RunRow) -> bool:
    """Whether the step that it stopped at was approved after that. A new run would only ask again."""
    step = queries.approved_step(ctx.store, run)
    return step is not None and step.updated_at > run.state.get("stop", {}).get("at", 0)


def _can_wait(ctx: Context, task: Task, run: RunRow) -> bool:
    """Whether it waits for an approval that the next run will ask for too, since the step's key holds across runs."""
    if run.position >= min(len(run.steps), len(task.steps)) or task.steps[run.position].key is None:
        return False
    row = queries.get_action(ctx.store, run.steps[run.position][0])
    return row is not None and row.status == "blocked" and approvals.is_undecided(row)


def ending_of(report: RunReport) -> Ending:
    if report.status == "done":
        return Ending(status="done", follows="done", run=report.id)
    action = runner.stopper(report)
    if action is None and report.status == "running":
        return Ending(status="stopped", follows="resume", run=report.id)
    unmet = "; ".join(str(one) for one in report.goal.evidence if one.outcome != "held")
    reason = one_line(report.reason or (unmet if action is None else action.message), _REASON_CHARS) or None
    if action is None:
        follows = "retry" if report.status == "unknown" else "failed"  # the goal's checks could not be read
    elif action.status == "running" or action.reason in ("busy", "in_flight"):
        follows = "retry"
    else:
        follows = "failed" if action.status == "refuted" or action.reason in ("denied", "policy") else "wait"
    waits_on = (action.id, action.updated_at.timestamp()) if action is not None and follows == "wait" else None
    return Ending(status=report.status, follows=follows, reason=reason, run=report.id, waits_on=waits_on)


def _do_upkeep(link: Link) -> Ending:
    given = link.assignment
    place = location.find(given.store)
    ending = Ending(status="done", follows="done")
    with closing(place.open()) as store:
        for space in given.spaces:
            if (owner := queries.owner_of(store, space)) and owner[0].name == given.agent and not link.is_stopping:
                ctx = Context(store, owner[0], place.workspace(store), "operator", owner[1], Meaning("auto"))
                due = queries.upkeep_due_at(ctx, given.recheck, now := clock.now())
                link.alive()
                keep_up(ctx, given.recheck, link.log, lambda: link.is_stopping)
                if due <= now and due == queries.upkeep_due_at(ctx, given.recheck, now) and not link.is_stopping:
                    ending = Ending(status="stuck", follows="retry", reason="what was due is still due")
    return ending


def keep_up(ctx: Context, interval: float, log: Callable[[str], None], stop: Callable[[], bool]) -> None:
    """`interval` is that between rechecks, or 0 for none."""
    for row in queries.open_attempts(ctx):
        if recovery.settle_if_orphaned(ctx, row.id) and (settled := queries.get_action(ctx.store, row.id)):
            log(f"settled the action {ids.short(row.id)} as {settled.status}")
    extraction.drain(ctx)
    if not interval:
        return
    # Those that are nearly due go along, or facts learnt a second apart would each get a worker of their own.
    pool = Pool(_SLICE_SECONDS, patient=True, stop=stop)
    if changed := upkeep.run(ctx, pool, unless_within=interval / 2).facts.changed:
        log(f"a recheck changed {count(len(changed), 'memory', 'memories')}")


def _consolidate(link: Link) -> Ending:
    given = link.assignment

    def goes_on() -> bool:
        link.alive()
        return not link.is_stopping

    ctx = open_context(given.agent, location.find(given.store), None, "operator", "auto")
    with closing(ctx.store):
        # A turn that the model failed on is left for the operator's own call, or it would be paid for at every pass.
        done = consolidation.run(ctx, given.spaces, given.model, given.budget, failed_too=False, goes_on=goes_on)
    link.log(str(done))
    return Ending(status="done", follows="done")


def main(socket_path: Path, nonce: str) -> None:
    link = Link(socket_path, nonce)
    signal.signal(signal.SIGTERM, link.stop)
    sys.stdout = sys.stderr = printed = _Printed(link)
    try:
        given = link.assignment
        ending = _run_task(link) if given.task else _consolidate(link) if given.model else _do_upkeep(link)
    except Error as error:
        ending = Ending(status="error", follows="retry", reason=one_line(secrets.mask(str(error)), 2000))
    except Exception as error:
        link.log(traceback.format_exc())
        ending = Ending(status="error", follows="retry", reason=secrets.mask(f"internal error: {error!r:.2000}"))
    printed.finish()
    link.send("ended", ending=asdict(ending))
