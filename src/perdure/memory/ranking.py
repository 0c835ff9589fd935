"""A candidate's score: the sum of its signals, each by its weight. `benchmarks/fit_ranking.py` finds the weights."""

from __future__ import annotations

from collections.abc import Mapping

from perdure.memory.candidates import Search
from perdure.memory.signals import Comparison, Signals

# Each signal's weight with no embedder, and with one.
WEIGHTS: Mapping[str, tuple[float, float]] = {
    "words": (1.2, 0.5),
    "words in all of it": (1.8, 1.3),
    "share of the query": (0.9, 0.8),
    "phrase": (1.0, 1.0),
    "meaning": (0, 2.1),
    "speaker": (2.3, 2.3),
    "on the day": (1.5, 1.6),
    "near the day": (1.5, 1.6),
    "thread's best": (1.9, 0.9),
    "thread's meaning": (0.0, 2.4),
    "thread as one": (1.7, 1.1),
    "thread's length": (-0.2, -0.1),
    "turn before": (1.8, 1.2),
    "question before": (2.5, 1.9),
    "turn after": (0.1, -0.3),
    "two before": (2.1, 2.0),
    "two after": (-0.6, -0.9),
    "meaning before": (0.0, 1.5),
    "its reply": (0.8, 0.3),
    "first to say it": (1.0, 1.4),
    "early in its thread": (1.1, 1.2),
    "length": (0.7, 1.2),
    "the user opens with it": (1.2, 1.3),
    "in the first person": (0.8, 0.9),
    "a question": (-0.6, -0.6),
    "a time, asked for": (1.1, 1.2),
    "a number, asked for": (1.5, 1.5),
    "the assistant's": (-1.7, -1.9),
    "the assistant's, asked for": (1.9, 1.8),
}
# No data set has these, so they are chosen.
_STANDING = {"verified": 0.6, "stated": 0.3}
_IN_DOUBT = -1.0
_CHOSEN = {"spells the day": 0.5}
_BEARS_ON_IT = ("words", "meaning", "on the day", "spells the day")
_NEIGHBOURS = ("turn before", "turn after", "two before", "two after")


def signals_of(found: Search, comparison: Comparison) -> tuple[dict[int, Signals], dict[int, Signals]]:
    """The own signals of each candidate that bears on the query, and the context of those that are turns."""
    own = comparison.own()
    if any(one.strand is not None for one in found.found.values()):
        found.add_neighbours(
            {n: one["words"] + one.get("meaning", 0) + one.get("on the day", 0) for n, one in own.items()}
        )
        own = comparison.own()
    context = comparison.context(own)
    bearing = [n for n in own if any(map(own[n].get, _BEARS_ON_IT)) or any(map(context.get(n, {}).get, _NEIGHBOURS))]
    return {n: own[n] for n in bearing}, {n: context[n] for n in bearing if n in context}


def scores(found: Search, comparison: Comparison) -> dict[int, float]:
    column = {name: pair[found.question is not None] for name, pair in WEIGHTS.items()} | _CHOSEN
    alone, around = (
        {n: sum(column.get(name, 0) * value for name, value in one.items()) for n, one in some.items()}
        for some in signals_of(found, comparison)
    )
    # What is no turn has no context. It is given the best turn's, as far as it matches as well, so no chat buries it.
    lowest, highest, lift = min(around.values(), default=0), max(around.values(), default=0), 0.0
    if around:
        best = max(around, key=lambda n: alone[n] + around[n])
        lift = (around[best] - lowest) / max(alone[best], 1e-9)
    total = {}
    for n, score in alone.items():
        one = found.found[n]
        context = around[n] if n in around else min(lowest + lift * score, highest) + _STANDING.get(one.status, 0)
        total[n] = score + context + _IN_DOUBT * one.doubted
    return total
