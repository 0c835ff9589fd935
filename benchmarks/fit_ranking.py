"""Fits the weights of `perdure.memory.ranking`, and prints its table. `fit_ranking.py LOCOMO LONGMEMEVAL`.

The signals are those that recall itself computes, for its own candidates. The loss is that of a softmax over a
question's candidates, for each evidence turn against all that are none. Each data set has the same weight.
"""

from collections import Counter
from typing import NamedTuple

import haystacks
import numpy as np

import perdure
from perdure.memory import candidates, ranking, recall
from perdure.memory.signals import Comparison
from perdure.store.tables import memories

SHRINK = 0.004  # towards no weight, so that a signal must earn its own
HOPELESS = 0.01  # evidence that is less likely than this, under the fit so far, pulls on it ever less


class Sample(NamedTuple):
    dataset: str
    fold: int
    signals: list  # of each candidate
    is_evidence: np.ndarray
    wanted: int  # how many turns of evidence there are


def samples(histories, embedder):
    for history in histories:
        with perdure.open("bench", store=history.store, embedder=embedder) as agent:
            ctx = agent._ctx
            allowed = memories.Filter(spaces=ctx.readable())
            names = {n: history.turns.get(one, [None])[0] for n, one in ctx.store.query("SELECT n, id FROM memories")}
            for question in (one for one in history.questions if one.turns):
                found = candidates.Search(
                    ctx, question.text, *recall.prepared(ctx, question.text, allowed), allowed, 10
                )
                found.gather()
                own, context = ranking.signals_of(found, Comparison(found))
                is_evidence = np.array([names[n] in question.turns for n in own], bool)
                signals = [own[n] | context.get(n, {}) for n in own]
                yield Sample(history.dataset, history.fold, signals, is_evidence, len(question.turns))


def fit(some, names):
    """By Newton's method."""
    sizes, weights = Counter(one.dataset for one in some), np.zeros(len(names))
    tables = [np.array([[each.get(name, 0) for name in names] for each in one.signals], float) for one in some]
    for step in range(14):
        slope, curve = SHRINK * weights, SHRINK * np.eye(len(names))
        for one, table in zip(some, tables, strict=True):
            others = table[~one.is_evidence]
            for row in table[one.is_evidence]:
                rows = np.vstack([row, others])
                chances = np.exp((scores := rows @ weights) - scores.max())
                chances /= chances.sum()
                share = 1 / (one.wanted * sizes[one.dataset] * len(sizes))
                share *= chances[0] / (chances[0] + HOPELESS) if step > 3 else 1
                centred = rows - chances @ rows
                slope -= share * centred[0]
                curve += share * (centred.T * chances) @ centred
        move = np.linalg.solve(curve, slope)
        weights -= move / max(1, np.linalg.norm(move) / 1.5)  # a whole step can overshoot
    return {name: round(weight, 1) + 0.0 for name, weight in zip(names, weights.tolist(), strict=True)}


def table(plain, with_meaning):
    """From samples with no embedder, and with one. A column that has no samples stays as it is."""
    columns = []
    for place, some in enumerate((plain, with_meaning)):
        seen = {name for one in some for each in one.signals for name in each}
        columns.append(
            fit(some, [name for name in ranking.WEIGHTS if name in seen])
            if some
            else {name: pair[place] for name, pair in ranking.WEIGHTS.items()}
        )
    return {name: tuple(column.get(name, 0) for column in columns) for name in ranking.WEIGHTS}


def main():
    with haystacks.stored(haystacks.arguments(__doc__).parse_args()) as (histories, embedder):
        fitted = table([*samples(histories, None)], [*samples(histories, embedder)] if embedder else [])
    print(*(f'    "{name}": {pair},' for name, pair in fitted.items()), sep="\n")


if __name__ == "__main__":
    main()
