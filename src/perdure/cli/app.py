"""The command tree, and the one place where an error becomes a line and an exit code."""

from __future__ import annotations

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from perdure.cli import invocation, output, parameters
from perdure.cli.invocation import Commands
from perdure.errors import Error
from perdure.system.text import one_line

if TYPE_CHECKING:
    import typer

# Each module's commands. Loading them all would double the time that any one takes to start.
MODULES = {
    "run": "run",
    "report": "report",
    "chat": "chat",
    "actions": "do action settle undo approve deny resolve dismiss repin",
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


def _groups(command: str | None) -> list[Commands]:
    """Those of the module that has `command`, or else all."""
    names = [name for name, commands in MODULES.items() if command in commands.split()] or MODULES
    modules = (import_module(f"perdure.cli.{name}") for name in names)
    return [one for module in modules for one in vars(module).values() if isinstance(one, Commands)]


def tree(command: str | None = None) -> typer.Typer:
    from perdure.cli import typer_tree

    return typer_tree.of(_groups(command))


def _run(words: list[str], trailing: list[str]) -> int:
    first = words[0] if words else None
    try:
        if not words and "_PERDURE_COMPLETE" not in os.environ:  # a shell asks for completions with no words
            from perdure.cli import welcome

            print(welcome.text())
            return 0
        groups = _groups(first)
    finally:
        gc.freeze()  # all that there is so far is modules, which no collection need ever walk
        gc.enable()
    for command in (one for group in groups for one in group.members):
        named, rest = words[: len(command.words)], words[len(command.words) :]
        if named == [*command.words] and (given := parameters.read(command.parameters, rest)) is not None:
            return command.run(given, trailing)
    from perdure.cli import typer_tree

    chosen = typer_tree.choose(tree(first), words)
    return chosen if isinstance(chosen, int) else chosen[0].run(chosen[1], trailing)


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
        code = _run(words, trailing)
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        code = 1
    except Error as error:
        code = _fail(error, as_json)
    except _Stopped as stopped:
        output.note("Interrupted. The next run, wake or actions settles what was under way.")
        code = 128 + stopped.args[0]
    except Exception as error:
        if os.environ.get("PERDURE_DEBUG"):
            import traceback

            traceback.print_exc()
        code = _fail(Error(f"internal error: {error!r}. PERDURE_DEBUG=1 shows where"), as_json)
    sys.exit(code or 0)


def _fail(error: Error, as_json: bool) -> int:
    from perdure.system import secrets

    message = secrets.mask(str(error))
    output.note(f"perdure: {one_line(message)}")
    if as_json:
        output.document({"error": {"code": error.code, "message": message}})
    return error.exit_code
