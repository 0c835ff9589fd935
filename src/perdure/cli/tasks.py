"""`perdure run`."""

from typing import Annotated

import typer

from perdure import browser
from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.cli import output, progress, render
from perdure.cli.arguments import flag, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.loop import runner, signals
from perdure.loop import task as tasks
from perdure.loop.reports import RunReport, Usage
from perdure.loop.starting import Choices
from perdure.system import clock, ids
from perdure.system.text import count

commands = Commands()
_FACTS_SHOWN = 10
_TROUBLES = ("malformed", "empty", "cut_off", "rate_limits", "timeouts", "server_errors", "sleeps")

ModelName = Annotated[str | None, option("MODEL", "PROVIDER:MODEL, a local server's URL, or scripted:FILE.")]
NoSandbox = Annotated[bool, flag("--no-sandbox", "Let a model's commands run with no sandbox and no approval.")]


def variables(pairs: list[str]) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise BadInput(f"--var takes NAME=VALUE, and `{malformed[0]:.80}` has no =")
    return dict(pair.split("=", 1) for pair in pairs)


@commands
def run(
    call: Invocation,
    task: Annotated[str, typer.Argument(metavar="TASK", help="A TOML file, or a folder that holds task.toml.")],
    stray: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", hidden=True)] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Leave the unfinished run, and start a new one.")] = False,
    var: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a variable.")] = None,
    model: ModelName = None,
    max_rounds: Annotated[int | None, option("N", "Stop after this many rounds; the run can be resumed.")] = None,
    no_sandbox: NoSandbox = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="On a terminal, show all that steps print.")] = False,
) -> int:
    """Carry out a task, or resume its unfinished run: by its steps, by a model, or by the program after --."""
    call.require_operator("run")
    if stray:
        raise BadInput(f"`{stray[0]:.80}` is one argument too many; a program goes after --")
    choices = Choices(
        functions=[browser.Tools],
        model=model,
        command=call.command or None,
        fresh=fresh,
        max_rounds=max_rounds,
        no_sandbox=no_sandbox,
    )
    loaded = tasks.load(task, variables(var or []))
    ctx = call.context(workspace=loaded.workspace, task_agent=loaded.agent, start=loaded.workspace)
    if call.json:
        report = runner.carry_out(ctx, loaded, choices, progress.Quiet())
        output.document(report)
        return render.exit_code(report.status)
    shown = progress.Shown(verbose=verbose)
    with shown.live():
        report = runner.carry_out(ctx, loaded, choices, shown)
    for step in report.steps:
        if step.action is None:
            progress.step(step)
    _conclusion(call, ctx, report)
    return render.exit_code(report.status)


def _conclusion(call: Invocation, ctx: Context, report: RunReport) -> None:
    if report.latest or report.steps:
        output.line()
    output.line(output.badge("done" if report.status == "done" else "not_met"), (f"Goal: {report.goal.text}", "bold"))
    stopper = runner.stopper(report)
    for evidence in report.goal.evidence if stopper is None else ():
        output.line(" " * output.BADGE_WIDTH, (str(evidence), "dim" if evidence.outcome == "held" else ""))
    if report.proposer != "steps":
        output.line(" " * output.BADGE_WIDTH, (spent(report.usage), "dim"))
    _known(Agent(ctx), report)
    if report.status == "done":
        return
    output.line()
    if report.reason:
        output.line(f"Stopped: {report.reason}.")
    if stopper is not None and report.latest[-1].tool == "ask":
        output.line(f"To answer:  {call.spell(ctx, 'send', 'ANSWER')}  or approve|deny {ids.short(stopper.id)}")
    else:
        for advice in render.next_move(call, ctx, stopper) if stopper is not None else ():
            output.line(advice)
    if report.proposer == "steps" and not report.steps:
        output.line("The task has no steps. Have --model MODEL work on it, or a program after --.")
    elif (report.reason or "").endswith(signals.OF_THE_BUDGET):
        output.line("Raise the task's [budget] and run it again to resume it. --fresh starts a new run.")
    else:
        output.line("Run the task again to resume it; verified steps are not repeated. --fresh starts a new run.")


def spent(usage: Usage) -> str:
    told = [f"{count(usage.rounds, 'round')} in {clock.span(usage.seconds)}"]
    if usage.input_tokens:
        told.append(f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached), {usage.output_tokens:,} out")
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
