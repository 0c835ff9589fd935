"""`perdure run`, and a run on the screen: a line for each tick, and on a terminal a spinner with the latest output."""

import sys
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Annotated

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from perdure import browser
from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.cli import output, render
from perdure.cli import report as screen
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.loop import hosts, runner, signals
from perdure.loop import task as tasks
from perdure.loop.reports import END_OF_A_PLAN, Progress, RunReport, StepReport, TickReport, Usage, by_whom
from perdure.loop.runner import Choices
from perdure.records import Action
from perdure.review import account
from perdure.store.tables import goals
from perdure.system import clock, ids
from perdure.system.text import count, one_line

commands = Commands(for_operator=True)
_FACTS_SHOWN = 10
_TROUBLES = ("malformed", "empty", "cut_off", "refused", "rate_limits", "timeouts", "server_errors", "sleeps")

TaskPath = Annotated[str, argument("TASK", "A TOML file, a folder that holds task.toml, or a Markdown checklist.")]
ModelName = Annotated[str | None, option("MODEL", "PROVIDER:MODEL, a local server's URL, or scripted:FILE.")]
NoSandbox = Annotated[bool, flag("--no-sandbox", "Let a model's commands run with no sandbox and no approval.")]


class QuietProgress(Progress):
    """For `--json`: only a child's output is shown, on standard error."""

    def printed(self, stream: str, text: str) -> None:
        output.write(sys.stderr, text)


class ShownProgress(Progress):
    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose or not output.console().is_terminal
        self._spinner = Spinner("dots", style="cyan")
        self._doing, self._latest, self._since = "", "", time.monotonic()

    def __rich__(self) -> RenderableType:
        self._spinner.update(
            text=output.cropped(self._doing, end=f"{time.monotonic() - self._since:.0f}s  ").__rich__()
        )
        return Group(self._spinner, output.cropped((f"  {self._latest}", "dim")))

    def live(self) -> AbstractContextManager[object]:
        if not output.console().is_terminal:
            return nullcontext()
        return Live(self, console=output.console(), transient=True, refresh_per_second=10, redirect_stderr=False)

    def run_started(self, run: RunReport) -> None:
        about = f"  {'resuming ' * run.resumed}run {ids.short(run.id)}{by_whom(run)}"
        output.line((f"{run.agent}: {run.goal.text}", "bold"), (about, "dim"))
        if run.notice:
            output.line((run.notice, "yellow"))
        output.line()
        for earlier in run.steps:
            if earlier.action is not None:
                show_step(earlier)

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

    def set_aside(self, item: str, why: str) -> None:
        output.line(output.badge("set_aside"), item, (f"  {why}", "dim"))

    def ticked(self, tick: TickReport) -> None:
        if tick.said:
            output.line(output.badge("says"), (one_line(" ".join(tick.said.split()), 400), "italic"))
        show_flags(tick)
        ends_a_plan = tick.tool == "done" and tick.intent == END_OF_A_PLAN and not tick.notes
        if not ends_a_plan:  # which is told by the conclusion
            number = "" if tick.tool == "program" else f"{tick.step or tick.number}. "  # a round has its own
            show_outcome(tick, number)


def show_step(one: StepReport) -> None:
    if one.action is None:
        output.line(output.badge(one.status), (f"{one.number}. {one.intent}", "dim"))
    else:
        render.action(one.action, f"{one.number}. ")


def show_flags(tick: TickReport) -> None:
    for warning in tick.flags:
        output.line(output.badge("flagged"), warning)


def show_outcome(tick: TickReport, number: str = "") -> None:
    if tick.action is not None and tick.action.undone and tick.tool == "program":
        output.line(output.badge("taken_back"), *render.headline(replace(tick.action, undone=False))[1:])
    elif tick.action is not None:
        render.action(tick.action, number)
    else:
        output.line(output.badge("ran" if tick.status == "ok" else tick.status), number + tick.intent)
        if tick.tool in ("remember", "propose_goal") and tick.output:  # its status is in what came back
            output.line(output.UNDER + " " * len(number), (tick.output, "dim"))
    for follower in (tick.undo, tick.question):
        if follower is not None:
            render.action(follower, " " * len(number))
    for note in tick.notes:
        output.line(output.UNDER + " " * len(number), note)


def variables(pairs: list[str]) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise BadInput(f"--var takes NAME=VALUE, and `{malformed[0]:.80}` has no =")
    return dict(pair.split("=", 1) for pair in pairs)


