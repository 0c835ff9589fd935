"""Commands for what an agent carries between wakes: its handover, inbox, identity and state."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

from perdure import system
from perdure.agent import Agent
from perdure.cli import output, render
from perdure.cli.arguments import Text, argument, flag, given, option, parse_json, read_text
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.records import Document, Message
from perdure.system import clock, ids, values

commands = Commands()
identity_commands = Commands("identity", "The short Markdown document that says who the agent is.")
state_commands = Commands("state", "Named, versioned JSON values.")

Name = Annotated[str, argument("NAME")]
_TEMPLATE = "# Who I am\n\n# Lessons\n\n# Relationships\n"


@commands
def sleep(
    call: Invocation,
    note: Annotated[str, argument("NOTE", "Where things stand, or - to read standard input.")],
    upcoming: Annotated[list[str] | None, option("TEXT", "What to do next.", "--next")] = None,
) -> None:
    """Leave the handover for the next wake."""
    note = given(note)
    handover = call.agent().sleep(note, next=upcoming or ())
    call.say(handover, "The handover is saved for the next wake.")


@commands
def send(
    call: Invocation, text: Text, to: Annotated[str | None, option("AGENT", "Send as this agent, to another.")] = None
) -> None:
    """Put the operator's message in the agent's inbox, or with --to the agent's in another's."""
    text, known = given(text), call.existing()
    agent = Agent(known or call.context())
    if known is None:
        output.note(f"The agent {agent.name} is new.")
    message = agent.send(text, to=to)
    call.say(message, f"Waiting for the next wake of {to or agent.name}.")


@commands
def inbox(
    call: Invocation, history: Annotated[bool, flag("--history", "List all messages, and deliver none.")] = False
) -> None:
    """Take the messages that wait for the agent."""
    ctx = call.existing()
    found = Agent(ctx).inbox(history=history) if ctx else []
    call.show_each(found, _message, "No messages.")


def _message(one: Message) -> None:
    waiting = "" if one.delivered_at else ", not yet delivered"
    when = f"  {clock.age(one.created_at.timestamp())}{waiting}  {ids.short(one.id)}"
    output.line((f"{one.sender or 'the operator'}: ", "bold"), one.text, (when, "dim"))


@identity_commands
def show(call: Invocation, version: Annotated[int | None, option("N", "An earlier version.")] = None) -> int:
    """Print the identity. Exits with 1 if there is none."""
    ctx = call.existing(read_only=True)
    found = Agent(ctx).identity(version=version) if ctx else None
    text = found.value if found else "There is no identity yet. Write one with `perdure identity edit`."
    call.show(found, lambda: output.paragraph(text))
    return 0 if found else 1


@identity_commands
def edit(
    call: Invocation,
    file: Annotated[str | None, option("FILE", "Take it from a file, or - for standard input.")] = None,
) -> None:
    """Change the identity in VISUAL or EDITOR. An agent's change waits for approval."""
    ctx = call.context()
    agent, editor = Agent(ctx), os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if file is not None or not (editor or sys.stdin.isatty()):
        saved = agent.set_identity(read_text(file or "-"))
    else:
        saved = _edit_with(editor or ("notepad" if system.WINDOWS else "vi"), agent)
    call.show(saved, lambda: render.document(saved))
    if saved.status == "pending" and not call.json:
        output.line(f"The operator can accept it:  {call.about(ctx, 'approve', saved.id)}")


def _editing(editor: str, name: str) -> str | list[str]:
    return f'{editor} "{name}"' if system.WINDOWS else ["sh", "-c", f'{editor} "$1"', "sh", name]


def _edit_with(editor: str, agent: Agent) -> Document:
    before = agent.identity()
    descriptor, name = tempfile.mkstemp(prefix="identity-", suffix=".md")
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(before.value + "\n" if before else _TEMPLATE)
    try:
        # Not under a watchdog: the editor is the person's own, and needs their terminal.
        if code := subprocess.run(_editing(editor, name), check=False).returncode:
            raise BadInput(f"the editor ended with exit {code}, so nothing was saved")
        saved = agent.set_identity(read_text(name))
    except BadInput as error:
        raise type(error)(f"{error}. Your text is kept in {name}") from None
    Path(name).unlink()
    return saved


@state_commands
def list_(call: Invocation) -> None:
    """List the state documents."""
    ctx = call.existing(read_only=True)
    found = [one for name in Agent(ctx).state if (one := Agent(ctx).state.document(name))] if ctx else []
    call.show_each(found, render.document, "No state documents.")


@state_commands
def get(call: Invocation, name: Name) -> int:
    """Print a state document's value, as JSON. Exits with 1 if there is none."""
    ctx = call.existing(read_only=True)
    found = Agent(ctx).state.document(name) if ctx else None
    missing = f"There is no state document named {name}."
    call.show(found, lambda: output.line(values.dumps(found.value)) if found else output.note(missing))
    return 0 if found else 1


@state_commands
def set_(
    call: Invocation,
    name: Name,
    value: Annotated[str, argument("JSON", "The value, or - to read standard input.")],
    if_version: Annotated[int | None, option("N", "Only if this is the current version; 0 for none.")] = None,
) -> None:
    """Write a state document's next version."""
    parsed = parse_json(given(value), "the value")
    saved = call.agent().state.set(name, parsed, if_version=if_version)
    call.show(saved, lambda: render.document(saved))
