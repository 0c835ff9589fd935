"""`perdure run`."""

import sys
import time
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.cli import output, render
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.loop import runner
from perdure.loop import task as tasks
from perdure.loop.runner import RunReport, StepReport
from perdure.system import ids

commands = Commands()
_FACTS_SHOWN = 10


class _Quiet:
    """For `--json`: only a child's output is shown, on standard error."""

    def run_started(self, run: RunReport) -> None: ...
    def working(self, number: int | None, text: str) -> None: ...
    def step_ended(self, step: StepReport) -> None: ...

    def printed(self, stream: str, text: str) -> None:
        output.write(sys.stderr, text)


class _Shown:
    """A line for each step as it ends. On a terminal, also a spinner with the time taken and the latest output."""

    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose or not output.console().is_terminal
        self._spinner = Spinner("dots", style="cyan")
        self._doing, self._latest, self._since = "", "", time.monotonic()

    def __rich__(self) -> RenderableType:
        self._spinner.update(text=output.cropped(self._doing, end=f"{time.monotonic() - self._since:.0f}s  "))
        return Group(self._spinner, output.cropped((f"  {self._latest}", "dim")))

    def run_started(self, run: RunReport) -> None:
        output.line(
            (f"{run.agent}: {run.goal.text}", "bold"), (f"  {'resuming ' * run.resumed}run {ids.short(run.id)}", "dim")
        )
        if run.notice:
            output.line((run.notice, "yellow"))
        output.line()

    def working(self, number: int | None, text: str) -> None:
        self._doing, self._latest, self._since = f"{number}. {text}" if number else text, "", time.monotonic()

    def printed(self, stream: str, text: str) -> None:
        lines = text.splitlines()
        self._latest = lines[-1] if lines else ""
        if self._verbose and output.console().is_terminal:
            for line in lines:
                output.line((f"  │ {line}", "dim"))
        elif self._verbose:
            output.write(sys.stderr, text)

    def step_ended(self, step: StepReport) -> None:
        number = f"{step.number}. "
        if step.action is None:
            output.line(output.badge(step.status), (number + step.intent, "dim"))
            return
        render.action(step.action, number)
        for follower in (step.undo, step.question):
            if follower is not None:
                render.action(follower, " " * len(number))


def _variables(pairs: list[str]) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise BadInput(f"--var takes NAME=VALUE, and `{malformed[0]:.80}` has no =")
    return dict(pair.split("=", 1) for pair in pairs)


@commands
def run(
    call: Invocation,
    task: Annotated[str, typer.Argument(metavar="TASK", help="A TOML file, or a folder that holds task.toml.")],
    fresh: Annotated[bool, typer.Option("--fresh", help="Leave the unfinished run, and start a new one.")] = False,
    var: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a variable.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="On a terminal, show all that steps print.")] = False,
) -> int:
    """Carry out a task, or resume its unfinished run.

    Example: perdure run examples/release --var tag=7
    """
    call.require_operator("run")
    loaded = tasks.load(task, _variables(var or []))
    ctx = call.context(workspace=loaded.workspace, task_agent=loaded.agent, start=loaded.workspace)
    if call.json:
        report = runner.run(ctx, loaded, _Quiet(), fresh=fresh)
        output.document(report)
        return render.exit_code(report.status)
    shown = _Shown(verbose=verbose)
    if output.console().is_terminal:
        with Live(shown, console=output.console(), transient=True, refresh_per_second=10, redirect_stderr=False):
            report = runner.run(ctx, loaded, shown, fresh=fresh)
    else:
        report = runner.run(ctx, loaded, shown, fresh=fresh)
    for step in report.steps:
        if step.action is None:
            shown.step_ended(step)
    _conclusion(call, ctx, report)
    return render.exit_code(report.status)


def _conclusion(call: Invocation, ctx: Context, report: RunReport) -> None:
    output.line()
    output.line(output.badge("done" if report.status == "done" else "not_met"), (f"Goal: {report.goal.text}", "bold"))
    last = [step for step in report.steps if step.action is not None][-1:]
    stoppers = [one for step in last for one in (step.question, step.undo, step.action) if one is not None]
    stopper = next((one for one in stoppers if one.status == report.status), None)
    for evidence in report.goal.evidence if stopper is None else ():
        output.line(" " * output.BADGE_WIDTH, (str(evidence), "dim" if evidence.outcome == "held" else ""))
    _known(Agent(ctx), report)
    if report.status != "done":
        output.line()
        for advice in render.next_move(call, ctx, stopper) if stopper is not None else ():
            output.line(advice)
        output.line("Run the task again to resume it; verified steps are not repeated. --fresh starts a new run.")


def _known(agent: Agent, report: RunReport) -> None:
    checks = [check for step in report.steps if step.action is not None for check in step.action.checks]
    keys = dict.fromkeys(check["fact"] for check in checks if "fact" in check)
    if facts := [fact for key in keys if (fact := agent.get(key))]:
        output.line()
        output.line((f"What {report.agent} now knows", "bold"))
        for fact in facts[:_FACTS_SHOWN]:
            render.memory(fact)
        if len(facts) > _FACTS_SHOWN:
            output.line((f"and {len(facts) - _FACTS_SHOWN:,} more facts", "dim"))
