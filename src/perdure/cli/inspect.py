"""Commands that show what an agent did and knows. `status` fits one screen, however much there is to tell."""

import sys
from datetime import datetime
from typing import Annotated

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.cli import completion, output, render
from perdure.cli.arguments import argument, flag, holder_of, option
from perdure.cli.invocation import DEFAULT_AGENT, Commands, Invocation
from perdure.cli.output import Line, Piece
from perdure.memory import display
from perdure.records import Action, Event, Goal, Memory
from perdure.review import overview, pending, shortfalls
from perdure.review.overview import Overview
from perdure.review.shortfalls import FailedRun
from perdure.store import pagination
from perdure.store.tables import agents
from perdure.structs import Struct
from perdure.system import clock, ids

_LINES = 23  # the shortest common screen, less the prompt
commands = Commands()

IdOrLastRun = Annotated[
    str | None,
    argument("[ID]", "An id, or a unique start of one.", autocompletion=completion.record_ids),
]


class _Block(Struct, kw_only=False):
    title: str
    items: list[Line]
    total: int
    empty: str | None = None  # what to say when it has no items; None leaves it out
    footer: Line | None = None
    shown: int = 0


def _row(pieces: list[Piece], at: datetime, record_id: str) -> Line:
    return output.cropped("  ", *pieces, end=f"{clock.age(at.timestamp())}  {ids.short(record_id)}")


def _action_line(one: Action, status: str | None = None) -> Line:
    status = "undone" if one.undone else status  # a cropped line may lose the remark that says so
    return _row([output.badge(status or one.status), *render.headline(one)[1:]], one.updated_at, one.id)


def _memory(one: Memory) -> Line:
    when = display.staleness(one) or clock.age(display.describe(one).at.timestamp())
    return output.cropped("  ", *render.memory_pieces(one), end=f"{when}  {ids.short(one.id)}")


def _waiting(kind: pending.Kind, one: pending.Listed) -> Line:
    """An action or a memory looks as it does in the other blocks."""
    if isinstance(one, Action | Memory):
        return _action_line(one) if isinstance(one, Action) else _memory(one)
    if isinstance(one, FailedRun):
        badge = output.badge("refuted" if one.status in shortfalls.WENT_ON else one.status)
        what = one.actions[0].intent if one.actions and one.status != "not_met" else one.reason
        return _row([badge, f"Run of {one.task}: {what}"], one.updated_at, one.id)
    line = f"the goal: {one.text}" if isinstance(one, Goal) else kind.line(one)  # its own words need the room
    return _row([output.badge("pending"), line[:1].upper() + line[1:]], one.created_at, one.id)


def _needs_you(call: Invocation, ctx: Context, seen: Overview) -> _Block:
    waiting = pending.records(ctx, ctx.spaces, pending.BLOCKING)
    verbs = sorted({verb for name, _ in waiting for verb in pending.KINDS[name].commands})
    command = call.spell(ctx, "VERB", "ID").replace("VERB", "|".join(["why", *verbs]), 1)
    return _Block(
        "Needs you",
        [_waiting(pending.KINDS[name], one) for name, one in waiting],
        seen.counts["needs_you"],
        "nothing outside a scope" if seen.scopes_in_need else "nothing",
        output.cropped((f"  {command}", "dim")) if waiting else None,
    )


