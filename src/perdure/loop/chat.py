"""A conversation with the operator, on the same ticks as a task. A turn ends with the model's answer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import restore
from perdure.errors import NotFound
from perdure.loop import fact_extraction, narration, runner, signals, tick
from perdure.loop.base import Tick, turn
from perdure.loop.reports import Progress
from perdure.loop.runner import Choices
from perdure.loop.task import Task
from perdure.memory import chat, reads
from perdure.records import Checkpoint, Memory
from perdure.system import limits, secrets
from perdure.system.text import required

_THREAD = "chat"
_UNDOS_KEPT = 20


class Chat:
    def __init__(self, ctx: Context, task: Task | None, choices: Choices, progress: Progress) -> None:
        ctx.require_operator("chat")
        with turn(ctx, progress):
            self.run, self.proposer = runner.chat_run(ctx, task, choices, progress)
        self.ctx = ctx
        self._has_changed = False  # the workspace, in this turn

    def history(self) -> list[str]:
        """What the operator has said, oldest first."""
        said = reads.every(self.ctx, reads.filter_of(self.ctx, kind="observation", status="stated"))
        return [one.text for one in said if one.thread == _THREAD and one.speaker == "user"]

    def say(self, text: str) -> Tick:
        required(text, "the message", limits.TEXT_CHARS)
        self.proposer.heard, self._has_changed, self.run.rounds_taken = secrets.mask(text), False, 0
        chat.add_messages(self.ctx, [{"role": "user", "content": text}], _THREAD, None)
        with self._changing_run():
            signals.start_over(self.run)
        return self.go_on()

    def go_on(self) -> Tick:
        """Until the model answers, or something needs the operator."""
        while True:
            taken = tick.take(self.run)
            if taken.checkpoint:
                with self._changing_run() as state:
                    self._note_changes(taken.checkpoint, state)
            if taken.stop and not (taken.stop.status == "answered" and self.proposer.heard):
                return taken

    def _note_changes(self, checkpoint: str, state: dict[str, Any]) -> None:
        """Only the paths that the model changed, so that an undo leaves the operator's own edits."""
        if paths := [change.path for change in checkpoints.diff(self.ctx, checkpoint, ())]:
            turns = state.get("undo", [])
            first, earlier = turns.pop() if self._has_changed and turns else (checkpoint, [])
            state["undo"] = [*turns, [first, sorted({*earlier, *paths})]][-_UNDOS_KEPT:]
            self._has_changed = True

    @contextmanager
    def _changing_run(self) -> Iterator[dict[str, Any]]:
        with self.run.turn():
            self.run.reload()
            yield self.run.row.state
            self.run.save()

    def undo(self) -> Checkpoint:
        """Put back the files that the last turn to change any has changed."""
        with self._changing_run() as state:
            if not state.get("undo"):
                raise NotFound("no turn of this chat has changed the workspace")
            checkpoint, paths = state["undo"].pop()
            if differing := [one.path for one in checkpoints.diff(self.ctx, checkpoint, ()) if one.path in paths]:
                restored = restore.restore(self.ctx, checkpoint, differing)
                state["note"] = "The operator undid your last changes to the workspace."
                return restored
        raise NotFound("what the last turn changed is as it was already")

    def extract(self) -> list[Memory]:
        return fact_extraction.extract(self.ctx, self.proposer.dialogue(), self.proposer.model)

    def story(self) -> list[str]:
        self.run.reload()
        return narration.story(self.run)

    def close(self) -> None:
        self.proposer.close()
