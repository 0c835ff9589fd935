"""What is told of a tick and of a run. All of it is rendered from records, after they are saved."""

from __future__ import annotations

from perdure.goals import rules as goal_rules
from perdure.loop import prompts, prose, signals
from perdure.loop.reports import TickReport
from perdure.loop.state import Run, Tick
from perdure.store.tables import actions
from perdure.system import clock, ids, secrets
from perdure.system.quoting import quoted
from perdure.system.text import count, one_line

_OUTPUT_CHARS = 1000


def result(tick: Tick, room: int) -> str:
    """For the model that made the call."""
    told = [f"{one.message} ({ids.short(one.id)})" for one in (tick.action, tick.undo) if one is not None]
    told += tick.notes
    if tick.judged == "done":
        told.append("The goal's checks hold.")
    elif tick.judged and tick.goal:
        told += ["The goal is not done:", *(one for one in prompts.standing(tick.goal) if not one.startswith("- held"))]
    elif tick.unmet is not None:
        told.append(f"Still to do: {tick.unmet[0]}" if tick.unmet else prompts.CHECKS_HOLD)
    if len(text := secrets.mask(tick.output)) > room:  # the end of an output is where its verdict tends to be
        text = f"{text[: room // 3]}\n[{len(text) - room:,} characters left out]\n{text[-(room - room // 3) :]}"
    return "\n".join(filter(None, [*told, text]))


def report(tick: Tick) -> TickReport | None:
    if (proposal := tick.proposal) is None:
        return None
    said = secrets.mask(proposal.said.strip())
    is_done = tick.judged == "done"
    return TickReport(
        number=tick.run.row.ticks,
        step=proposal.step,
        tool=proposal.tool,
        intent=secrets.mask(proposal.intent),
        status=signals.status_of(tick),
        moves=list(dict.fromkeys(tick.moves)),
        action=tick.action,
        undo=tick.undo,
        question=tick.question,
        notes=[secrets.mask(note) for note in tick.notes],
        output=secrets.mask(tick.output)[:_OUTPUT_CHARS],
        checkpoint=tick.checkpoint,
        said=said,
        flags=prose.flags(tick.run.ctx, said, tick.proposer.grounds, goal_is_done=is_done) if said else [],
        simulated=tick.proposer.simulated,
        trace=tick.trace,
    )


def story(run: Run) -> list[str]:
    """The agent's account of itself, in which no model has a word."""
    ctx, row, goal = run.ctx, run.row, run.goal
    aim = (
        f"on {quoted(goal.text, 200)}, which is {goal.status}"
        + f" at {goal_rules.progress(goal)}" * bool(goal.terms.done)
        if goal
        else "in a chat"
    )
    told = [f"I am {one_line(ctx.agent.name)}. I have taken {count(row.ticks, 'tick')} {aim}."]
    tally = actions.tally(ctx.store, [ctx.space], row.created_at)
    if counts := [f"{tally[status]:,} {status}" for status in actions.STATUSES if status in tally]:
        told.append(f"My actions since {clock.stamp(row.created_at)}: {', '.join(counts)}.")
    for status, lead in (("verified", "My last verified action"), ("refuted", "My last refuted action")):
        for one in actions.newest(ctx.store, [ctx.space], [status], limit=1, since=row.created_at):
            told.append(f"{lead}{', since undone,' * one.undone} was {quoted(one.intent, 120)} ({ids.short(one.id)}).")
    return told
