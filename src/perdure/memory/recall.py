"""Finding memories: gather candidates cheaply, score those few with care, and say how each was found."""

from __future__ import annotations

import heapq
import math

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.memory import candidates, embeddings, outdated, passages, ranking, reindexing, terms
from perdure.memory.signals import Comparison
from perdure.store import search
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, Match, MemoryRow
from perdure.system import limits, tracing
from perdure.system.text import storable

_RERANKED = 30
_RELEVANCE = 0.25  # the weight of the cross-encoder's logit
_HALVING = 3.0  # how far behind the best a memory's weighed signals are, for half its score


@tracing.traced(
    "recall",
    lambda ctx: {**tracing.of_caller(ctx), tracing.OPERATION: "search_memory"},
    lambda rows: {"gen_ai.memory.record.count": len(rows)},
)
def find(
    ctx: Context, query: str, allowed: Filter, limit: int, *, min_score: float = 0, rerank: bool = False
) -> list[MemoryRow]:
    """Best first, each with its `match`."""
    if not isinstance(query, str):
        raise BadInput(f"the query must be text, not {type(query).__name__}")
    query = storable(query[: limits.TEXT_CHARS]).strip()
    if not query or not limit:
        return []
    if terms.of_query(query):
        rows = _ranked(ctx, query, allowed, max(limit, _RERANKED * rerank), rerank=rerank)[:limit]
    else:
        rows = _containing(ctx, query, allowed, limit)
    rows = outdated.below_the_new(ctx.store, rows, allowed, limit)
    return [row for row in rows if row.match and row.match.score >= min_score]


def _containing(ctx: Context, query: str, allowed: Filter, limit: int) -> list[MemoryRow]:
    with ctx.store.transaction(write=False):
        rows = memories.TABLE.numbered(ctx.store, search.containing(ctx.store, query, allowed, limit))
    for row in rows:
        row.match = Match(1.0, passages.around(row.text, row.text.find(query)))
    return rows


def prepared(ctx: Context, query: str, allowed: Filter) -> tuple[set[str], embeddings.Question | None]:
    """The speakers that it names, and its vector. This may write, so it comes before the search's transaction."""
    reindexing.catch_up(ctx, allowed.spaces)
    names, meaning = candidates.speakers_in(ctx, query, allowed), embeddings.of(ctx)
    return names, meaning.ask(candidates.without(query, names), allowed.spaces) if meaning else None


def _ranked(ctx: Context, query: str, allowed: Filter, limit: int, *, rerank: bool) -> list[MemoryRow]:
    names, question = prepared(ctx, query, allowed)
    with ctx.store.transaction(write=False):
        found = candidates.Search(ctx, query, names, question, allowed, limit)
        found.gather()
        scores = ranking.scores(found, comparison := Comparison(found))
        rows = memories.TABLE.numbered(ctx.store, heapq.nlargest(limit, scores, key=lambda n: (scores[n], n)))
        for row in rows:
            row.match = Match(0, _passage(found, row))
    if rerank and rows:
        from perdure.memory import reranking

        logits = reranking.relevance(query, [row.match.passage if row.match else row.text for row in rows[:_RERANKED]])
        for row, logit in zip(rows, logits, strict=False):
            scores[row.n] += _RELEVANCE * (logit - min(logits))  # none falls below those that were not read
        rows.sort(key=lambda row: -scores[row.n])
    # The best is as sure as any is: by the share of the query that it has, by its meaning, or by its day.
    sure = max((_sureness(found, comparison, row.n) for row in rows), default=0)
    for row in rows:
        behind = scores[rows[0].n] - scores[row.n]
        row.match = row.match and row.match._replace(score=max(round(sure * math.exp2(-behind / _HALVING), 4), 0.0001))
    return rows


def _sureness(found: candidates.Search, comparison: Comparison, n: int) -> float:
    if not found.asked:
        return 1.0
    similarity = found.question.similarities.get(n, 0) if found.question else 0
    return min(1, max(comparison.coverage(found.found[n]), similarity))


def _passage(found: candidates.Search, row: MemoryRow) -> str:
    """By the query's words, within the part that is nearest in meaning if that has as many of them."""
    weights = found.weights | dict.fromkeys(found.date_words, 0.1)
    by_words = passages.best(row.text, weights)
    if found.question and len(parts := passages.split(row.text)) > 1:
        nearest = passages.best(parts[min(found.question.nearest_part(row.n), len(parts) - 1)], weights)
        return max(nearest, by_words, key=lambda passage: passages.weight(passage, weights))
    return by_words
