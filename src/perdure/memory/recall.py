"""Finding memories: gather candidates cheaply by keyword and by vector, then score those few with care.

Every signal in the score is a general one: words, meaning, context, speaker and standing.
"""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.memory import embeddings, outdated, passages, terms
from perdure.store import search
from perdure.store.search import Candidate
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.system import limits
from perdure.system.text import storable

_CANDIDATES = 100  # from each of keywords and vectors, beyond the limit
_SEEDS = 30  # the best candidates, whose neighbours join them
_MOST_TERMS = 64
_K1, _B = 1.2, 0.75  # BM25's usual values
# The share of a neighbour's score that a turn gets, by the neighbour's offset. An answer follows its question,
# and the turns two away are usually the same speaker's.
NEIGHBOURS = {-1: 0.4, 1: 0.15, -2: 0.3, 2: 0.3}
_THREAD = 0.5  # of the best score in the turn's thread
_SPEAKER = 1.5
_STANDING = {"verified": 1.15, "stated": 1.1}
_IN_DOUBT = 0.8
_KEYWORDS, _MEANING = 0.4, 0.6


def find(
    ctx: Context, query: str, allowed: Filter, limit: int, *, min_score: float = 0, rerank: bool = False
) -> list[MemoryRow]:
    """Best first, each with its `match`."""
    if not isinstance(query, str):
        raise BadInput(f"the query must be text, not {type(query).__name__}")
    query = storable(query[: limits.TEXT_CHARS]).strip()
    if not query or not limit:
        return []
    wanted = list(dict.fromkeys([*terms.dates_in(query), *terms.of_query(query)]))[: 8 * _MOST_TERMS]
    meaning = embeddings.of(ctx) if wanted else None
    question = meaning.ask(_without_speakers(ctx, query, allowed), allowed.spaces) if meaning else None
    with ctx.store.transaction(write=False):
        if wanted:
            numbers = _Search(ctx, wanted, question, allowed, limit).best()
        else:
            numbers = search.containing(ctx.store, query, allowed, limit)
        rows = memories.TABLE.numbered(ctx.store, numbers)
    for place, row in enumerate(rows):
        row.match = memories.Match(1 / (place + 1), passages.best(row.text, dict.fromkeys(wanted, 1)))
    rows = outdated.below_the_new(ctx.store, rows, allowed, limit)
    return [row for row in rows if row.match and row.match.score >= min_score]


def _without_speakers(ctx: Context, query: str, allowed: Filter) -> str:
    """A name pulls a vector towards every greeting that has it. Who spoke is weighed apart, so it is left out here."""

    def unless_a_speaker(word: re.Match[str]) -> str:
        marked = terms.of_speaker(word[1])[:1] if word[1].istitle() else []
        return "" if marked and search.has_term(ctx.store, allowed.spaces, marked[0]) else word[0]

    rest = re.sub(r"(\w+)(?:['’]s\b)?", unless_a_speaker, query, count=_MOST_TERMS)
    return rest if any(map(str.isalnum, rest)) else query


class _Search:
    def __init__(
        self, ctx: Context, wanted: list[str], question: embeddings.Question | None, allowed: Filter, limit: int
    ) -> None:
        self._store, self._wanted, self._question = ctx.store, wanted, question
        self._allowed, self._limit = allowed, limit
        self._model = question.model if question else None
        self._size, postings = search.postings(ctx.store, allowed.spaces, wanted)
        rarest = sorted((term for term in wanted if postings[term]), key=lambda term: len(postings[term]))[:_MOST_TERMS]
        self._weights = {term: rarity(self._size, len(postings[term])) for term in rarest}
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
        near = {(one.strand, one.position + step) for one in seeds if one.strand is not None for step in NEIGHBOURS}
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
        own = dict.fromkeys(self._found, 0.0) | keyword_scores(matched, self._weights)
        if self._question:
            closeness = self._question.closeness(candidates, matched={one.n for one in matched})
            own = fused(own, self._spread(), closeness)
        return in_context(candidates, own, self._wanted)

    def _spread(self) -> float:
        """The standard deviation of keyword scores over all memories, most of which score nothing."""
        rough, size = self._rough.values(), max(self._size, len(self._rough), 1)
        variance = sum(map(float.__mul__, rough, rough)) / size - (sum(rough) / size) ** 2
        # One hit among a million is hundreds of deviations out, which would leave meaning no say.
        return max(math.sqrt(max(variance, 0)), max(rough, default=1) / 10)


def rarity(size: int, having: int) -> float:
    return math.log(1 + (max(size - having, 0) + 0.5) / (having + 0.5))


def keyword_scores(candidates: Sequence[Candidate], weights: Mapping[str, float]) -> dict[int, float]:
    """BM25. A date counts in full however long the text is."""
    worded = [(one.n, one.terms.split()) for one in candidates]
    average = sum(len(words) for _, words in worded) / max(len(worded), 1) or 1
    scores = {}
    for n, words in worded:
        damping = _K1 * (1 - _B + _B * len(words) / average)
        score = 0.0
        for term in weights.keys() & words:
            times = words.count(term)
            score += weights[term] * (1 if term[0] == terms.DATE_MARK else times * (_K1 + 1) / (times + damping))
        scores[n] = score
    return scores


def fused(keywords: Mapping[int, float], spread: float, closeness: Mapping[int, float]) -> dict[int, float]:
    """Both in standard deviations, which keeps how far ahead a match is; fusing by rank would throw that away."""
    # A memory with no vector must not lose for that, so its words speak for its meaning too.
    per_word = max(closeness.values(), default=0) / (max(keywords.values(), default=0) or 1)
    return {
        n: _KEYWORDS * score / spread + _MEANING * closeness.get(n, score * per_word) for n, score in keywords.items()
    }


@lru_cache(maxsize=1024)
def _name_terms(speaker: str) -> frozenset[str]:
    return frozenset(terms.of_text(speaker))


def in_context(candidates: Sequence[Candidate], own: Mapping[int, float], wanted: Sequence[str]) -> dict[int, float]:
    at = {(one.strand, one.position): own[one.n] for one in candidates if one.strand is not None}
    best: dict[int | None, float] = {}
    for (strand, _), score in at.items():
        best[strand] = max(best.get(strand, 0.0), score)
    scores = {}
    for one in candidates:
        score = own[one.n]
        if one.strand is None:
            # As if its context were as relevant as itself, so that a note is not buried by the turns of one chat.
            score *= 1 + _THREAD + sum(NEIGHBOURS.values()) / 2
        else:
            score += sum(share * at.get((one.strand, one.position + offset), 0) for offset, share in NEIGHBOURS.items())
            score += _THREAD * best[one.strand]
        if one.speaker and not _name_terms(one.speaker).isdisjoint(wanted):
            score *= _SPEAKER
        scores[one.n] = score * _STANDING.get(one.status, 1) * (_IN_DOUBT if one.doubted else 1)
    return scores
