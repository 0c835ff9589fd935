"""Commands that show what an agent did and knows."""

import sys
from typing import Annotated

import typer

from perdure.agent import Agent
from perdure.cli import completion, output, render, status_screen
from perdure.cli.arguments import flag, holder_of
from perdure.cli.invocation import DEFAULT_AGENT, Commands, Invocation
from perdure.errors import NotFound
from perdure.records import Action, Event
from perdure.review import overview
from perdure.store.tables import agents, goals
from perdure.system import clock, ids

commands = Commands()

IdOrLastRun = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="An id, or a unique start of one.", autocompletion=completion.record_ids),
]


def moment_of(since: str) -> float:
    """A duration counts back from now; a date stands for itself."""
    is_date = since[:4].isdecimal() and since[4:5] == "-"
    return clock.instant(since, "--since") if is_date else clock.now() - clock.seconds(since, "--since")


@commands
def status(
    call: Invocation, since: Annotated[str, typer.Option(metavar="TIME", help="How far back `did` goes.")] = "24h"
) -> None:
    """One screen: what needs you, and what the agent did, believes and is unsure of."""
    start = moment_of(since)
    ctx = call.existing(read_only=True, or_only=True)
    seen = overview.overview(ctx, start) if ctx else overview.Overview(agent=call.agent_name or DEFAULT_AGENT)
    if ctx is None:
        call.show(
            seen, lambda: output.line(f"{seen.agent} has done nothing yet. Start with `perdure run` or `perdure do`.")
        )
    else:
        call.show(seen, lambda: status_screen.show(call, ctx, seen, since))
        if fence := agents.fence_of(ctx.store, ctx.agent):
            output.note(f"Note: {agents.fenced(ctx.agent.name, fence)}")


@commands
def actions(
    call: Invocation,
    status: Annotated[list[str] | None, typer.Option(metavar="STATUS", help="Only those with this status.")] = None,
    all_scopes: Annotated[bool, flag("--all-scopes", "In every scope of the agent.")] = False,
) -> None:
    """List actions, after settling any whose owner died."""
    ctx = call.existing(or_only=True)
    listed = Agent(ctx).actions(status or None, all_scopes=all_scopes) if ctx else []
    call.show_each(listed, _action, "No actions.")


def _action(one: Action) -> None:
    lead = f"{ids.short(one.id)}  {clock.age(one.updated_at.timestamp()):>8}  "
    output.line((lead, "dim"), *render.headline(one), (f"  in {one.scope}" if one.scope else "", "dim"))


@commands
def log(
    call: Invocation,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", help="How many of the newest entries.")] = 50,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only entries since then.")] = None,
) -> None:
    """Show the journal."""
    start = None if since is None else clock.moment(moment_of(since))
    ctx = call.existing(read_only=True, or_only=True)
    events = Agent(ctx).log(limit=limit, since=start) if ctx else []
    call.show_each(events, _event, "No entries.")


def _event(event: Event) -> None:
    payload = event.payload
    told = "(erased)" if payload is None else payload.get("text") or ", ".join(f"{k}: {v}" for k, v in payload.items())
    when = event.at.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    output.line((f"{event.seq:>5}  {when}  {ids.short(event.subject or ''):<9}  ", "dim"), f"{event.kind:<17} {told}")


@commands
def why(call: Invocation, id: IdOrLastRun = None) -> None:
    """Show what the latest run did, or the trail from a record down to its evidence."""
    if id is not None:
        trail = Agent(holder_of(call, id, read_only=True)).why(id)
    elif (ctx := call.existing(read_only=True, or_only=True)) and (run := goals.last_run(ctx.store, ctx.space)):
        trail = Agent(ctx).why(run.id)
    else:
        raise NotFound("this agent has run no task; give the id of a memory, an action or a goal")
    call.show(trail, lambda: output.write(sys.stdout, f"{trail}\n"))


@commands
def wake(
    call: Invocation,
    budget: Annotated[int, typer.Option(metavar="N", help="The most tokens that the briefing may take.")] = 2000,
    about: Annotated[str | None, typer.Option(metavar="TEXT", help="Choose memories that bear on this.")] = None,
    recheck_for: Annotated[str, typer.Option(metavar="TIME", help="How long to spend rechecking facts.")] = "1s",
) -> None:
    """Settle what was interrupted, recheck facts, and print the agent's briefing."""
    briefing = Agent(call.existing() or call.context()).wake(budget=budget, about=about, recheck_for=recheck_for)
    call.show(briefing, lambda: output.write(sys.stdout, briefing.text + "\n"))
