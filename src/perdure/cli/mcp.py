"""`perdure mcp`."""

import os
import sys
from typing import Annotated, NoReturn

import typer

from perdure.agent import Agent
from perdure.cli import output
from perdure.cli.arguments import flag, option, read_text
from perdure.cli.invocation import Commands, Invocation, on_signals
from perdure.errors import BadInput
from perdure.system import values

commands = Commands()

_TOKEN = "PERDURE_MCP_TOKEN"
_HOST, _PORT = "127.0.0.1", 8765


@commands
def mcp(
    call: Invocation,
    workspace: Annotated[str | None, option("FOLDER", "What checks may read. Default: the store's parent.")] = None,
    over_http: Annotated[bool, flag("--http", f"Serve streamable HTTP. Needs {_TOKEN} or --token-file.")] = False,
    host: Annotated[str | None, option("ADDRESS", f"Listen here. Default: {_HOST}.")] = None,
    port: Annotated[int | None, option("N", f"Default: {_PORT}. With 0, any that is free.")] = None,
    token_file: Annotated[str | None, option("FILE", "The file that holds the bearer token.")] = None,
    allow_host: Annotated[list[str] | None, option("NAME", "Another name that clients reach it by.")] = None,
) -> None:
    """Serve the agent to a model over MCP.

    On standard input and output, or with --http at /mcp. The model has an agent's authority, under the store's policy.
    """
    if not over_http and (host, port, token_file, allow_host) != (None,) * 4:
        raise typer.BadParameter("--host, --port, --token-file and --allow-host need --http")
    from perdure.integrations.mcp import server, transports

    inherited = os.environ.pop(_TOKEN, "")  # so that no command that a check runs inherits it
    if not over_http:
        agent = Agent(call.context(workspace=workspace))
        served = server(agent)
        if sys.stdin.isatty():
            output.note(f"Serving {agent.name} to an MCP client on standard input. Ctrl-D ends it.")
        on_signals(lambda number, _: _leave(128 + number))
        transports.serve_stdio(served)
        _leave(0)

    if token_file is None and not inherited:
        raise BadInput(f"--http needs a token in {_TOKEN} or --token-file; `openssl rand -hex 32` makes one")
    token = transports.valid_token(inherited.strip() if token_file is None else read_text(token_file))
    names = [*map(transports.valid_host, [host or _HOST, *(allow_host or ())])]
    with transports.listen(names[0], _PORT if port is None else values.whole(port, "--port", 0, 65535)) as listener:
        agent = Agent(call.context(workspace=workspace))
        app, url = transports.application(server(agent), token, names), transports.url_of(listener)
        if not transports.is_loopback(listener):
            output.note("Other machines can reach this, and it has no TLS: put it behind a proxy that has.")
        on_signals(lambda number, _: _leave(128 + number))
        call.say({"url": url}, f"Serving {agent.name} at {url}")
        transports.serve(app, listener)
    _leave(0)


def _leave(code: int) -> NoReturn:
    """At once, even in a long check: whatever was answered is committed, and watchdogs end the children."""
    os._exit(code)