@commands
def run(
    call: Invocation,
    task: TaskPath,
    stray: Annotated[list[str] | None, argument("[-- COMMAND...]", hidden=True)] = None,
    fresh: Annotated[bool, flag("--fresh", "Leave the unfinished run, and start a new one.")] = False,
    var: Annotated[list[str] | None, option("NAME=VALUE", "Set a variable.")] = None,
    model: ModelName = None,
    host: Annotated[
        str | None, option("HOST", f"{', '.join(hosts.HOSTS)}: run it unattended, with any words after --.", "--with")
    ] = None,
    max_rounds: Annotated[int | None, option("N", "Stop after this many rounds; the run can be resumed.")] = None,
    no_sandbox: NoSandbox = False,
    verbose: Annotated[bool, flag("--verbose", "On a terminal, show all that steps print.", "-v")] = False,
) -> int:
    """Carry out a task, or resume its unfinished run: by its steps, by a model, or by the program after --."""
    if stray:
        raise BadInput(f"`{stray[0]:.80}` is one argument too many; a program goes after --")
    choices = Choices(
        functions=[browser.Tools],
        model=model,
        command=call.command or None,
        host=host,
        fresh=fresh,
        max_rounds=max_rounds,
        no_sandbox=no_sandbox,
    )
    loaded = tasks.load(task, variables(var or []))
    ctx = call.context(workspace=loaded.workspace, task_agent=loaded.agent, start=loaded.workspace)
    if call.json:
        report = runner.carry_out(ctx, loaded, choices, QuietProgress())
        output.document(report)
        return render.exit_code(report.status)
    shown = ShownProgress(verbose=verbose)
    with shown.live():
        report = runner.carry_out(ctx, loaded, choices, shown)
    for step in report.steps:
        if step.action is None:
            show_step(step)
    _conclusion(call, ctx, report)
    return render.exit_code(report.status)


def _conclusion(call: Invocation, ctx: Context, report: RunReport) -> None:
    if report.latest or report.steps:
        output.line()
    stopper = runner.stopper(report)
    if report.items:
        screen.show(call, ctx, account.of(ctx, goals.RUNS.find(ctx.store, report.id, ctx.spaces)))
    else:
        _outcome(ctx, report, stopper)
    if report.status != "done":
        _what_next(call, ctx, report, stopper)


def _outcome(ctx: Context, report: RunReport, stopper: Action | None) -> None:
    output.line(output.badge("done" if report.status == "done" else "not_met"), (f"Goal: {report.goal.text}", "bold"))
    for evidence in report.goal.evidence if stopper is None else ():
        output.line(output.UNDER, (str(evidence), "dim" if evidence.outcome == "held" else ""))
    if report.proposer != "steps":
        output.line(output.UNDER, (spent(report.usage), "dim"))
    _known(Agent(ctx), report)


def _what_next(call: Invocation, ctx: Context, report: RunReport, stopper: Action | None) -> None:
    output.line()
    if report.reason and not report.items:
        output.line(f"Stopped: {report.reason}.")
    if stopper is not None and report.latest[-1].tool == "ask":
        output.line(f"To answer:  {call.spell(ctx, 'send', 'ANSWER')}  or approve|deny {ids.short(stopper.id)}")
    else:
        for advice in render.next_move(call, ctx, stopper) if stopper is not None else ():
            output.line(advice)
    if report.proposer == "steps" and report.items:
        output.line(
            "The backlog is stored. Work on it with --with claude-code, or in a coding agent that has the hooks."
        )
    elif report.proposer == "steps" and not report.steps:
        output.line("The task has no steps. Have --model MODEL work on it, or a program after --.")
    elif (report.reason or "").endswith(signals.OF_THE_BUDGET):
        output.line("Raise the task's [budget] and run it again to resume it. --fresh starts a new run.")
    elif report.items:
        output.line("Run the task again to resume it; what was set aside gets another turn. --fresh starts a new run.")
    else:
        output.line("Run the task again to resume it; verified steps are not repeated. --fresh starts a new run.")


def spent(usage: Usage) -> str:
    told = [f"{count(usage.rounds, 'round')} in {clock.span(usage.seconds)}"]
    if usage.input_tokens:
        told.append(f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached), {usage.output_tokens:,} out")
    told += [account.dollars(usage.cost)] if usage.cost is not None else []
    told += [f"{name.replace('_', ' ')}: {times:,}" for name in _TROUBLES if (times := getattr(usage, name))]
    return "; ".join(told)


def _known(agent: Agent, report: RunReport) -> None:
    actions = [step.action for step in report.steps] + [tick.action for tick in report.latest]
    checks = [check for action in actions if action is not None for check in action.checks]
    keys = dict.fromkeys(check["fact"] for check in checks if "fact" in check)
    if facts := [fact for key in keys if (fact := agent.get(key))]:
        output.line()
        output.line((f"What {report.agent} now knows", "bold"))
        for fact in facts[:_FACTS_SHOWN]:
            render.memory(fact)
        if len(facts) > _FACTS_SHOWN:
            output.line((f"and {len(facts) - _FACTS_SHOWN:,} more facts", "dim"))
