"""Commands for what is true now, and for drawing it from stored chats."""

import sys
from typing import Annotated

from perdure.agent import Agent
from perdure.cli import output, render
from perdure.cli.arguments import flag, option
from perdure.cli.invocation import Commands, Invocation

commands = Commands()


@commands
def profile(call: Invocation, budget: Annotated[int, option("N", "The most tokens that it may take.")] = 2000) -> None:
    """Print what is known now in a scope, by key."""
    ctx = call.existing()
    known = Agent(ctx).profile(budget=budget) if ctx else None
    has_any = known and (known.sections["profile"] or known.omitted)
    call.show(known, lambda: output.write(sys.stdout, f"{known}\n" if has_any else "Nothing is known by key.\n"))


@commands.for_operator
def consolidate(
    call: Invocation,
    model: Annotated[str | None, option("MODEL", "PROVIDER:MODEL, a local server's URL, or scripted:FILE.")] = None,
    budget: Annotated[int, option("TOKENS", "The most to spend. The next call goes on from there.")] = 100_000,
    all_scopes: Annotated[bool, flag("--all-scopes", "In every scope of the agent.")] = False,
) -> int:
    """Have a model draw facts from the user's stored turns. Exits with 1 if it failed on any."""
    from perdure.loop import consolidation

    done = consolidation.consolidate(Agent(call.known()), model=model, budget=budget, all_scopes=all_scopes)

    def shown() -> None:
        for memory in done.memories:
            render.memory(memory)
        output.line(str(done))
        if done.remaining:
            output.line("Run it again to go on." if done.turns or done.failed else "Give a larger --budget to go on.")

    call.show(done, shown)
    return 1 if done.failed else 0
