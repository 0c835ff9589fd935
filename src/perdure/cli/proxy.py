"""`perdure proxy`."""

import os
import re
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from perdure.authority.context import valid_name
from perdure.cli import output
from perdure.cli.arguments import flag, option
from perdure.cli.invocation import Commands, Invocation
from perdure.cli.mcp import AllowHost, Host, OverHttp, Port, Serving, TokenFile, leave, leave_on_signals
from perdure.errors import BadInput
from perdure.system import children, clock, extras, limits

commands = Commands()


@commands
def proxy(
    call: Invocation,
    url: Annotated[str | None, option("URL", "A remote server. Its token, if any, is in PERDURE_URL_TOKEN.")] = None,
    explain: Annotated[bool, flag("--explain", "Print its reads, writes and pairings as a plan, and end.")] = False,
    plan: Annotated[str | None, option("FILE", "Your own pairings, keys and approvals.")] = None,
    name: Annotated[str | None, option("NAME", "The server's name in the store. Default: its own.")] = None,
    in_flight: Annotated[str, option("SECONDS", "How long a write that was cut off may still land.")] = "10",
    timeout: Annotated[str, option("SECONDS", "How long the server may take to start, or be silent.")] = "60",
    over_http: OverHttp = False,
    host: Host = None,
    port: Port = None,
    token_file: TokenFile = None,
    allow_host: AllowHost = None,
) -> None:
    """Stand in front of an MCP server, and check each write with its own reads.

    The server is the command after --, or --url. The client sees it as it is, on stdio or with --http.
    """
    if bool(call.command) == (url is not None):
        raise BadInput("give either the server's command after --, or --url")
    if url is not None and not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise BadInput("--url must start with http:// or https://")
    serving = Serving(over_http, host, port, token_file, allow_host)
    seconds = clock.seconds(in_flight, "--in-flight")
    if not (patience := clock.seconds(timeout, "--timeout")):
        raise BadInput("--timeout must be more than 0")
    extras.require("mcp", "mcp")
    from perdure.integrations.proxy import stdio, writes
    from perdure.integrations.proxy.relay import Relay
    from perdure.mcp_client import servers
    from perdure.mcp_client.session import Address, opened
    from perdure.toolsets import plan as plans

    token = os.environ.pop(writes.TOKEN, "").strip() or None  # so that no server inherits it
    if token and not re.fullmatch(rf"[ -~]{{1,{limits.VALUE_CHARS}}}", token):
        raise BadInput(f"{writes.TOKEN} holds a character that no HTTP header can")
    command = children.command_line(call.command, "the server's command") if call.command else None
    address = Address(command=command, cwd=Path.cwd(), url=url, token=token if url else None)
    planned = {} if plan is None else plans.load(Path(plan))
    name = name if name is None else valid_name(name, "--name")
    if explain or planned:
        with closing(opened(address, patience)) as session:
            own = name or servers.free_name(call.location().folder, writes.name_of(session), address)
            (toolset := writes.toolset_of(session, own, planned)).validate_plan()
        if explain:
            from perdure.toolsets import explanation

            ctx = call.existing(read_only=True)
            call.show(explanation.as_data(ctx, toolset), lambda: sys.stdout.write(explanation.as_toml(ctx, toolset)))
            return

    relay = Relay(call.context(), address, name=name, plan=planned, in_flight=seconds, timeout=patience)
    leave_on_signals()
    with closing(relay.session):
        if over_http:
            from perdure.integrations.proxy import web

            relay.session.open()
            relay.writes.toolset()
            serving.serve(call, str(address), lambda secret, hosts: web.application(relay, secret, hosts))
        else:
            if sys.stdin.isatty():
                output.note(f"Serving `{address}` to an MCP client on standard input. Ctrl-D ends it.")
            stdio.serve(relay)
    leave(0)
