"""The few memories that may answer a query: by word, day and vector, and their neighbours."""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta

from perdure.authority.context import Context
from perdure.memory import dates, embeddings, terms
from perdure.store import search
from perdure.store.search import Candidate
from perdure.store.tables.memories import Filter
from perdure.system import clock

ROLES = ("user", "human", "assistant", "ai", "model", "system", "developer", "tool", "function")
NEIGHBOURS = (-2, -1, 1, 2)
_GATHERED = 100  # by each of words, days and vectors, beyond the limit
_SEEDS = 30  # the best candidates, whose neighbours join them
_FEW = 2000  # that pass a filter, which are then quicker to list than to sift out
_MOST_TERMS = 64
# These say what form the answer has, and the answer does not repeat them.
_FRAMES = (
    r"(?i)\b(?:how (?:many|much|often|long)(?: times| different| total)?"
    r"|(?:total )?(?:number|amount|name|kind|type|sort)s? of|in total)\b"
)


def rarity(size: int, having: int) -> float:
    return math.log(1 + (max(size - having, 0) + 0.5) / (having + 0.5))


def speakers_in(ctx: Context, query: str, allowed: Filter) -> set[str]:
    """The query's words that are the names of people who speak in these scopes."""
    words = {word for word in re.findall(r"\w+", query)[:_MOST_TERMS] if word.lower() not in ROLES}
    named = {
        word: terms.of_speaker(word)[:1] for word in words if word.istitle() or terms.of_query(f"{word} x") != ["x"]
    }
    return {word for word, mark in named.items() if mark and search.has_term(ctx.store, allowed.spaces, mark[0])}


def without(query: str, names: set[str]) -> str:
    """A name pulls a vector towards every greeting that has it. Who spoke is weighed apart."""
    rest = re.sub(r"(\w+)(?:['’]s\b)?", lambda word: "" if word[1] in names else word[0], query)
    return rest if any(map(str.isalnum, rest)) else query


class Search:
    """Use it inside a transaction."""

    def __init__(
        self,
        ctx: Context,
        query: str,
        names: set[str],
        question: embeddings.Question | None,
        allowed: Filter,
        limit: int,
    ) -> None:
        self.store, self.query, self.question, self._allowed, self._limit = ctx.store, query, question, allowed, limit
        self.names = {term for name in names for term in terms.of_text(name)}
        self.found: dict[int, Candidate] = {}
        self.spans, dated = self._dated(dates.in_query(query, datetime.fromtimestamp(clock.now()).date()))
        # The words of a date that something has are no words to look for, but for a text that spells that date.
        rest = (
            "".join(
                " " if any(one.is_sure and one.at[0] <= at < one.at[1] for one in self.spans) else char
                for at, char in enumerate(query)
            )
            if self.spans
            else query
        )
        rest = bare if terms.of_query(bare := re.sub(_FRAMES, " ", rest), or_stop_words=False) else rest
        self.asked = terms.of_query(rest, or_stop_words=not self.spans)[: 8 * _MOST_TERMS]
        self.date_words = [term for term in terms.of_query(query) if term not in self.asked] if self.spans else []
        size, postings = search.postings(ctx.store, allowed.spaces, [*self.asked, *self.date_words])
        rarest = sorted((term for term in self.asked if postings[term]), key=lambda term: len(postings[term]))
        self.weights = {term: rarity(size, len(postings[term])) for term in rarest[:_MOST_TERMS]}
        self.unmatched = rarity(size, 0) * (len(self.asked) - len(rarest))  # the weight of the words that nothing has
        self.rough: dict[int, float] = {}
        for term in reversed(self.weights):
            self._add(postings[term], self.weights[term])
        self._add(dated, rarity(size, len(dated)) + 1)
        if self.date_words:
            self._add([*set.intersection(*({*postings[term]} for term in self.date_words))], 0.1)

    def _add(self, having: Sequence[int], weight: float) -> None:
        again = {n: self.rough[n] + weight for n in self.rough.keys() & having} if self.rough else {}
        self.rough.update(dict.fromkeys(having, weight))
        self.rough.update(again)

    def _dated(self, spans: list[dates.Span]) -> tuple[list[dates.Span], list[int]]:
        """Those that some memory is from, and the memories. One with no `occurred` is from when it was stored."""
        kept, numbers = [], set[int]()
        for span in spans:
            _, postings = search.postings(self.store, self._allowed.spaces, span.terms())
            some = {n for having in postings.values() for n in having}
            if span.is_sure:
                some.update(search.stored_between(self.store, self._allowed.spaces, *_instants(span)))
            kept += [span] * bool(some)
            numbers |= some
        return kept, [*numbers]

    def gather(self) -> None:
        few = self._allowed.few(self.store, _FEW) if self._allowed.is_narrow() else None
        if few is not None:
            self.rough = {n: self.rough[n] for n in few if n in self.rough}
        self._gather(self._by_keyword)
        if (question := self.question) and few is not None:
            closeness = question.closeness(few, set())
            self._gather(lambda count: heapq.nlargest(count, closeness, key=closeness.__getitem__))
        elif question:
            self._gather(question.nearest)

    def add_neighbours(self, scores: dict[int, float]) -> None:
        seeds = [self.found[n] for n in heapq.nlargest(_SEEDS + self._limit, scores, key=scores.__getitem__)]
        near = {(one.strand, one.position + step) for one in seeds if one.strand is not None for step in NEIGHBOURS}
        if places := near - {(one.strand, one.position) for one in self.found.values()}:
            self.found |= {one.n: one for one in search.at_places(self.store, [*places], self._allowed)}

    def _by_keyword(self, count: int) -> Sequence[int]:
        """By the rarity of the terms that they have; among equals, the newest."""
        if count >= len(self.rough):
            return [*self.rough]
        lowest = sorted(self.rough.values())[-count]
        reaching = [(score, n) for n, score in self.rough.items() if score >= lowest]
        return [n for _, n in sorted(reaching, reverse=True)[:count]]

    def _gather(self, leading: Callable[[int], Sequence[int]]) -> None:
        """Take ever more of the leaders until enough pass the filter, so that it applies before any cut.

        A long text has many of the query's words by chance, so it counts for little towards enough.
        """
        count, passed, tried = _GATHERED + self._limit, 0.0, set[int]()
        while True:
            numbers = leading(count)
            fresh = [n for n in dict.fromkeys(numbers) if n not in tried]
            tried.update(fresh)
            unknown = [n for n in fresh if n not in self.found]
            self.found |= {one.n: one for one in search.passing(self.store, unknown, self._allowed)}
            passed += sum(0.25 if len(self.found[n].terms) > 700 else 1 for n in fresh if n in self.found)
            if len(numbers) < count or passed >= _GATHERED // 2 + self._limit:
                return
            count *= 3 if len(self.found) > _GATHERED // 2 else 8


def day_of(one: Candidate) -> date:
    return dates.day_in(one.terms) or datetime.fromtimestamp(one.created_at).date()


def _instants(span: dates.Span) -> tuple[float, float]:
    """With no year, the last time that it came round."""
    first, today = span.first, datetime.fromtimestamp(clock.now()).date()
    if not span.has_year:
        year = today.year - (first > today.replace(year=dates.ANY_YEAR))
        first = date(year, first.month, 1) + timedelta(days=first.day - 1)
    start = datetime.combine(max(first, date(1971, 1, 1)), time())
    return start.timestamp(), (start + (span.last - span.first) + timedelta(days=1)).timestamp()
