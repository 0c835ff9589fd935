"""`perdure ui` and `perdure token`."""

import sys
import threading
from typing import Annotated

import typer

from perdure.cli import output
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import Commands, Invocation, on_signals
from perdure.errors import BadInput
from perdure.service import web
from perdure.service.web import tokens
from perdure.system import clock, ids

commands = Commands(for_operator=True)
token_commands = Commands("token", "Make, list and revoke the API's tokens.", for_operator=True)


@commands
def ui(
    call: Invocation,
    port: Annotated[int, option("N", "0 takes any that is free.")] = web.PORT,
    host: Annotated[str, option("ADDRESS", "Where to listen. Beyond loopback, put TLS in front.")] = web.HOST,
    open_it: Annotated[bool, flag("--open", "Open the sign-in link in a browser.")] = False,
) -> None:
    """Serve the console and the API, without running any task."""
    place = call.location()
    with web.server(place, host, port) as serving:

        def shown() -> None:
            output.line(("perdure console", "bold"), (f"  {place}", "dim"))
            output.line(f"Sign in with this link, which works once:  {serving.sign_in}")
            output.line((f"The API is at {serving.url}/api. Ctrl-C stops the server.", "dim"))

        call.show(serving._asdict(), shown)
        if open_it:
            typer.launch(serving.sign_in)
        stopped = threading.Event()
        on_signals(lambda *_: stopped.set())  # stopping is how a server ends, so it is no interruption
        while not stopped.wait(0.5):  # on Windows, a wait with no limit does not hear Ctrl-C
            pass


def _line(one: tokens.Token) -> None:
    whose = (
        "the operator" if one.agent is None else f"agent {one.agent}" + (f", scope {one.scope}" if one.scope else "")
    )
    ends = f", expires in {clock.span(one.expires_at.timestamp() - clock.now())}" if one.expires_at else ""
    output.line(
        f"{ids.short(one.id)}  {whose}{', all scopes' * one.all_scopes}{', read only' * one.read_only}",
        f"  {one.label}" if one.label else "",
        (f"  made {clock.age(one.created_at.timestamp())}{ends}", "dim"),
    )


@token_commands
def create(
    call: Invocation,
    label: Annotated[str | None, argument("[LABEL]", "What it is for.")] = None,
    operator: Annotated[bool, flag("--operator", "With all of the operator's authority, over every agent.")] = False,
    read_only: Annotated[bool, flag("--read-only", "It can change nothing.")] = False,
    expires_in: Annotated[str | None, option("TIME", "How long it lasts, such as 30d. Default: until revoked.")] = None,
    workspace: Annotated[str | None, option("FOLDER", "An agent's workspace. Default: the store's parent.")] = None,
    all_scopes: Annotated[bool, flag("--all-scopes", "An agent's, and each request may choose its scope.")] = False,
) -> None:
    """Print a new token, for --operator or for one --agent. It is shown only this once."""
    if operator == (call.named_agent is not None):
        raise BadInput("say whose token it is: either --operator, or --agent NAME")
    if operator and (workspace or call.named_scope or all_scopes):
        raise BadInput(
            "the operator's token reaches everything; --scope, --all-scopes and --workspace are for an agent's"
        )
    holder = None if operator else call.context(workspace=workspace)
    store = holder.store if holder else call.store(create=True)
    made = tokens.create(store, holder, label=label, read_only=read_only, expires_in=expires_in, all_scopes=all_scopes)
    call.show(made, lambda: output.write(sys.stdout, f"{made.secret}\n"))
    if not call.json:
        output.note(f"It is not shown again. To end it:  perdure token revoke {ids.short(made.id)}")


@token_commands
def list_(call: Invocation) -> None:
    """List the tokens that work, signed-in browsers among them."""
    call.show_each(tokens.listed(call.store()) if call.location().exists() else [], _line, "No tokens.")


@token_commands
def revoke(call: Invocation, id: Annotated[str, argument("ID", "Its id, or the token.")]) -> None:
    """End a token at once, also for a server that is running."""
    ended = tokens.revoke(call.store(), id.strip())
    call.say(ended, f"Revoked {ids.short(ended.id)}.")
