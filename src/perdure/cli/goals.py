"""`perdure goal`."""

import os
from typing import Annotated

from perdure.agent import Agent
from perdure.cli import actions, output
from perdure.cli.arguments import Id, argument, flag, holder_of, option, parse_checks
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.goals import items, order
from perdure.goals import rules as goal_rules
from perdure.records import Goal
from perdure.system import ids
from perdure.system.text import count

commands = Commands("goal", "Aims that only their checks can call done.")


def _show(goal: Goal) -> None:
    notes = [
        f"the item {goal.name}" if goal.name else "standing" * goal.keep,
        f"after {', '.join(goal.after)}" * bool(goal.after),
        goal.branch and f"judged on {goal.branch}",
        goal.reason,
        goal.progress,
        count(goal.verified_actions, "verified action"),
    ]
    output.line(
        output.badge(goal.status), goal.text, (f"  {'; '.join(filter(None, notes))}  {ids.short(goal.id)}", "dim")
    )
    for evidence in goal.evidence if goal.status in goal_rules.OPEN else ():
        if evidence.outcome != "held":
            output.line(output.UNDER, str(evidence))


@commands
def add(
    call: Invocation,
    text: Annotated[str, argument("TEXT")],
    done: Annotated[list[str], option("CHECK", "What must hold for it to be done.")],
    more: Annotated[list[str] | None, argument("[CHECK]...", "More checks for --done.")] = None,
    premise: Annotated[list[str] | None, option("CHECK", "It is suspended while this fails.")] = None,
    because: Annotated[list[str] | None, option("ID", "A memory that it rests on.")] = None,
    priority: Annotated[int, option("N", "Its worth beside other goals, from 1 to 100.")] = 1,
    keep: Annotated[bool, flag("--keep", "Judge it again at every stop, even once it is done.")] = False,
) -> None:
    """Set a goal.

    One whose checks hold already is standing, as with --keep.
    """
    if more and premise:
        raise BadInput("with --premise, put --done or --premise before each check")
    done_checks, premises = parse_checks([*done, *(more or ())], "--done"), parse_checks(premise or [], "--premise")
    goal = call.agent().goal(
        text, done=done_checks, premise=premises, because=because or (), priority=priority, keep=keep or None
    )
    call.show(goal, lambda: _show(goal))


@commands
def propose(
    call: Invocation,
    text: Annotated[str, argument("TEXT")],
    done: Annotated[list[str], option("CHECK", "What must hold for it to be done. It must fail now.")],
    name: Annotated[str | None, option("NAME", "Default: made from its text.")] = None,
    after: Annotated[list[str] | None, option("NAME", "An item that it waits for.")] = None,
) -> None:
    """Add an item to the backlog, with checks that are frozen from now on."""
    goal = _here(call).propose_item(text, done=parse_checks(done, "--done"), name=name, after=after or ())
    call.show(goal, lambda: _show(goal))


@commands
def claim(call: Invocation, name: Annotated[str, argument("ITEM", "Its name or its id.")]) -> None:
    """Say that an item with no check is finished. It is shown as claimed."""
    goal = items.claim(_here(call)._ctx, name)
    call.show(goal, lambda: _show(goal))


def _here(call: Invocation) -> Agent:
    """A round works in its task's folder, which the store need not be in."""
    return Agent(call.context(workspace=os.environ.get("PERDURE_WORKSPACE") or None))


@commands
def list_(call: Invocation) -> None:
    """List goals as they last stood. Runs no check."""
    ctx = call.existing(read_only=True)
    call.show_each(goal_rules.listed(ctx) if ctx else [], _show, "No goals.")


@commands
def check(call: Invocation) -> int:
    """Run the checks of open and standing goals. Exits with 0 only if none of them is left unmet."""
    judged = [goal for goal in Agent(call.known()).goals() if goal.status != "abandoned"]
    call.show_each(judged, _show, "No goals.")
    return 0 if all(goal.status in order.FINISHED for goal in judged) else 1


@commands.for_operator
def abandon(
    call: Invocation, id: Id, reason: Annotated[str, option("TEXT", "Why.")] = "the operator gave it up"
) -> None:
    """Give a goal up."""
    goal = Agent(holder_of(call, id)).abandon(id, reason)
    call.show(goal, lambda: _show(goal))


commands.for_operator(actions.repin)
