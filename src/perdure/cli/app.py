"""The command tree, and the one place where an error becomes a line and an exit code."""

import os
import sys
import traceback
from importlib import import_module
from typing import Annotated

import typer

from perdure import __version__
from perdure.cli import help, invocation, output
from perdure.errors import BadInput, Error
from perdure.system import secrets
from perdure.system.text import one_line

# Each module's commands. Loading them all would double the time that any one takes to start.
MODULES = {
    "run": "run",
    "report": "report",
    "chat": "chat",
    "actions": "do undo approve deny resolve dismiss repin",
    "inspect": "status actions log why wake",
    "memories": "remember tell made recall memories get verify recheck retract forget prune reindex grant share",
    "profile": "profile consolidate",
    "documents": "sleep send inbox identity state",
    "checkpoints": "checkpoint checkpoints diff restore",
    "goals": "goal",
    "stale": "stale",
    "agents": "agent export import backup",
    "maintenance": "doctor migrate",
    "mcp": "mcp",
    "proxy": "proxy",
    "browser": "browser",
    "packets": "packet",
    "hosts": "install hook",
    "daemon": "serve ps start stop logs",
    "ui": "ui token",
    "fleet": "fleet",
    "handoff": "handoff",
    "lab": "lab",
}


def tree(command: str | None = None) -> typer.Typer:
    """The commands of the module that has `command`, or else all."""
    app = typer.Typer(
        name="perdure",
        cls=help.Root,
        help="Verified actions and checked memory for agents that run for days or months.",
        epilog="Exit codes: 0 done, 1 refuted or goal not met, 2 bad input, 3 unknown, 4 blocked, 5 store fault.",
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(root)
    for name in [name for name, commands in MODULES.items() if command in commands.split()] or MODULES:
        for group in vars(import_module(f"perdure.cli.{name}")).values():
            if isinstance(group, invocation.Commands):
                group.add_to(app)
    return app


def root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"perdure {__version__}" if version else context.get_help())
        raise typer.Exit


class _Stopped(BaseException):
    """A signal asked the command to stop. Not KeyboardInterrupt, which typer would swallow."""


def _stop(number: int, _frame: object) -> None:
    raise _Stopped(number)


def main() -> None:
    invocation.on_signals(_stop)
    output.tolerate_any_text()
    words, trailing = invocation.arrange(sys.argv[1:])
    as_json = "--json" in words
    try:
        code = tree(words[0] if words else None)(args=words, prog_name="perdure", standalone_mode=False, obj=trailing)
    except typer.TyperException as error:
        code = _fail(BadInput(error.format_message()), as_json)
    except Error as error:
        code = _fail(error, as_json)
    except _Stopped as stopped:
        output.note("Interrupted. The next run, wake or actions settles what was under way.")
        code = 128 + stopped.args[0]
    except Exception as error:
        if os.environ.get("PERDURE_DEBUG"):
            traceback.print_exc()
        code = _fail(Error(f"internal error: {error!r}. PERDURE_DEBUG=1 shows where"), as_json)
    sys.exit(code or 0)


def _fail(error: Error, as_json: bool) -> int:
    message = secrets.mask(str(error))
    output.note(f"perdure: {one_line(message)}")
    if as_json:
        output.document({"error": {"code": error.code, "message": message}})
    return error.exit_code
