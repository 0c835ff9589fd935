"""What a candidate's score is made of. Each signal is a general one, and most lie between 0 and 1.

A memory's *own* signals come from itself and the query. A turn of a chat also has signals of *context*.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from perdure.memory import terms
from perdure.memory.candidates import ROLES, Search, day_of
from perdure.store import search
from perdure.store.search import Candidate

Signals = dict[str, float]
_K1, _B = 1.2, 0.5
_PASSAGE = 60  # terms
_SHORT = 30  # terms, at which a turn is half understood without its neighbours
_NEAR_DAYS = 7
_TIMES = "yesterday today tonight tomorrow ago last next recently since week weekend month year monday tuesday wednesday thursday friday saturday sunday"
_ASKS_WHEN = r"(?i)\b(?:when|how long|what (?:date|day|time|year|month)|how many (?:days|weeks|months|years)|ago|first|before|after)\b"
# As in "the book that you recommended", or "what did you say".
_ASKS_WHAT_IT_SAID = r"(?i)\b(?:you|assistant) (?:\w+ly |had |have )?(?:\w{2,}ed|said|told|gave|wrote|made)\b|\bdid (?:you|the assistant)\b|\b(?:previous|last|earlier|our) (?:chat|conversation|discussion)\b|\bwe (?:\w+ly )?(?:discussed|talked)\b"


class Words(NamedTuple):
    """Of one candidate."""

    count: int
    passage: float  # BM25 of its best passage
    whole: float
    matched: frozenset[str]
    phrase: float
    personal: bool
    tells_a_time: bool


@cache
def _time_words() -> frozenset[str]:
    return frozenset(terms.of_text(_TIMES))


@lru_cache(maxsize=1024)
def _name_terms(speaker: str) -> frozenset[str]:
    return frozenset(terms.of_text(speaker))


def _bm25(hits: Sequence[str], weights: Mapping[str, float], relative_length: float) -> float:
    damping = _K1 * (1 - _B + _B * relative_length)
    return sum(weights[term] * (times := hits.count(term)) * (_K1 + 1) / (times + damping) for term in {*hits})


def _best_passage(hits: list[tuple[int, str]], weights: Mapping[str, float], relative_length: float) -> float:
    best, end = 0.0, 0
    for start, (place, _) in enumerate(hits):
        reached = end
        while end < len(hits) and hits[end][0] < place + _PASSAGE:
            end += 1
        if end > reached:
            best = max(best, _bm25([term for _, term in hits[start:end]], weights, relative_length))
    return best


def _share(values: dict[int, float]) -> dict[int, float]:
    """Of the best."""
    most = max(values.values(), default=0) or 1
    return {n: value / most for n, value in values.items()}


class Reading:
    """The candidates beside the query."""

    def __init__(self, found: Search) -> None:
        self._found, self._words = found, dict[int, Words]()
        self._pairs = {*pairwise(found.asked)}
        # Whoever speaks is not thereby spoken of.
        self._for_turns = {
            term: weight for term, weight in found.weights.items() if term not in found.names
        } or found.weights
        lengths = [one.terms.count(" ") + 1 for one in found.found.values()] or [1]
        self._usual, self._usual_passage = (
            sum(lengths) / len(lengths),
            sum(min(one, _PASSAGE) for one in lengths) / len(lengths),
        )
        self.closeness: dict[int, float] = {}

    def _read(self, one: Candidate) -> Words:
        words, weights = one.terms.split(), self._for_turns if one.speaker else self._found.weights
        count = len(words) - 5 * (one.terms.rpartition(" ")[2][:1] == "@")
        hits = (
            [(place, word) for place, word in enumerate(words) if word in weights] if one.n in self._found.rough else []
        )
        matched = [word for _, word in hits]
        passage = _best_passage(hits, weights, min(count, _PASSAGE) / self._usual_passage) if hits else 0
        together = {(left, right) for (at, left), (later, right) in pairwise(hits) if later - at <= 3} & self._pairs
        is_a_turn = one.strand is not None
        return Words(
            count,
            passage,
            _bm25(matched, weights, count / self._usual) if hits else 0,
            frozenset(matched),
            sum(min(weights[left], weights[right]) for left, right in together),
            is_a_turn and ("i" in words or "my" in words or "we" in words),
            is_a_turn and not _time_words().isdisjoint(words),
        )

    def coverage(self, one: Candidate) -> float:
        """The share of the query that it has, by the rarity of each word."""
        found, weights = self._found, self._for_turns if one.speaker else self._found.weights
        whole = sum(weights.values()) + found.unmatched
        return sum(weights[term] for term in self._words[one.n].matched) / whole if whole else 0

    def own(self) -> dict[int, Signals]:
        found = self._found
        new = [one for n, one in found.found.items() if n not in self._words]
        self._words |= {one.n: self._read(one) for one in new}
        if found.question:
            self.closeness |= found.question.closeness(
                [one.n for one in new], {one.n for one in new if self._words[one.n].matched}
            )
        passage = _share({n: one.passage for n, one in self._words.items()})
        whole = _share({n: one.whole for n, one in self._words.items()})
        meaning, total = _share(self.closeness), sum(self._for_turns.values()) or 1
        every = {}
        for n, one in found.found.items():
            words = self._words[n]
            every[n] = signals = {"words": passage[n], "words in all of it": whole[n], "phrase": words.phrase / total}
            if found.question:  # a memory with no vector must not lose for that, so its words speak for it
                signals["meaning"] = meaning.get(n, passage[n])
            if one.speaker and not _name_terms(one.speaker).isdisjoint(found.names):
                signals["speaker"] = 1
            if found.spans:
                days = min(span.days_from(day_of(one)) for span in found.spans)
                signals["on the day"], signals["near the day"] = days == 0, max(0, 1 - days / _NEAR_DAYS)
                signals["spells the day"] = bool(found.date_words) and {*one.terms.split()}.issuperset(found.date_words)
        return every

    def context(self, own: dict[int, Signals]) -> dict[int, Signals]:
        found = self._found
        turns = [one for one in found.found.values() if one.strand is not None]
        if not turns:
            return {}
        at = {(one.strand, one.position): one for one in turns}
        threads: dict[int, list[Candidate]] = {}
        for one in turns:
            threads.setdefault(one.strand or 0, []).append(one)
        lengths = {
            strand: math.log(length) for strand, length in search.thread_lengths(found.store, [*threads]).items()
        }
        usual_length = sum(lengths.values()) / len(lengths)
        as_one = _share(
            {
                strand: _bm25(
                    [term for one in some for term in self._words[one.n].matched],
                    found.weights,
                    math.exp(lengths[strand] - usual_length),
                )
                for strand, some in threads.items()
            }
        )
        asks_when, asks_it = bool(re.search(_ASKS_WHEN, found.query)), bool(re.search(_ASKS_WHAT_IT_SAID, found.query))
        every = {}
        for strand, some in threads.items():
            has_a_user = any(one.source == "user" for one in some)
            shared = {
                "thread's best": max(own[one.n]["words"] for one in some),
                "thread as one": as_one[strand],
                "thread's length": lengths[strand] - usual_length,
            }
            if found.question:
                shared["thread's meaning"] = max(own[one.n]["meaning"] for one in some)
            for one in some:
                words = self._words[one.n]
                role = (one.speaker or "").lower()
                is_a_reply = role in ROLES[2:] or (has_a_user and one.source != "user" and role not in ROLES)
                every[one.n] = signals = (
                    shared
                    | self._around(one, at, own)
                    | {
                        "length": math.log(min(words.count, _SHORT) + 1) / math.log(_SHORT + 1) - 1,
                        "opens its thread": one.position == 0,
                        "the assistant's": is_a_reply and not asks_it,
                        "the assistant's, asked for": is_a_reply and asks_it,
                        "in the first person": words.personal and not is_a_reply,
                        "a question": one.asks and not is_a_reply and role not in ROLES,
                        "tells a time": words.tells_a_time and not is_a_reply,
                        "tells a time, asked for": words.tells_a_time and asks_when and not is_a_reply,
                    }
                )
                del signals
        return every

    def _around(
        self, one: Candidate, at: Mapping[tuple[int | None, int], Candidate], own: dict[int, Signals]
    ) -> Signals:
        """A short turn needs its neighbours, and a long one does not."""

        def near(offset: int, signal: str = "words") -> float:
            other = at.get((one.strand, one.position + offset))
            return own[other.n][signal] if other else 0

        short, before = 1 / (1 + self._words[one.n].count / _SHORT), at.get((one.strand, one.position - 1))
        signals = {
            "turn before": near(-1) * short,
            "question before": near(-1) * short if before and before.asks else 0,
            "turn after": near(1) * short,
            "two before": near(-2) * short,
            "two after": near(2) * short,
        }
        if self._found.question:
            signals |= {"meaning before": near(-1, "meaning") * short, "meaning after": near(1, "meaning") * short}
        return signals
