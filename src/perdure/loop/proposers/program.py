"""Another program as a proposer. Each round is one action, whose checks are the goal's."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from perdure.actions.commands import Command
from perdure.actions.request import Request
from perdure.actions.tools import Outcome
from perdure.authority.context import Context
from perdure.briefing import wake as briefing
from perdure.checks.base import Check
from perdure.documents import inbox
from perdure.errors import BadInput
from perdure.loop import judgement, prompts
from perdure.loop.base import Proposal, Proposer, Run, Stop, Tick
from perdure.sharing import intake
from perdure.store.tables.actions import ActionRow
from perdure.system import children, clock, sandbox
from perdure.system.sandbox import Sandbox
from perdure.system.text import one_line, quoted

_BRIEFING_TOKENS = 3000
_LAST_WORDS_CHARS = 1500
_FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 300.0


class Program(Proposer):
    default_rounds = 10
    patience = 3
    keeps_checkpoints = True

    def __init__(self, run: Run, command: children.CommandLine) -> None:
        self._run, self._command, self._briefing = run, children.command_line(command, "the program"), ""
        self.name = one_line(children.shown(command), 120)
        program = "sh" if isinstance(command, str) else command[0]
        if not shutil.which(str(run.ctx.workspace / program) if "/" in program else program):
            raise BadInput(f"{program} is not a program that can be run from the workspace {run.ctx.workspace}")
        if run.policy.sandbox and (why := sandbox.why_unavailable()):
            raise BadInput(f"the task asks for a sandbox, and {why}; install it, or pass --no-sandbox")

    def _key(self, back: int = 0) -> str:
        return f"{self._run.row.id}:round:{self._run.row.state.get('round', 0) + 1 - back}"

    def is_midway(self) -> bool:
        return self._run.action_for(self._key()) is not None

    def recall(self, tick: Tick) -> None:
        run, goal = self._run, tick.goal
        if self.is_midway() or goal is None:
            return
        self._pause()
        if run.is_stopping():
            tick.stop = Stop("running")
            return
        if not run.is_for(goal):  # the briefing starts with what its checks see now
            tick.stop = judgement.judge(run, goal).stop
        intake.take_in(run.as_model)  # under the task's policy, since the model may have written a shared file
        woken = briefing.wake(run.ctx, budget=_BRIEFING_TOKENS, about=goal.text, recheck_for=1.0, deliver=False)
        parts = [
            prompts.assignment(run, goal),
            self._last_round(),
            prompts.news(tick),
            woken.text,
            prompts.FOR_A_PROGRAM + prompts.HOW_TO_HAND_OVER * (not run.policy.sandbox),  # which hides the store
        ]
        self._briefing = "\n\n".join(filter(None, parts)) + "\n"

    def _pause(self) -> None:
        """A program that fails at once, on a rate limit or a dead network, would spend its rounds in a moment."""
        run = self._run
        if not (failed := run.row.state.get("failed_rounds")) or not (last := run.action_for(self._key(back=1))):
            return
        apart = min(_FIRST_PAUSE_SECONDS * 2 ** min(failed - 1, 20), _LONGEST_PAUSE_SECONDS)
        if (left := min(apart, last.created_at + apart - clock.now(), run.seconds_left() / 2)) > 0:
            run.progress.working(f"The program failed, so the next round waits {clock.span(math.ceil(left))}")
            until = time.monotonic() + left
            while (left := until - time.monotonic()) > 0 and not run.is_stopping():
                time.sleep(min(left, 0.1))

    def _last_round(self) -> str:
        last = self._run.action_for(self._key(back=1))
        if last is None:
            return ""
        told = ["## The last round", *(f"- {note}" for note in self._run.row.state.get("notes", ()))]
        told += [f"- It ended badly: {quoted(last.error)}"] if last.error else []
        if printed := isinstance(last.result, dict) and last.result.get("stdout", "").strip():
            told.append(f"- Its last words, which nothing has checked: {quoted(printed[-_LAST_WORDS_CHARS:], 2000)}")
        return "\n".join(told) if told[1:] else ""

    def propose(self, tick: Tick) -> Proposal:
        run, goal, key = self._run, tick.goal, self._key()
        assert goal is not None
        intent = f"Round {key.rpartition(':')[2]}: {self.name}"
        # The goal keeps the facts that its checks name, once it is done.
        checks = judgement.checks_of(run, goal)
        specs = ({name: one for name, one in check.spec.items() if name != "fact"} for check in checks)
        is_current = run.is_judged or not run.is_for(goal)
        request = Request(
            intent=intent,
            tool=_Round(run, self._command, self._briefing, tick.notes),
            checks=[Check.stored(spec) for spec in specs],
            key=key,
            repeatable=True,
            in_flight=0,  # it works in the workspace, and its processes are ended with it
            pins=goal.pins,
            baseline=goal.evidence[: len(goal.terms.done)] if is_current and goal.evidence else None,
        )
        return Proposal(
            tool="program",
            intent=intent,
            request=request,
            key=key,
            earlier=run.action_for(key),
            claims_done=True,
            trusted=True,
            runs_commands=True,
        )

    def update(self, tick: Tick) -> None:
        if tick.action is not None and (tick.action.error or "").startswith("could not start"):
            tick.stop = Stop("not_met", tick.action.error)

    def save(self, tick: Tick) -> None:
        run = self._run
        if tick.action is None:
            return
        run.spend(rounds=1)
        failed = run.row.state.get("failed_rounds", 0) + 1 if tick.action.error else 0
        run.row.state |= {"round": run.row.state.get("round", 0) + 1, "notes": tick.notes, "failed_rounds": failed}
        if tick.proposed.earlier is None:
            inbox.deliver(run.ctx, tick.mail)


class _Round(Command):
    """The program, with the briefing on its standard input and in a file that lasts as long as the round."""

    def __init__(self, run: Run, command: children.CommandLine, text: str, notes: list[str]) -> None:
        super().__init__(
            command,
            timeout=run.budget.timeout,
            variables=run.variables,
            hidden=run.credentials,
            echo=run.progress.printed,
        )
        self._run, self._text, self._notes = run, text, notes

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="perdure-") as folder:
            path = Path(os.path.realpath(folder)) / "briefing.md"
            path.write_text(self._text, encoding="utf-8")
            with path.open("rb") as text:
                self.stdin, self.sandbox = text.fileno(), lambda: self._enclosure(path)
                self.environment = {"PERDURE_BRIEFING": str(path), "PERDURE_ROUND": self.key.rpartition(":")[2]}
                outcome = super().attempt(ctx, row, stop)
        if ctx.store.put_back():  # `git clean -x` takes it with all else that is ignored
            self._notes.append("The round deleted perdure's store. It was written again, without settings and logs.")
        return outcome

    def _enclosure(self, briefing_file: Path) -> Sandbox | None:
        walls = self._run.policy.enclose(self._run.ctx.ground)
        return walls and replace(walls, readable=[*walls.readable, str(briefing_file)])
