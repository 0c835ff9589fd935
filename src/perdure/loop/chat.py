"""A conversation with the operator, on the same ticks as a task. A turn ends with the model's answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from perdure.authority.context import Context
from perdure.continuity import restoring
from perdure.errors import NotFound
from perdure.loop import extraction, narration, signals, starting, state, tick
from perdure.loop.reports import Progress
from perdure.loop.starting import Choices
from perdure.loop.state import Run, Tick
from perdure.loop.task import Task
from perdure.memory import chat, reads
from perdure.records import Checkpoint, Memory
from perdure.system import limits, secrets
from perdure.system.text import required

_THREAD = "chat"
_UNDOS_KEPT = 20


def _set(run: Run, **changes: object) -> None:
    run.row.state |= changes


class Chat:
    def __init__(self, ctx: Context, task: Task | None, choices: Choices, progress: Progress) -> None:
        ctx.require_operator("chat")
        with state.turn(ctx, progress):
            self.run, self.proposer = starting.chat_run(ctx, task, choices, progress)
        self.ctx = ctx
        self._has_changed = False  # the workspace, in this turn

    def history(self) -> list[str]:
        """What the operator has said, oldest first."""
        said = reads.every(self.ctx, "observation", "stated", None)
        return [one.text for one in said if one.thread == _THREAD and one.speaker == "user"]

    def say(self, text: str) -> Tick:
        required(text, "the message", limits.TEXT_CHARS)
        self.proposer.heard, self._has_changed, self.run.rounds_taken = secrets.mask(text), False, 0
        chat.add_messages(self.ctx, [{"role": "user", "content": text}], _THREAD, None)
        self._change(signals.start_over)
        return self.go_on()

    def go_on(self) -> Tick:
        """Until the model answers, or something needs the operator."""
        while True:
            taken = tick.take(self.run, self.proposer)
            if taken.checkpoint and not self._has_changed:
                self._has_changed = True
                earlier = self.run.row.state.get("undo", [])
                self._change(partial(_set, undo=[*earlier, taken.checkpoint][-_UNDOS_KEPT:]))
            if taken.stop and not (taken.stop.status == "answered" and self.proposer.heard):
                return taken

    def _change(self, change: Callable[[Run], None]) -> None:
        with self.run.turn():
            self.run.reload()
            change(self.run)
            self.run.save()

    def undo(self) -> Checkpoint:
        """Put the workspace back as it was before the last turn that changed it."""
        with self.run.turn():
            self.run.reload()
            if not (earlier := self.run.row.state.get("undo")):
                raise NotFound("no turn of this chat has changed the workspace")
            restored = restoring.restore(self.ctx, earlier.pop(), ())
            self.run.row.state["note"] = "The operator undid your last changes to the workspace."
            self.run.save()
        return restored

    def extract(self) -> list[Memory]:
        return extraction.extract(self.ctx, self.proposer.dialogue(), self.proposer.model)

    def story(self) -> list[str]:
        self.run.reload()
        return narration.story(self.run)

    def close(self) -> None:
        self.proposer.close()
