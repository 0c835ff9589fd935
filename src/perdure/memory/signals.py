"""What a candidate's score is made of. Each signal is a general one, and most lie between 0 and 1.

A memory's *own* signals come from itself and the query. A turn of a chat also has signals of *context*.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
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
_LONG = 100
_NEAR_DAYS = 7
_USER = ("user", "human")
_NUMBERS = "two three four five six seven eight nine ten eleven twelve twenty thirty hundred thousand twice"
_TIMES = """yesterday today tonight tomorrow ago last next recently since week weekend month year
    monday tuesday wednesday thursday friday saturday sunday"""
_ASKS_WHEN = (
    r"(?i)\b(?:when|how long|what (?:date|day|time|year|month)|how many (?:day|week|month|year)s"
    r"|ago|first|before|after)\b"
)
_ASKS_HOW_MANY = r"(?i)\b(?:how (?:many|much|long|old|often)|number|total)\b"
# As in "the book that you recommended", "what did you say" or "in our last chat".
_ASKS_WHAT_IT_SAID = (
    r"(?i)\b(?:(?:you|assistant) (?:\w+ly |had |have )?(?:\w{2,}ed|said|told|gave|wrote|made)|did (?:you|the assistant)"
    r"|(?:previous|last|earlier|our) (?:chat|conversation|discussion)|we (?:\w+ly )?(?:discussed|talked))\b"
)


class Words(NamedTuple):
    """Of one candidate."""

    length: int
    passage: float  # BM25 of its best passage
    whole: float
    matched: frozenset[str]
    weight: float  # of those matched
    phrase: float


@lru_cache(maxsize=1024)
def _terms(text: str) -> frozenset[str]:
    return frozenset(terms.of_text(text))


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


class Comparison:
    """The candidates beside the query."""

    def __init__(self, found: Search) -> None:
        self._found, self._words = found, dict[int, Words]()
        self._pairs = {*pairwise(found.asked)}
        # Whoever speaks is not thereby spoken of.
        self._for_turns = {
            term: weight for term, weight in found.weights.items() if term not in found.names
        } or found.weights
        lengths = [one.terms.count(" ") + 1 for one in found.found.values()] or [1]
        self._usual = sum(lengths) / len(lengths)
        # Beside notes of a few words, a whole passage would seem so long that no match in it could count.
        self._usual_passage = max(sum(min(one, _PASSAGE) for one in lengths) / len(lengths), _SHORT)
        self._total = sum(self._for_turns.values()) or 1
        self._closeness: dict[int, float] = {}
        self._asks_when, self._asks_how_many, self._asks_what_it_said = (
            bool(re.search(pattern, found.query)) for pattern in (_ASKS_WHEN, _ASKS_HOW_MANY, _ASKS_WHAT_IT_SAID)
        )

    def _read(self, one: Candidate) -> Words:
        words, weights = one.terms.split(), self._for_turns if one.speaker else self._found.weights
        count = len(words) - 5 * (one.terms.rpartition(" ")[2][:1] == "@")
        hits = (
            [(place, word) for place, word in enumerate(words) if word in weights] if one.n in self._found.rough else []
        )
        matched = [word for _, word in hits]
        passage = _best_passage(hits, weights, min(count, _PASSAGE) / self._usual_passage) if hits else 0
        together = {(left, right) for (at, left), (later, right) in pairwise(hits) if later - at <= 3} & self._pairs
        return Words(
            count,
            passage,
            # A long turn is likely to be padding, but a long note is not.
            _bm25(matched, weights, count / self._usual) if hits and one.strand is not None else passage,
            frozenset(matched),
            sum(weights[term] for term in {*matched}),
            sum(min(weights[left], weights[right]) for left, right in together),
        )

    def coverage(self, one: Candidate) -> float:
        """The share of the query that it has, by the rarity of each word."""
        weights = self._for_turns if one.speaker else self._found.weights
        return self._words[one.n].weight / (sum(weights.values()) + self._found.unmatched or 1)

    def own(self) -> dict[int, Signals]:
        found = self._found
        new = [one for n, one in found.found.items() if n not in self._words]
        self._words |= {one.n: self._read(one) for one in new}
        if found.question:
            self._closeness |= found.question.closeness(
                [one.n for one in new], {one.n for one in new if self._words[one.n].matched}
            )
        passage = _share({n: one.passage for n, one in self._words.items()})
        whole = _share({n: one.whole for n, one in self._words.items()})
        meaning = _share(self._closeness)
        every = {}
        for n, one in found.found.items():
            words = self._words[n]
            every[n] = signals = {
                "words": passage[n],
                "words in all of it": whole[n],
                "share of the query": words.weight / self._total,
                "phrase": words.phrase / self._total,
            }
            if found.question:  # a memory with no vector must not lose for that, so its words speak for it
                signals["meaning"] = meaning.get(n, passage[n])
            if one.speaker and not _terms(one.speaker).isdisjoint(found.names):
                signals["speaker"] = 1
            if found.spans:
                days = min(span.days_from(day_of(one)) for span in found.spans)
                signals["on the day"], signals["near the day"] = days == 0, max(0, 1 - days / _NEAR_DAYS)
                signals["spells the day"] = bool(found.date_words) and {*one.terms.split()}.issuperset(found.date_words)
        return every

    def context(self, own: dict[int, Signals]) -> dict[int, Signals]:
        threads: dict[int, list[Candidate]] = {}
        for one in self._found.found.values():
            if one.strand is not None:
                threads.setdefault(one.strand, []).append(one)
        every = {}
        for strand, shared in self._of_threads(threads, own).items():
            turns = {one.position: one for one in sorted(threads[strand], key=lambda one: one.position)}
            has_a_user = any(one.source == "user" for one in turns.values())
            replies = {place for place, one in turns.items() if _is_a_reply(one, has_a_user)}
            said = set[str]()
            for place, one in turns.items():
                matched, reply = self._words[one.n].matched, place + 1 in replies and turns[place + 1]
                every[one.n] = signals = shared | self._around(one, turns, own)
                signals["first to say it"] = sum(self._found.weights[term] for term in matched - said) / self._total
                said |= matched
                if place in replies:
                    signals["the assistant's, asked for" if self._asks_what_it_said else "the assistant's"] = 1
                else:
                    signals |= self._of_a_person(one) | {
                        "its reply": own[reply.n]["words in all of it"] if reply else 0
                    }
        return every

    def _of_threads(self, threads: dict[int, list[Candidate]], own: dict[int, Signals]) -> dict[int, Signals]:
        if not threads:
            return {}
        found = self._found
        lengths = {strand: math.log(turns) for strand, turns in search.thread_lengths(found.store, [*threads]).items()}
        usual = sum(lengths.values()) / len(lengths)
        hits = {strand: [hit for one in some for hit in self._words[one.n].matched] for strand, some in threads.items()}
        as_one = _share(
            {strand: _bm25(hits[strand], found.weights, math.exp(lengths[strand] - usual)) for strand in hits}
        )
        return {
            strand: {
                "thread's best": max(own[one.n]["words"] for one in some),
                "thread's meaning": max(own[one.n].get("meaning", 0) for one in some),
                "thread as one": as_one[strand],
                "thread's length": lengths[strand] - usual,
            }
            for strand, some in threads.items()
        }

    def _of_a_person(self, one: Candidate) -> Signals:
        words, is_the_user = {*one.terms.split()}, (one.speaker or "").lower() in _USER
        return {
            "the user opens with it": is_the_user and one.position == 0,
            "in the first person": not words.isdisjoint(("i", "my", "we")),
            "a question": one.asks and not is_the_user,  # a user tells the assistant things on the way to a question
            "a time, asked for": self._asks_when and not words.isdisjoint(_terms(_TIMES)),
            "a number, asked for": self._asks_how_many
            and (not words.isdisjoint(_terms(_NUMBERS)) or any(word[0].isdigit() for word in words)),
        }

    def _around(self, one: Candidate, turns: Mapping[int, Candidate], own: dict[int, Signals]) -> Signals:
        """A short turn needs its neighbours, and a long one does not."""
        count, before = self._words[one.n].length, turns.get(one.position - 1)

        def near(offset: int, signal: str = "words") -> float:
            other = turns.get(one.position + offset)
            return own[other.n].get(signal, 0) / (1 + count / _SHORT) if other else 0

        return {
            "turn before": near(-1),
            "question before": near(-1) if before and before.asks else 0,
            "turn after": near(1),
            "two before": near(-2),
            "two after": near(2),
            "meaning before": near(-1, "meaning"),
            "length": math.log(min(count, _LONG) + 1, _LONG + 1),
            "early in its thread": 1 / (1 + one.position),
        }


def _is_a_reply(one: Candidate, has_a_user: bool) -> bool:
    """By its role, or if it goes by a name, by not being the user's in a thread that has a user."""
    role = (one.speaker or "").lower()
    return role not in _USER and (role in ROLES or (has_a_user and one.source != "user"))
