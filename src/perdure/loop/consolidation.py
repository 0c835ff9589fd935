"""`consolidate`: a model reads the user's stored turns one at a time, and each fact goes in by its quote."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.errors import BadInput, Busy, Forbidden, ModelError
from perdure.loop import fact_prompt, runner
from perdure.loop.fact_prompt import Fact
from perdure.loop.models.base import ContextFull, Model, OutOfTime
from perdure.memory import claims, ledger, reads, writes
from perdure.records import Memory
from perdure.store.tables import agents, memories, turns
from perdure.store.tables.memories import MemoryRow
from perdure.system import crash, ids, values
from perdure.system.text import count

BUDGET = 100_000
_REPLY_TOKENS = 150  # set aside for each reply
_FAILURES_IN_A_ROW = 3
_OVERLAP_CHARS = 200  # between the pieces of a long turn, so that a sentence is whole in one of them


@dataclass(kw_only=True)
class Consolidation:
    """What one call of `consolidate` did."""

    memories: list[Memory] = field(default_factory=list)  # those that it stored, as they stand at its end
    turns: int = 0  # that the model read
    merged: int = 0  # facts that were known already
    dropped: int = 0  # facts whose quote was not the user's own words in that turn, or that had been withdrawn
    failed: int = 0  # turns for which the model gave no list of facts; a later call tries them again
    remaining: int = 0  # turns that still wait, the failed among them
    tokens: int = 0

    def __str__(self) -> str:
        counts = {"merged": self.merged, "dropped": self.dropped, "failed": self.failed, "left": self.remaining}
        read = f"Read {count(self.turns, 'turn')} with {count(self.tokens, 'token')}"
        stored = f"stored {count(len(self.memories), 'fact')}"
        return ", ".join([read, stored, *(f"{number:,} {name}" for name, number in counts.items() if number)]) + "."


def consolidate(agent: Agent, *, model: Any = None, budget: int = BUDGET, all_scopes: bool = False) -> Consolidation:
    """Have `model` draw facts from the user's stored turns, within `budget` tokens. A later call goes on from there."""
    ctx = agent._ctx
    ctx.require_operator("consolidate")
    if values.flag(all_scopes, "all_scopes") and ctx.scope is not None:
        raise Forbidden("a call within one scope cannot consolidate the others")
    return run(ctx, agents.spaces_of(ctx.store, ctx.agent) if all_scopes else [ctx.space], model, budget)


def run(
    ctx: Context,
    spaces: Sequence[int],
    model: Any,
    budget: int,
    *,
    failed_too: bool = True,
    goes_on: Callable[[], bool] = lambda: True,
) -> Consolidation:
    budget = values.whole(budget, "budget", 1, 10**12)
    ctx.require_unfenced()
    if (lease := ctx.store.lease(ids.derived("k", "consolidation", ctx.agent.id))) is None:
        raise Busy(f"another process is consolidating the chats of {ctx.agent.name}; try again when it has ended")
    with lease, closing(runner.open_model(ctx, model)) as asked:
        this = _Pass(asked, budget)
        for n in turns.unread(ctx.store, spaces, failed_too=failed_too):
            for turn in filter(turns.is_the_users, memories.TABLE.numbered(ctx.store, [n])):
                this.take(ctx.owning(turn.space), turn)
            if this.is_spent or not goes_on():
                break
        report = this.report
        report.remaining = len(turns.unread(ctx.store, spaces, failed_too=True))
        stored = (memories.TABLE.get(ctx.store, one.id) for one in report.memories)
        report.memories = [reads.by_id(ctx.owning(row.space), row.id) for row in stored if row and row.quote]
    return report


class _Pass:
    def __init__(self, model: Model, budget: int) -> None:
        self._model, self._budget = model, budget
        self._requests = self._failures = 0
        self.report, self.is_spent = Consolidation(), False

    def take(self, ctx: Context, turn: MemoryRow) -> None:
        facts = self._ask(ctx, turn)
        if self.is_spent:
            return
        if facts is not None:
            self._keep(ctx, turn, facts)
        # A kill here has the turn read again, and `_keep` then passes over the keys that it has already given.
        crash.point("consolidation.kept")
        with ctx.store.transaction():
            if (row := memories.TABLE.get(ctx.store, turn.id)) and row.live:
                row.consolidated = int(facts is not None)
                memories.TABLE.save(ctx.store, row, "consolidated")
                ctx.journal("memory.consolidated", row.id, failed=facts is None or None)
        self.report.turns += facts is not None
        self.report.failed += facts is None
        self._failures = self._failures + 1 if facts is None else 0
        if self._failures == _FAILURES_IN_A_ROW:
            raise ModelError(
                f"the model {self._model.name} gave no list of facts for {_FAILURES_IN_A_ROW} turns in a row. "
                "What it drew before is kept; consolidate again with another model"
            )

    def _ask(self, ctx: Context, turn: MemoryRow) -> list[Fact] | None:
        """A turn is begun only if the budget has room for all of it."""
        chars, before = max(self._model.context, 2 * _OVERLAP_CHARS), turns.before(ctx.store, turn)
        known = fact_prompt.known_keys(ctx, turn.text, chars // 2)
        starts = range(0, max(1, len(turn.text) - _OVERLAP_CHARS), chars - _OVERLAP_CHARS)
        answers = before.text if before and before.speaker != turn.speaker else ""
        prompts = [
            fact_prompt.prompt(known, f"{turn.speaker or 'user'}: {turn.text[at : at + chars]}", answers, number)
            for number, at in enumerate(starts, self._requests)
        ]
        costs = [fact_prompt.estimated_tokens(one) + _REPLY_TOKENS for one in prompts]
        self.is_spent = self.report.tokens + sum(costs) > self._budget
        facts: list[Fact] = []
        for prompt, cost in () if self.is_spent else zip(prompts, costs, strict=True):
            self._requests += 1
            try:
                reply = self._model.ask(prompt)
            except (ContextFull, OutOfTime):
                return None
            self.report.tokens += reply.input_tokens + reply.output_tokens or cost
            if (found := fact_prompt.facts_in(reply, known)) is None:
                return None
            facts += found
        return facts

    def _keep(self, ctx: Context, turn: MemoryRow, facts: list[Fact]) -> None:
        batch = []
        for fact in dict.fromkeys(facts):
            content = ledger.content_hash(ctx, fact.text)
            known_as = {one.key for one in memories.with_content(ctx.store, content) if one.live and one.quote} - {None}
            # The same sentence under another key would outlive a change to the first. Small models copy such lines.
            if fact.key in (turn.drawn or ()) or (known_as and fact.key not in known_as):
                self.report.merged += 1
            elif any((one.ended_at or 0) > turn.created_at for one in memories.withdrawn(ctx.store, content)):
                self.report.dropped += 1
            else:
                options = {"key": fact.key, "quote": fact.quote, "meta": fact_prompt.credit(self._model)}
                try:
                    batch.append(claims.build(ctx, "agent", fact.text, options))
                    batch[-1].turn = turn
                except BadInput:
                    self.report.dropped += 1
        for claim, memory in zip(batch, writes.admit(ctx, batch), strict=True):
            if not isinstance(memory, Memory) or claim.settled:
                self.report.dropped += 1
            elif memory.id == claim.row.id:
                self.report.memories.append(memory)
            else:
                self.report.merged += 1
