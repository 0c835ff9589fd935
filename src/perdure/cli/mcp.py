"""`perdure mcp`, and the options for serving MCP over HTTP."""

import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

from perdure.agent import Agent
from perdure.cli import output
from perdure.cli.arguments import flag, option, read_text
from perdure.cli.hosts import Here, project_here
from perdure.cli.invocation import DEFAULT_AGENT, Commands, Invocation, on_signals
from perdure.errors import BadInput
from perdure.system import settings, values, worktrees

commands = Commands()

_TOKEN = "PERDURE_MCP_TOKEN"
_HOST, _PORT = "127.0.0.1", 8765

OverHttp = Annotated[bool, flag("--http", f"Serve streamable HTTP. Needs {_TOKEN} or --token-file.")]
Host = Annotated[str | None, option("ADDRESS", f"Listen here. Default: {_HOST}.")]
Port = Annotated[int | None, option("N", f"Default: {_PORT}. With 0, any that is free.")]
TokenFile = Annotated[str | None, option("FILE", "The file that holds the bearer token.")]
AllowHost = Annotated[list[str] | None, option("NAME", "Another name that clients reach it by.")]


class Serving:
    def __init__(
        self, over_http: bool, host: str | None, port: int | None, token_file: str | None, allow_host: list[str] | None
    ) -> None:
        if not over_http and (host, port, token_file, allow_host) != (None,) * 4:
            raise BadInput("--host, --port, --token-file and --allow-host need --http")
        inherited = os.environ.pop(_TOKEN, "")  # so that no child inherits it
        if not over_http:
            return
        from perdure.integrations.mcp import transports

        if token_file is None and not inherited:
            raise BadInput(f"--http needs a token in {_TOKEN} or --token-file; `openssl rand -hex 32` makes one")
        self._token = transports.valid_token(inherited.strip() if token_file is None else read_text(token_file))
        self._names = [*map(transports.valid_host, [host or _HOST, *(allow_host or ())])]
        self._port = _PORT if port is None else values.whole(port, "--port", 0, 65535)

    def serve(self, call: Invocation, what: str, application: Callable[[str, list[str]], Any]) -> None:
        """`application` is given the token, and the names that the server goes by."""
        from perdure.integrations.mcp import transports
        from perdure.system.listening import listen

        with listen(self._names[0], self._port) as listener:
            app, url = application(self._token, self._names), transports.url_of(listener)
            if not transports.is_loopback(listener):
                output.note("Other machines can reach this, and it has no TLS: put it behind a proxy that has.")
            leave_on_signals()
            call.say({"url": url}, f"Serving {what} at {url}")
            transports.serve(app, listener)


@commands
def mcp(
    call: Invocation,
    workspace: Annotated[str | None, option("FOLDER", "What checks may read. Default: the store's parent.")] = None,
    over_http: OverHttp = False,
    host: Host = None,
    port: Port = None,
    token_file: TokenFile = None,
    allow_host: AllowHost = None,
    here: Here = False,
) -> None:
    """Serve the agent to a model over MCP.

    On standard input and output, or with --http at /mcp. The model has an agent's authority, under the store's policy.
    """
    serving = Serving(over_http, host, port, token_file, allow_host)
    workspace = project_here(call, workspace) if here else workspace
    from perdure.integrations.mcp import server, transports

    if workspace is not None:  # a host starts the same entry in each of the project's worktrees
        workspace = str(worktrees.seen_from(None, settings.folder_path(workspace, "the workspace")))

    def application(token: str, names: list[str]) -> Any:
        return transports.application(server(Agent(call.context(workspace=workspace))), token, names)

    if over_http:
        serving.serve(call, call.agent_name or DEFAULT_AGENT, application)
        leave(0)
    agent = Agent(call.context(workspace=workspace))
    served = server(agent)
    if sys.stdin.isatty():
        output.note(f"Serving {agent.name} to an MCP client on standard input. Ctrl-D ends it.")
    leave_on_signals()
    transports.serve_stdio(served)
    leave(0)


def leave_on_signals() -> None:
    on_signals(lambda number, _: leave(128 + number))


def leave(code: int) -> NoReturn:
    """At once, even in a long check: whatever was answered is committed, and watchdogs end the children."""
    os._exit(code)
