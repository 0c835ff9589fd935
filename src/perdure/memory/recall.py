"""Finding memories: gather candidates cheaply by keyword and by vector, then score those few with care."""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Callable, Sequence

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.memory import dates, ranking, semantic, terms
from perdure.store import memories, search
from perdure.store.memories import Filter, MemoryRow
from perdure.store.search import Candidate
from perdure.system import limits
from perdure.system.text import storable

_CANDIDATES = 100  # from each of keywords and vectors, beyond the limit
_SEEDS = 30  # the best candidates, whose neighbours join them
_MOST_TERMS = 64


def find(ctx: Context, query: str, allowed: Filter, limit: int) -> list[MemoryRow]:
    if not isinstance(query, str):
        raise BadInput(f"the query must be text, not {type(query).__name__}")
    query = storable(query[: limits.TEXT_CHARS]).strip()
    if not query or not limit:
        return []
    wanted = list(dict.fromkeys([*dates.of_query(query), *terms.of_query(query)]))[: 8 * _MOST_TERMS]
    meaning = semantic.of(ctx) if wanted else None
    question = meaning.ask(_without_speakers(ctx, query, allowed), allowed.spaces) if meaning else None
    with ctx.store.transaction(write=False):
        if wanted:
            numbers = _Search(ctx, wanted, question, allowed, limit).best()
        else:
            numbers = search.containing(ctx.store, query, allowed, limit)
        return memories.TABLE.numbered(ctx.store, numbers)


def _without_speakers(ctx: Context, query: str, allowed: Filter) -> str:
    """A name pulls a vector towards every greeting that has it. Who spoke is weighed apart, so it is left out here."""

    def unless_a_speaker(word: re.Match[str]) -> str:
        marked = terms.of_speaker(word[1])[:1] if word[1].istitle() else []
        return "" if marked and search.has_term(ctx.store, allowed.spaces, marked[0]) else word[0]

    rest = re.sub(r"(\w+)(?:['’]s\b)?", unless_a_speaker, query, count=_MOST_TERMS)
    return rest if any(map(str.isalnum, rest)) else query


class _Search:
    def __init__(
        self, ctx: Context, wanted: list[str], question: semantic.Question | None, allowed: Filter, limit: int
    ) -> None:
        self._store, self._wanted, self._question, self._allowed, self._limit = (
            ctx.store,
            wanted,
            question,
            allowed,
            limit,
        )
        self._model = question.model if question else None
        self._size, postings = search.postings(ctx.store, allowed.spaces, wanted)
        rarest = sorted((term for term in wanted if postings[term]), key=lambda term: len(postings[term]))[:_MOST_TERMS]
        self._weights = {term: ranking.rarity(self._size, len(postings[term])) for term in rarest}
        self._rough: dict[int, float] = {}
        for term in reversed(rarest):
            weight, having = self._weights[term], postings[term]
            again = {n: self._rough[n] + weight for n in self._rough.keys() & having} if self._rough else {}
            self._rough.update(dict.fromkeys(having, weight))
            self._rough.update(again)
        self._found: dict[int, Candidate] = {}

    def best(self) -> list[int]:
        self._gather(self._by_keyword)
        if self._question:
            self._gather(self._question.nearest)
        scores = self._scores()
        seeds = [self._found[n] for n in heapq.nlargest(_SEEDS + self._limit, scores, key=scores.__getitem__)]
        near = {
            (one.strand, one.position + step) for one in seeds if one.strand is not None for step in ranking.NEIGHBOURS
        }
        if places := near - {(one.strand, one.position) for one in self._found.values()}:
            self._found |= {one.n: one for one in search.at_places(self._store, [*places], self._allowed, self._model)}
            scores = self._scores()
        return heapq.nlargest(self._limit, (n for n in scores if scores[n] > 0), key=lambda n: (scores[n], n))

    def _by_keyword(self, count: int) -> Sequence[int]:
        """By the rarity of the terms that they have; among equals, the newest."""
        if count >= len(self._rough):
            return [*self._rough]
        lowest = sorted(self._rough.values())[-count]
        reaching = [(score, n) for n, score in self._rough.items() if score >= lowest]
        return [n for _, n in sorted(reaching, reverse=True)[:count]]

    def _gather(self, leading: Callable[[int], Sequence[int]]) -> None:
        """Take ever more of the leaders until enough pass the filter, so that it applies before any cut."""
        count, passed, tried = _CANDIDATES + self._limit, 0, set[int]()
        while True:
            numbers = leading(count)
            fresh = [n for n in numbers if n not in tried]
            tried.update(fresh)
            unknown = [n for n in fresh if n not in self._found]
            self._found |= {one.n: one for one in search.passing(self._store, unknown, self._allowed, self._model)}
            passed += sum(n in self._found for n in fresh)
            if len(numbers) < count or passed >= _CANDIDATES // 2 + self._limit:
                return
            count *= 8

    def _scores(self) -> dict[int, float]:
        candidates = [*self._found.values()]
        matched = [one for one in candidates if one.n in self._rough]
        own = dict.fromkeys(self._found, 0.0) | ranking.keyword_scores(matched, self._weights)
        if self._question:
            closeness = self._question.closeness(candidates, matched={one.n for one in matched})
            own = ranking.fused(own, self._spread(), closeness)
        return ranking.in_context(candidates, own, self._wanted)

    def _spread(self) -> float:
        """The standard deviation of keyword scores over all memories, most of which score nothing."""
        rough, size = self._rough.values(), max(self._size, len(self._rough), 1)
        variance = sum(map(float.__mul__, rough, rough)) / size - (sum(rough) / size) ** 2
        # One hit among a million is hundreds of deviations out, which would leave meaning no say.
        return max(math.sqrt(max(variance, 0)), max(rough, default=1) / 10)
