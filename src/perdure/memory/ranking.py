"""How candidates are scored. Every signal is a general one: words, meaning, context, speaker and standing."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from perdure.memory import dates, terms
from perdure.store.search import Candidate

_K1, _B = 1.2, 0.75  # BM25's usual values
# The share of a neighbour's score that a turn gets, by the neighbour's offset. An answer follows its question,
# and the turns two away are usually the same speaker's.
NEIGHBOURS = {-1: 0.4, 1: 0.15, -2: 0.3, 2: 0.3}
_THREAD = 0.5  # of the best score in the turn's thread
_SPEAKER = 1.5
_STANDING = {"verified": 1.15, "stated": 1.1}
_IN_DOUBT = 0.8
_KEYWORDS, _MEANING = 0.4, 0.6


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
            score += weights[term] * (1 if term[0] == dates.MARK else times * (_K1 + 1) / (times + damping))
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
