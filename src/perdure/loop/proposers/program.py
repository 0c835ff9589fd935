"""Another program as a proposer. Each round is one action, whose checks are the goal's."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure import system
from perdure.actions import transitions, views
from perdure.actions.commands import Command
from perdure.actions.request import Request
from perdure.actions.tools import Outcome
from perdure.actions.verdict import Verdict
from perdure.authority.context import Context
from perdure.briefing import wake as briefing
from perdure.checks.base import Check
from perdure.documents import handovers, inbox
from perdure.errors import BadInput
from perdure.loop import hosts, judgement, lessons, prompts
from perdure.loop.base import Proposal, Proposer, Run, Stop, Tick
from perdure.loop.meter import Meter
from perdure.records import Action
from perdure.review.account import what_changed
from perdure.sharing import intake
from perdure.store.tables import memories
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.goals import GoalRow
from perdure.system import children, clock, sandbox
from perdure.system.sandbox import Sandbox
from perdure.system.text import one_line, quoted

_BRIEFING_TOKENS = 3000
_LAST_WORDS_CHARS = 1500
_FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 300.0
_LONGEST_LIMIT_SECONDS = 86_400  # that a usage limit is waited out, where the task has no time budget
_LEARNED_KEPT = 10
_SESSIONS_KEPT = 8
_MOST_UNMEASURED = 3  # rounds in a row that were cut off before they said what they had used


class Program(Proposer):
    default_rounds = 10
    patience = 3
    keeps_checkpoints = True

    def __init__(self, run: Run, command: children.CommandLine) -> None:
        self._run, self._command, self._briefing = run, children.command_line(command, "the program"), ""
        self.name = one_line(children.shown(command), 120)
        program = "sh" if isinstance(command, str) else command[0]
        if not children.find_program(program, run.ctx.workspace):
            raise BadInput(f"{program} is not a program that can be run from the workspace {run.ctx.workspace}")
        if run.policy.sandbox and (why := sandbox.why_unavailable()):
            mend = "install it" if system.LINUX else "run it there"
            raise BadInput(f"the task asks for a sandbox, and {why}; {mend}, or pass --no-sandbox")
        hosts.require_measurable(self._command, run.budget)

    def _key(self, back: int = 0) -> str:
        return f"{self._run.row.id}:round:{self._run.row.state.get('round', 0) + 1 - back}"

    def is_midway(self) -> bool:
        return self._run.action_for(self._key()) is not None

    def recall(self, tick: Tick) -> None:
        run, goal = self._run, tick.goal
        if self.is_midway() or goal is None:
            return
        if stop := self._pause() or (Stop("running") if run.is_stopping() else None):
            tick.stop = stop
            return
        if not (run.is_for(goal) or goal.terms.name):  # the briefing starts with what its checks see now
            tick.stop = judgement.judge(run, goal).stop
        intake.take_in(run.as_model)  # under the task's policy, since the model may have written a shared file
        woken = briefing.wake(run.ctx, budget=_BRIEFING_TOKENS, about=goal.text, recheck_for=1.0, deliver=False)
        commands = prompts.HOW_TO_HAND_OVER + prompts.HOW_TO_PROPOSE * bool(run.items)
        parts = [
            prompts.assignment(run, goal),
            lessons.text(run, goal) if goal.terms.name else self._last_round(),
            prompts.news(tick),
            woken.text,
            prompts.FOR_A_PROGRAM + commands * (not run.policy.sandbox),  # which hides the store
        ]
        self._briefing = "\n\n".join(filter(None, parts)) + "\n"

    def _pause(self) -> Stop | None:
        """A program that fails at once, on a usage limit or a dead network, would spend its rounds in a moment."""
        run = self._run
        if not (failed := run.row.state.get("failed_rounds")) or not (last := run.action_for(self._key(back=1))):
            return None
        apart = min(_FIRST_PAUSE_SECONDS * 2 ** min(failed - 1, 20), _LONGEST_PAUSE_SECONDS)
        left, why = min(apart, last.created_at + apart - clock.now(), run.seconds_left() / 2), "The program failed"
        if limit := run.row.state.get("limit"):
            left, why = max(left, limit["until"] - clock.now()), "The program met a usage limit"
            room = run.seconds_left() if run.budget.time else limit["since"] + _LONGEST_LIMIT_SECONDS - clock.now()
            if left >= room:
                del run.row.state["limit"]  # whoever runs it again may have raised it
                until = f" until {clock.stamp(limit['until'])}" if limit["until"] else ""
                return Stop(
                    "not_met", f"a usage limit lasts{until}, beyond {'the time budget' if run.budget.time else 'a day'}"
                )
        run.wait(left, f"{why}, so the next round waits")
        return None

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
        number = int(key.rpartition(":")[2])
        intent = f"Round {number}: {goal.terms.name or self.name}"
        # The goal keeps the facts that its checks name, once it is done.
        checks = judgement.checks_of(run, goal)
        specs = ({name: one for name, one in check.spec.items() if name != "fact"} for check in checks)
        is_current = run.is_judged or not run.is_for(goal)
        request = Request(
            intent=intent,
            tool=_Round(run, goal, self._command, self._briefing, tick.notes),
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
            round=number,
            earlier=run.action_for(key),
            claims_done=True,
            trusted=True,
            runs_commands=True,
        )

    def update(self, tick: Tick) -> None:
        run, found = self._run, tick.inspection
        if tick.action is None or (row := run.action_for(self._key())) is None:
            return
        if row.status == "unknown" and not row.checks:  # the checkpoint shows what it did, so nobody need be asked
            transitions.conclude(run.ctx, row, Verdict("unchecked", "error"), [])
        with run.ctx.store.transaction():
            transitions.describe(
                run.ctx, row, what_changed(found.changed) + ", and was taken back" * found.is_taken_back
            )
            # Its checks may have held only by an edit that has been put back.
            is_lost = found.tampered and tick.judgement and not all(one.held for one in tick.judgement.findings)
            if (found.is_taken_back or is_lost) and row.status == "verified":
                transitions.mark_taken_back(run.ctx, row, by=tick.checkpoint)
        tick.action = views.public(run.ctx, row, replayed=tick.action.replayed)
        tick.is_limited, tick.learned = "limited_until" in _usage(row), self._learned(row.created_at)
        if (row.error or "").startswith("could not start"):
            tick.stop = Stop("not_met", row.error)
        elif why := self._why_unmeasured(row):
            run.notice = f"{why[0].upper()}{why[1:]}."
            tick.stop = tick.stop or Stop("not_met", why)

    def _learned(self, since: float) -> list[str]:
        ctx = self._run.ctx
        notes = [row for row in handovers.every(ctx) if "session" not in row.value][:1]
        kept = memories.newest(ctx.store, [ctx.space], memories.KINDS_BUT_EVENTS, _LEARNED_KEPT)
        return [row.id for row in notes if row.created_at >= since] + [
            row.id for row in kept if row.created_at >= since
        ]

    def _why_unmeasured(self, row: ActionRow) -> str | None:
        """A budget that is not measured bounds nothing. A round that fails at once has used nothing, though."""
        run = self._run
        usage = run.budget.priced(_usage(row))
        needed = [
            name
            for name, field in (("tokens", "input_tokens"), ("cost", "cost"))
            if getattr(run.budget, name) and field not in usage
        ]
        was_cut_off = not isinstance(row.result, dict) or row.result.get("exit") is None
        if not needed or (row.error and not was_cut_off):
            return None
        if was_cut_off and run.row.state.get("unmeasured", 0) + 1 < _MOST_UNMEASURED:
            return None
        mend = (
            run.budget.HOW_TO_PRICE
            if "output_tokens" in usage
            else "start a coding agent with --with, or leave that budget out"
        )
        what = "was cut off before it reported" if was_cut_off else "did not report"
        return f"the budget's `{needed[0]}` cannot be measured, since the program {what} any; {mend}"

    def save(self, tick: Tick) -> None:
        run, state = self._run, self._run.row.state
        if tick.action is None:
            return
        usage = run.budget.priced(_usage(tick.action))
        resets_at = usage.pop("limited_until", 0)
        state |= {"sessions": usage.pop("sessions")} if "sessions" in usage else {}
        run.spend(rounds=not tick.is_limited or bool(tick.inspection.changed), rate_limits=tick.is_limited, **usage)
        since = state.pop("limit", {}).get("since", clock.now())
        state |= {"limit": {"since": since, "until": resets_at}} if tick.is_limited else {}
        failed = state.get("failed_rounds", 0) + 1 if tick.action.error else 0
        state |= {"round": state.get("round", 0) + 1, "notes": tick.notes, "failed_rounds": failed}
        state["unmeasured"] = 0 if usage else state.get("unmeasured", 0) + 1
        if tick.proposed.earlier is None:
            inbox.deliver(run.ctx, tick.mail)


def _usage(action: ActionRow | Action) -> dict[str, Any]:
    return action.result.get("usage", {}) if isinstance(action.result, dict) else {}


class _Round(Command):
    """The program, with the briefing on its standard input and in a file that lasts as long as the round."""

    def __init__(self, run: Run, goal: GoalRow, command: children.CommandLine, text: str, notes: list[str]) -> None:
        super().__init__(
            hosts.capped(command, run.budget.cost and run.budget.cost - (run.usage.cost or 0)),
            timeout=run.budget.timeout,
            variables=run.variables,
            hidden=run.credentials,
            echo=run.progress.printed,
        )
        self._run, self._item, self._text, self._notes = run, goal.terms.name, text, notes

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="perdure-") as folder:
            path = Path(os.path.realpath(folder)) / "briefing.md"
            path.write_text(self._text, encoding="utf-8")
            with path.open("rb") as text:
                self.stdin, self.sandbox = text.fileno(), lambda: self._enclosure(path)
                self.environment = {"PERDURE_BRIEFING": str(path), "PERDURE_ROUND": self.key.rpartition(":")[2]}
                self.environment |= {"PERDURE_ITEM": self._item or "", "PERDURE_WORKSPACE": str(ctx.workspace)}
                self.translate = (meter := Meter(self._run.row.state.get("sessions"))).feed
                outcome = super().attempt(ctx, row, stop)
        if (result := outcome.value) and (
            usage := meter.conclude(result["stdout"], result["stderr"], failed=bool(result["exit"]))
        ):
            result["usage"] = usage  # with the verdict, so that a kill after it loses no cost
            usage |= {"sessions": dict([*meter.sessions.items()][-_SESSIONS_KEPT:])} if meter.sessions else {}
        if ctx.store.put_back():  # `git clean -x` takes it with all else that is ignored
            self._notes.append("The round deleted perdure's store. It was written again, without settings and logs.")
        return outcome

    def finish(self, *, keep_processes: bool) -> bool:
        """What one item's round left running could change the files under the next."""
        return super().finish(keep_processes=keep_processes and self._item is None)

    def _enclosure(self, briefing_file: Path) -> Sandbox | None:
        walls = self._run.policy.enclose(self._run.ctx.ground)
        return walls and replace(walls, readable=[*walls.readable, str(briefing_file)])
