"""The few statistics that the experiments share. Each gives the same figure for the same input, on any machine."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from perdure.system.extras import needing

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval. With one cluster there is nothing to resample, and so no interval."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class McNemar:
    only_first: int
    only_second: int
    p: float


@cache
def _draws(size: int) -> NDArray[np.int_]:
    # NumPy promises never to change RandomState's stream; an audit years later must draw the same resamples.
    return np.random.RandomState(0).randint(size, size=(RESAMPLES, size))


def bootstrap(values: Iterable[float], clusters: Iterable[Hashable] | None = None) -> Estimate | None:
    """The mean with a percentile interval, or None for no values.

    Values that are not independent (those of one chain, or one seed) name the same cluster and are resampled together.
    For a paired comparison, pass the differences.
    """
    numbers = [float(value) for value in values]
    if not numbers:
        return None
    places: dict[Hashable, int] = {}
    index = [places.setdefault(one, len(places)) for one in (range(len(numbers)) if clusters is None else clusters)]
    sums, sizes = np.bincount(index, weights=numbers), np.bincount(index)
    mean = float(sums.sum() / sizes.sum())
    if len(places) == 1:
        return Estimate(mean)
    draws = _draws(len(places))
    low, high = np.quantile(sums[draws].sum(axis=1) / sizes[draws].sum(axis=1), [0.025, 0.975])
    return Estimate(mean, float(low), float(high))


def mcnemar(pairs: Iterable[tuple[bool, bool]]) -> McNemar:
    """The exact two-sided test of whether an outcome is as common in the first of each pair as in the second."""
    with needing("lab"):
        from scipy.special import bdtr  # type: ignore[import-untyped]

    counts = Counter((bool(first), bool(second)) for first, second in pairs)
    first, second = counts[True, False], counts[False, True]
    return McNemar(first, second, min(1.0, 2 * float(bdtr(min(first, second), first + second, 0.5))))


def agreement(first: Sequence[Hashable], second: Sequence[Hashable]) -> float:
    return sum(one == other for one, other in zip(first, second, strict=True)) / len(first)


def kappa(first: Sequence[Hashable], second: Sequence[Hashable]) -> float | None:
    """Cohen's kappa. None where both raters gave one and the same label throughout, as chance then explains it all."""
    theirs = Counter(second)
    chance = sum(count * theirs[label] for label, count in Counter(first).items()) / len(first) ** 2
    return None if chance == 1 else (agreement(first, second) - chance) / (1 - chance)
