"""What earlier rounds learned about an item, for the briefing of the next."""

from __future__ import annotations

from collections.abc import Iterator

from perdure.briefing import memory_text
from perdure.checkpoints import patches
from perdure.errors import NotFound
from perdure.loop.base import Run
from perdure.memory import current
from perdure.review import account
from perdure.review.account import Round
from perdure.store.tables import documents, journal, memories
from perdure.store.tables.goals import GoalRow
from perdure.system.text import one_line, quoted

_PATCH_CHARS = 2_000
_WORDS_CHARS = 700


def text(run: Run, item: GoalRow) -> str:
    ctx = run.ctx
    numbers = run.row.state.get("tried", {}).get(item.id, {}).get("entries", [])
    entries = [one for one in journal.numbered(ctx.store, ctx.agent, numbers) if one.kind == "run.tick" and one.payload]
    rounds = [account.round_of(ctx, entry) for entry in entries]
    last_taken_back = next((one for one in reversed(rounds) if one.status == "taken_back"), None)
    told = []
    for one, entry in zip(rounds, entries, strict=True):
        told += [
            f"- Round {one.number}: {one.summary}",
            *(f"  - {line}" for line in _details(run, one, entry.payload or {})),
        ]
        told += _patch(run, one) if one is last_taken_back else ()
    return "\n".join(["## Earlier rounds on this item", *told]) if told else ""


def _details(run: Run, one: Round, entry: dict[str, list[str]]) -> Iterator[str]:
    ctx = run.ctx
    if one.changed:
        yield f"Files: {one_line(', '.join(change.path for change in one.changed), 400)}"
    yield from one.notes
    if one.status != "taken_back":
        yield from (f"Its check saw: {one_line(line, 300)}" for line in one.unmet)
    if one.error:
        yield f"It ended badly: {quoted(one.error)}"
    if one.said:
        yield f"Its last words, which nothing has checked: {quoted(one.said[-_WORDS_CHARS:], 2 * _WORDS_CHARS)}"
    for left in entry.get("learned", ()):
        if left.startswith("d") and (row := documents.TABLE.get(ctx.store, left)) and row.value:
            yield f"Its note, which nothing has checked: {quoted(row.value['note'], _WORDS_CHARS)}"
    rows = (memories.TABLE.get(ctx.store, left) for left in entry.get("learned", ()) if left.startswith("m"))
    yield from (
        memory_text.line(memory, ctx.agent.name)
        for memory in current.of(ctx, [row for row in rows if row and row.live])
    )


def _patch(run: Run, one: Round) -> list[str]:
    try:
        found = (
            patches.patches(run.ctx, one.before, one.changed[:5], until=one.after) if one.before and one.after else []
        )
    except NotFound:  # pruned
        return []
    lines = "\n".join(line for patch in found if patch.lines for line in (f"--- {patch.path}", *patch.lines))
    shown = lines[:_PATCH_CHARS].splitlines() + ["…"] * (len(lines) > _PATCH_CHARS)
    return ["  - What it tried:", *(f"    > {line}" for line in shown)] if shown else []
