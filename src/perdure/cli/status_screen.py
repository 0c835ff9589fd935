"""`perdure status` on one screen, however much there is to tell."""

from dataclasses import dataclass
from datetime import datetime

from rich.text import Text

from perdure.authority.context import Context
from perdure.cli import output, render
from perdure.cli.invocation import Invocation
from perdure.cli.output import Piece
from perdure.memory import display
from perdure.records import Action, Memory
from perdure.review import pending
from perdure.review.overview import Overview
from perdure.system import clock, ids

_LINES = 23  # the shortest common screen, less the prompt


@dataclass
class _Block:
    title: str
    items: list[Text]
    total: int
    empty: str | None = None  # what to say when it has no items; None leaves it out
    footer: Text | None = None
    shown: int = 0


def _row(pieces: list[Piece], at: datetime, record_id: str) -> Text:
    return output.cropped("  ", *pieces, end=f"{clock.age(at.timestamp())}  {ids.short(record_id)}")


def _action(one: Action, status: str | None = None) -> Text:
    return _row([output.badge(status or one.status), *render.headline(one)[1:]], one.updated_at, one.id)


def _memory(one: Memory) -> Text:
    return _row(render.memory_pieces(one), display.describe(one).at, one.id)


def _waiting(kind: pending.Kind, one: pending.Waiting) -> Text:
    """An action or a memory looks as it does in the other blocks."""
    if isinstance(one, Action | Memory):
        return _action(one) if isinstance(one, Action) else _memory(one)
    line = kind.line(one)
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
    counts = seen.counts
    period = f"since {since}" if "-" in since else f"in the last {since}"
    verdicts = [status for status in ("verified", "refuted", "unknown", "unchecked") if counts.get(status)]
    tally = "".join(f", {counts[status]:,} {status}" for status in verdicts).replace(",", ":", 1)
    under_way = [*(_action(one, "interrupted") for one in seen.interrupted), *map(_action, seen.running)]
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
        _Block(f"Did {period}{tally}", [*map(_action, seen.did)], sum(counts[name] for name in verdicts), "nothing"),
        _Block("Believes", [*map(_memory, seen.believes)], counts["believes"], "nothing yet"),
        _Block("Unsure", [*map(_memory, seen.unsure)], counts["unsure"], "nothing"),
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
        output.console().print(line, soft_wrap=True)
