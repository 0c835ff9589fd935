"""Commands that make an action, or decide about one."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

from perdure import system
from perdure.actions import calls
from perdure.actions.commands import Command
from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.cli import completion, output, render
from perdure.cli.arguments import Id, argument, flag, holder_of, option, parse_checks, parse_json
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput, NotFound
from perdure.records import Action
from perdure.review import callers, pending
from perdure.review.pending import Waiting
from perdure.store.tables import actions
from perdure.system import ids

commands = Commands()
IdOrKey = Annotated[
    str | None, argument("[ID]", "An id, or a unique start of one.", autocompletion=completion.record_ids)
]
Key = Annotated[str | None, option("KEY", "The action's key, in place of its id.")]


def _command(call: Invocation, words: list[str] | str, timeout: str | None = None) -> Command:
    def echo(stream: str, text: str) -> None:
        output.write(sys.stderr if call.json or stream == "stderr" else sys.stdout, text)

    # One word that has spaces and names no program is a line for the shell.
    if len(words) == 1 and " " in words[0] and not shutil.which(words[0]):
        words = words[0]
    return Command(words, timeout=timeout, echo=echo)


def _report(call: Invocation, ctx: Context, action: Action) -> int:
    def shown() -> None:
        render.action(action, all_evidence=True)
        for advice in render.next_move(call, ctx, action):
            output.line(advice)

    call.show(action, shown)
    return render.exit_code(action.status)


@commands
def do(
    call: Invocation,
    intent: Annotated[str, argument("INTENT", "What the command is for.")],
    more_checks: Annotated[list[str] | None, argument("[--expect CHECK...] -- COMMAND...", hidden=True)] = None,
    expect: Annotated[list[str] | None, option("CHECK", "What must hold afterwards.")] = None,
    key: Annotated[str | None, option("KEY", "Names this action, so it is not done twice.")] = None,
    repeatable: Annotated[bool, flag("--repeatable", "Another attempt is harmless.")] = False,
    at_most_once: Annotated[bool, flag("--at-most-once", "Only `resolve` allows another attempt.")] = False,
    ensure: Annotated[bool, flag("--ensure", "Skip the command if the checks already hold.")] = False,
    must_change: Annotated[bool, flag("--must-change", "An unchanged world is refuted.")] = False,
    approve: Annotated[bool, flag("--approve", "Wait for `perdure approve` before the attempt.")] = False,
    rebind: Annotated[bool, flag("--rebind", "Let a fact's key move to another probe.")] = False,
    because: Annotated[list[str] | None, option("ID", "A memory that this rests on.")] = None,
    undo: Annotated[str | None, option("COMMAND", "Run by sh if the action is refuted.")] = None,
    timeout: Annotated[str | None, option("TIME", "For the command. Default: 1h.")] = None,
    wait: Annotated[str, option("TIME", "For another process that has the key.")] = "60s",
    in_flight: Annotated[str, option("TIME", "How long a cut-off attempt may still land.")] = "10s",
    workspace: Annotated[str | None, option("FOLDER", "Default: the store's parent.")] = None,
) -> int:
    """Run a command as an action, and let checks give the verdict."""
    if (more_checks and not expect) or not (call.command or expect):
        raise BadInput("write the command after --, as in: perdure do INTENT --expect CHECK -- COMMAND...")
    checks = parse_checks([*(expect or ()), *(more_checks or ())], "--expect")
    command = _command(call, call.command, timeout) if call.command else None
    ctx = call.context(workspace=workspace)
    if workspace is None and Path(os.path.realpath(ctx.workspace)) != Path.cwd():
        output.note(f"Working in the workspace {ctx.workspace}; --workspace . works here.")
    action = calls.act(
        ctx,
        intent,
        command,
        expect=checks,
        key=key,
        because=because or (),
        repeatable=repeatable,
        at_most_once=at_most_once,
        ensure=ensure,
        must_change=must_change,
        approve=approve,
        rebind=rebind,
        wait=wait,
        in_flight=in_flight,
        undo=None if undo is None else _command(call, undo, timeout),
    )
    return _report(call, ctx, action)


def _holder(call: Invocation, id: str | None, key: str | None) -> Context:
    if (id is None) == (key is None):
        raise BadInput("give either an ID or --key")
    if (ctx := call.existing(or_only=True) if id is None else holder_of(call, id)) is None:
        raise NotFound(f"the agent has no actions in the store {call.location()}")
    return ctx


@commands
def action(call: Invocation, id: IdOrKey = None, key: Key = None) -> int:
    """Show one action. The exit code is its verdict's."""
    ctx = _holder(call, id, key)
    return _report(call, ctx, Agent(ctx).action(id, key=key))


