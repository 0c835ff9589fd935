"""A run on the screen as it goes: a line for each tick, and on a terminal a spinner with the latest output."""

import sys
import time
from contextlib import AbstractContextManager, nullcontext

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from perdure.cli import output, render
from perdure.loop.reports import Progress, RunReport, StepReport, TickReport
from perdure.system import ids
from perdure.system.text import one_line

_UNDER = " " * output.BADGE_WIDTH


class Quiet(Progress):
    """For `--json`: only a child's output is shown, on standard error."""

    def printed(self, stream: str, text: str) -> None:
        output.write(sys.stderr, text)


class Shown(Progress):
    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose or not output.console().is_terminal
        self._spinner = Spinner("dots", style="cyan")
        self._doing, self._latest, self._since = "", "", time.monotonic()

    def __rich__(self) -> RenderableType:
        self._spinner.update(text=output.cropped(self._doing, end=f"{time.monotonic() - self._since:.0f}s  "))
        return Group(self._spinner, output.cropped((f"  {self._latest}", "dim")))

    def live(self) -> AbstractContextManager[object]:
        if not output.console().is_terminal:
            return nullcontext()
        return Live(self, console=output.console(), transient=True, refresh_per_second=10, redirect_stderr=False)

    def run_started(self, run: RunReport) -> None:
        by = "" if run.proposer == "steps" else f", by {'a simulated model' if run.simulated else run.proposer}"
        about = f"  {'resuming ' * run.resumed}run {ids.short(run.id)}{by}"
        output.line((f"{run.agent}: {run.goal.text}", "bold"), (about, "dim"))
        if run.notice:
            output.line((run.notice, "yellow"))
        output.line()
        for earlier in run.steps:
            if earlier.action is not None:
                step(earlier)

    def working(self, text: str) -> None:
        self._doing, self._latest, self._since = text, "", time.monotonic()

    def printed(self, stream: str, text: str) -> None:
        lines = text.splitlines()
        self._latest = lines[-1] if lines else ""
        if self._verbose and output.console().is_terminal:
            for line in lines:
                output.line((f"  │ {line}", "dim"))
        elif self._verbose:
            output.write(sys.stderr, text)

    def ticked(self, tick: TickReport) -> None:
        if tick.said:
            output.line(output.badge("says"), (one_line(" ".join(tick.said.split()), 400), "italic"))
        flags(tick)
        if (
            tick.tool != "done" or tick.intent != "Check the goal" or tick.notes
        ):  # a plan's end is told by the conclusion
            outcome(tick, "" if tick.tool == "program" else f"{tick.step or tick.number}. ")  # a round has its number


def step(one: StepReport) -> None:
    if one.action is None:
        output.line(output.badge(one.status), (f"{one.number}. {one.intent}", "dim"))
    else:
        render.action(one.action, f"{one.number}. ")


def flags(tick: TickReport) -> None:
    for flag in tick.flags:
        output.line(output.badge("flagged"), flag)


def outcome(tick: TickReport, number: str = "") -> None:
    if tick.action is not None:
        render.action(tick.action, number)
    else:
        output.line(output.badge("ran" if tick.status == "ok" else tick.status), number + tick.intent)
        if tick.tool in ("remember", "propose_goal") and tick.output:  # its standing is in what came back
            output.line(_UNDER + " " * len(number), (tick.output, "dim"))
    for follower in (tick.undo, tick.question):
        if follower is not None:
            render.action(follower, " " * len(number))
    for note in tick.notes:
        output.line(_UNDER + " " * len(number), note)