def show(call: Invocation, ctx: Context, seen: Overview, since: str) -> None:
    def nothing(at_all: str) -> str:
        has_scopes = ctx.scope is None and ctx.role == "operator" and pagination.scopes(ctx.store, ctx.agent, 1)
        return "nothing outside a scope" if has_scopes else at_all

    counts = seen.counts
    period = f"since {since}" if "-" in since else f"in the last {since}"
    verdicts = [status for status in ("verified", "refuted", "unknown", "unchecked") if counts.get(status)]
    tally = "".join(f", {counts[status]:,} {status}" for status in verdicts).replace(",", ":", 1)
    under_way = [*(_action_line(one, "interrupted") for one in seen.interrupted), *map(_action_line, seen.running)]
    goals = [
        _row(
            [output.badge(goal.status), goal.text, (f"  {goal.progress}" * (goal.status != "done"), "dim")],
            goal.updated_at,
            goal.id,
        )
        for goal in seen.goals
    ]
    blocks = [
        _needs_you(call, ctx, seen),
        _Block(
            "Needs you in a scope",
            [output.cropped("  ", ", ".join(seen.scopes_in_need))] if seen.scopes_in_need else [],
            1,
            footer=output.cropped((f"  {call.spell(ctx, 'status', '--scope', 'SCOPE')}", "dim")),
        ),
        _Block("Under way", under_way, len(under_way)),
        _Block("Goals", goals, len(goals)),
        _Block(
            f"Did {period}{tally}",
            [*map(_action_line, seen.did)],
            sum(counts[name] for name in verdicts),
            nothing("nothing"),
        ),
        _Block(
            "Covered",
            [output.cropped("  ", one.name, (f"  {one}", "dim")) for one in seen.toolsets],
            len(seen.toolsets),
        ),
        _Block("Believes", [*map(_memory, seen.believes)], counts["believes"], nothing("nothing yet")),
        _Block("Unsure", [*map(_memory, seen.unsure)], counts["unsure"], nothing("nothing")),
    ]
    blocks = [block for block in blocks if block.items or block.empty]
    room = _LINES - 1 - sum(1 + (block.footer is not None) for block in blocks)
    while room and (growing := [block for block in blocks if block.shown < len(block.items)]):
        for block in growing[:room]:
            block.shown, room = block.shown + 1, room - 1
    lines = [
        output.cropped(
            (seen.agent + (f", scope {seen.scope}" if seen.scope else ""), "bold"), (f"  {ctx.store.address}", "dim")
        )
    ]
    for block in blocks:
        more = f"  {block.shown} of {block.total:,}" if block.total > block.shown else ""
        lines.append(output.cropped((block.title, "bold"), (more if block.items else f"  {block.empty}", "dim")))
        lines += [*block.items[: block.shown], *filter(None, [block.footer])]
    for line in lines:
        line.show()


def moment_of(since: str) -> float:
    """A duration counts back from now; a date stands for itself."""
    is_date = since[:4].isdecimal() and since[4:5] == "-"
    return clock.instant(since, "--since") if is_date else clock.now() - clock.seconds(since, "--since")


@commands
def status(call: Invocation, since: Annotated[str, option("TIME", "How far back `did` goes.")] = "24h") -> None:
    """One screen: what needs you, and what the agent did, believes and is unsure of."""
    start = moment_of(since)
    ctx = call.existing(read_only=True, or_only=True)
    seen = overview.overview(ctx, start) if ctx else overview.Overview(agent=call.agent_name or DEFAULT_AGENT)
    if ctx is None:
        call.say(seen, f"{seen.agent} has done nothing yet. `perdure` alone shows the ways to start.")
    else:
        call.show(seen, lambda: show(call, ctx, seen, since))
        if fence := agents.fence_of(ctx.store, ctx.agent):
            output.note(f"Note: {agents.fenced(ctx.agent.name, fence)}")


@commands
def actions(
    call: Invocation,
    status: Annotated[list[str] | None, option("STATUS", "Only those with this status.")] = None,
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
    limit: Annotated[int, option("N", "How many of the newest entries.", "--limit", "-n")] = 50,
    since: Annotated[str | None, option("TIME", "Only entries since then.")] = None,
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
    else:
        from perdure.cli import report
        from perdure.review import account

        ctx, run = report.last_run(call)
        if not call.json and (found := account.of(ctx, run)).items:
            return report.show(call, ctx, found)
        trail = Agent(ctx).why(run.id)
    call.show(trail, lambda: output.write(sys.stdout, f"{trail}\n"))
    return None


@commands
def wake(
    call: Invocation,
    budget: Annotated[int, option("N", "The most tokens that the briefing may take.")] = 2000,
    about: Annotated[str | None, option("TEXT", "Choose memories that bear on this.")] = None,
    recheck_for: Annotated[str, option("TIME", "How long to spend rechecking facts.")] = "1s",
) -> None:
    """Settle what was interrupted, recheck facts, and print the agent's briefing."""
    briefing = Agent(call.existing() or call.context()).wake(budget=budget, about=about, recheck_for=recheck_for)
    call.show(briefing, lambda: output.write(sys.stdout, briefing.text + "\n"))