@commands
def settle(
    call: Invocation,
    id: IdOrKey = None,
    key: Key = None,
    not_final: Annotated[bool, flag("--not-final", "Only look: leave it running if it has not landed.")] = False,
    result: Annotated[str | None, option("JSON", "What the attempt returned.")] = None,
    error: Annotated[str | None, option("TEXT", "The failure that the attempt reported.")] = None,
) -> int:
    """Run the checks of an action that someone else attempts."""
    given = None if result is None else parse_json(result, "--result")
    ctx = _holder(call, id, key)
    return _report(call, ctx, Agent(ctx).settle(id, given, error=error, key=key, final=not not_final))


@commands.for_operator
def undo(
    call: Invocation,
    id: Id,
    stray: Annotated[list[str] | None, argument("-- COMMAND...", hidden=True)] = None,
) -> int:
    """Run a command that puts back what an action changed."""
    if stray or not call.command:
        raise BadInput("write the command after --, as in: perdure undo ID -- COMMAND...")
    ctx = holder_of(call, id)
    return _report(call, ctx, calls.undo(ctx, id, _command(call, call.command)))


def _decided(call: Invocation, record: Waiting) -> None:
    call.show(record, lambda: render.record(record))


@commands.for_operator
def approve(
    call: Invocation,
    id: Id,
    expires_in: Annotated[str, option("TIME", "How long the approval is good for.")] = "24h",
) -> None:
    """Allow one attempt of a blocked action, or admit a pending memory or identity."""
    ctx = holder_of(call, id)
    _decided(call, record := Agent(ctx).approve(id, expires_in=expires_in))
    if isinstance(record, Action) and not call.json:
        caller = callers.of(ctx, actions.TABLE.find(ctx.store, record.id, ctx.spaces))
        output.line(caller.advice)
        if caller.run and callers.can_be_run(caller.run):
            output.line(f"  {call.spell(ctx, 'run', system.relative(ctx.exact_path(caller.run.task)))}")


@commands.for_operator
def deny(call: Invocation, id: Id) -> None:
    """Refuse a blocked action, or a pending memory or identity."""
    _decided(call, Agent(holder_of(call, id)).deny(id))


@commands.for_operator
def resolve(
    call: Invocation,
    id: Id,
    happened: Annotated[bool, flag("--happened", "It took effect; do not run it again.")] = False,
    did_not_happen: Annotated[bool, flag("--did-not-happen", "It had no effect; it may run again.")] = False,
) -> None:
    """Say whether an unknown or refuted action happened."""
    if happened == did_not_happen:
        raise BadInput("give one of --happened and --did-not-happen")
    _decided(call, Agent(holder_of(call, id)).resolve(id, happened))


@commands.for_operator
def dismiss(call: Invocation, id: Id) -> None:
    """Take a run that fell short, or a saga, off the list of what needs you. It can still be resumed."""
    one = pending.dismiss(holder_of(call, id), id)
    named = (
        f"{ids.short(one.id)}: {one.intent}"
        if isinstance(one, Action)
        else f"the run {ids.short(one.id)} of {one.task}"
    )
    call.say(one, f"Dismissed {named}.")


@commands.for_operator
def repin(call: Invocation, id: Id) -> None:
    """Accept the pinned files of an action or a goal as they are now."""
    record = Agent(holder_of(call, id)).repin(id)
    call.say(record, f"Pinned anew for: {record.intent if isinstance(record, Action) else record.text}")
