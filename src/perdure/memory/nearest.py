"""One space's vectors in memory, for finding the nearest.

A small space is searched exactly. A large one keeps one bit a dimension, and finds candidates by Hamming distance;
ranking then reads their full vectors from the store.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from perdure.memory.embedder import Vectors, restored
from perdure.store import vectors
from perdure.store.sqlite import Store

_EXACT_NUMBERS = 2_000_000  # about 5,000 vectors of 384 dimensions
_SAMPLE = 512
_OVERSAMPLING = 3  # bits rank roughly, so more of them go on to be ranked exactly


class _Rows:
    """An array that grows at its end, in amortised constant time."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, order: Any = "C") -> None:
        self._array: NDArray[Any] = np.empty((0, *shape), dtype)
        self._order = order
        self.count = 0

    def extend(self, rows: NDArray[Any]) -> None:
        end = self.count + len(rows)
        if end > len(self._array):
            grown = np.empty((end + end // 2, *self._array.shape[1:]), self._array.dtype, self._order)
            grown[: self.count] = self.filled
            self._array = grown
        self._array[self.count : end], self.count = rows, end

    @property
    def filled(self) -> NDArray[Any]:
        return self._array[: self.count]


class Nearest:
    def __init__(self, space: int, model: vectors.Model, erasures: int) -> None:
        self.erasures = erasures
        self._space, self._model, self._last = space, model, 0
        self._memories = _Rows((), np.int64)
        self._exact: _Rows | None = _Rows((model.dimensions,), np.float32)
        self._bits = _Rows((-(-model.dimensions // 64),), np.uint64, "F")
        self._centre = np.zeros(model.dimensions, np.float32)
        self._sample = np.empty((0, model.dimensions), np.float32)

    def catch_up(self, store: Store) -> None:
        for rows in vectors.pages(store, self._space, self._model.n, self._last):
            self._last = rows[-1][0]
            whole = [(memory, data) for _, memory, data in rows if len(data) == self._model.dimensions]
            self._memories.extend(np.array([memory for memory, _ in whole], np.int64))
            added = restored([data for _, data in whole], self._model.dimensions)
            if self._exact is not None:
                self._exact.extend(added)
                if self._exact.filled.size <= _EXACT_NUMBERS:
                    continue
                added, self._exact = self._exact.filled, None
                # Bits around the mean, since a dimension whose sign never varies would tell nothing.
                self._centre, self._sample = added.mean(0), added[:: max(1, len(added) // _SAMPLE)].copy()
            self._bits.extend(self._signs(added))

    def _signs(self, rows: Vectors) -> NDArray[np.uint64]:
        packed = np.packbits(rows > self._centre, axis=1)
        return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)

    def typical(self, query: Vectors) -> Vectors:
        """The query's similarity to all vectors, or to a sample of them."""
        return (self._sample if self._exact is None else self._exact.filled) @ query

    def nearest(self, query: Vectors, count: int) -> list[int]:
        if self._exact is not None:
            distances = -(self._exact.filled @ query)
        else:
            count *= _OVERSAMPLING
            distances = np.zeros(self._bits.count, np.uint16)
            for column, word in zip(self._bits.filled.T, self._signs(query[None])[0], strict=True):
                distances += np.bitwise_count(column ^ word)
        chosen = (
            self._memories.filled
            if count >= len(distances)
            else self._memories.filled[np.argpartition(distances, count)[:count]]
        )
        return list(chosen.tolist())
