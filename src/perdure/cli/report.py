"""`perdure report`, and the same account as one screen."""

import sys
from typing import Annotated

from perdure.authority.context import Context
from perdure.cli import output
from perdure.cli.arguments import argument, holder_of
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import NotFound
from perdure.review import account, markdown
from perdure.review.account import Account, ItemReport, dollars, took
from perdure.store.tables import goals
from perdure.system.text import count

commands = Commands()
_NAME_WIDTH = 40
_LISTED = 5


def _item(one: ItemReport, width: int, has_costs: bool) -> None:
    spent = f"{count(one.rounds, 'round'):>9} {took(one.seconds):>7}" + f" {dollars(one.cost):>7}" * has_costs
    files = f"{count(len(one.changed) + one.more_changed, 'file')}: " * (len(one.changed) > _LISTED) + ", ".join(
        one.changed
    )
    made = [count(len(one.commits), "commit")] * bool(one.commits) + [files] * bool(one.changed)
    idle = one.reason or ("it has no check" if one.status == "claimed" else "no round on record")
    rest = f"{spent}  {'; '.join(made)}".rstrip() if one.rounds else idle
    line = output.cropped(output.badge(one.status), one.name.ljust(width), (f"  {rest}", "dim"))
    line.show()


def _listed(title: str, lines: list[str]) -> None:
    if lines:
        output.line((title, "bold"), (f"  {_LISTED} of {len(lines):,}" * (len(lines) > _LISTED), "dim"))
    for line in lines[:_LISTED]:
        output.line(f"  {line}")


def show(call: Invocation, ctx: Context, run: Account) -> None:
    output.line(output.badge(run.status), (run.goal, "bold"))
    output.line(output.UNDER, run.summary)
    width = min(_NAME_WIDTH, max((len(one.name) for one in run.items), default=0))
    for one in run.items:
        _item(one, width, run.cost is not None)
    on = {None: ""} | {item.name: f", on {item.name}" for item in run.items}
    _listed("Taken back", [f"round {one.number}{on.get(one.item, '')}: {one.summary}" for one in run.taken_back])
    _listed("Needs you", [*run.needs_you, *run.unmet])
    more = f"Each round: {call.about(ctx, 'why', run.id)}   As Markdown: {call.spell(ctx, 'report')}"
    output.line((more, "dim"))


def last_run(call: Invocation) -> tuple[Context, goals.RunRow]:
    if (ctx := call.existing(read_only=True, or_only=True)) and (run := goals.last_run(ctx.store, ctx.space)):
        return ctx, run
    raise NotFound("this agent has run no task; give the id of a record")


@commands
def report(call: Invocation, id: Annotated[str | None, argument("[RUN]", "Default: the latest.")] = None) -> None:
    """Give the account of a run as Markdown, for a pull request."""
    if id is None:
        ctx, run = last_run(call)
    else:
        ctx = holder_of(call, id, read_only=True)
        run = goals.RUNS.find(ctx.store, id, ctx.spaces)
    found = account.of(ctx, run)
    call.show(found, lambda: output.write(sys.stdout, markdown.of(found)))
