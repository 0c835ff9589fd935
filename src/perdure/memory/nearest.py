"""One space's vectors in memory, for finding the nearest.

A small space is searched exactly. A large one keeps one bit a dimension, and finds candidates by Hamming distance;
ranking then reads their full vectors from the store.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure.memory.embedder import Vectors, restored
from perdure.store import vectors
from perdure.store.base import Store

_EXACT_NUMBERS = 8_000_000  # about 20,000 vectors of 384 dimensions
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


class Distances(NamedTuple):
    """How far each vector of a space is from one query."""

    memories: NDArray[np.int64]
    distances: NDArray[Any]
    typical: Vectors  # the query's similarity to all vectors, or to a sample of them
    rows: dict[int, int] | None  # each memory's place in `typical`, if that has them all

    def nearest(self, count: int) -> list[int]:
        count *= _OVERSAMPLING if self.rows is None else 1
        chosen = (
            self.memories
            if count >= len(self.memories)
            else self.memories[np.argpartition(self.distances, count)[:count]]
        )
        return list(chosen.tolist())


def in_store(store: Store, space: int, model: vectors.Model, query: Vectors) -> Distances | None:
    """Where the store measures vectors itself, nothing is cached here."""
    if (measured := store.similarities(space, model.n, query.tolist())) is None:
        return None
    memories = np.frombuffer(measured[0], ">i8").astype(np.int64)
    similarities = np.nan_to_num(np.frombuffer(measured[1], ">f4").astype(np.float32))
    return Distances(memories, -similarities, similarities, {n: place for place, n in enumerate(memories.tolist())})


class Nearest:
    def __init__(self, space: int, model: vectors.Model, erasures: int) -> None:
        self.erasures = erasures
        self._space, self._model, self._last = space, model, 0
        self._memories = _Rows((), np.int64)
        self._exact: _Rows | None = _Rows((model.dimensions,), np.float32)
        self._bits = _Rows((-(-model.dimensions // 64),), np.uint64, "F")
        self._places: dict[int, int] = {}
        self._centre = np.zeros(model.dimensions, np.float32)
        self._sample = np.empty((0, model.dimensions), np.float32)

    def catch_up(self, store: Store) -> None:
        for rows in vectors.pages(store, self._space, self._model.n, self._last):
            self._last = rows[-1][0]
            whole = [(memory, data) for _, memory, data in rows if len(data) == self._model.dimensions]
            self._memories.extend(np.array([memory for memory, _ in whole], np.int64))
            added = restored([data for _, data in whole], self._model.dimensions)
            if self._exact is not None:
                self._places.update((memory, place) for place, (memory, _) in enumerate(whole, self._exact.count))
                self._exact.extend(added)
                if self._exact.filled.size <= _EXACT_NUMBERS:
                    continue
                added, self._exact, self._places = self._exact.filled, None, {}
                # Bits around the mean, since a dimension whose sign never varies would tell nothing.
                self._centre, self._sample = added.mean(0), added[:: max(1, len(added) // _SAMPLE)].copy()
            self._bits.extend(self._signs(added))

    def _signs(self, rows: Vectors) -> NDArray[np.uint64]:
        packed = np.packbits(rows > self._centre, axis=1)
        return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return self._bits.filled.nbytes + (self._exact.filled.nbytes if self._exact else self._sample.nbytes)

    def measure(self, query: Vectors) -> Distances:
        if self._exact is not None:
            similarities = self._exact.filled @ query
            return Distances(self._memories.filled, -similarities, similarities, self._places)
        differing = np.zeros(self._bits.count, np.uint16)
        for column, word in zip(self._bits.filled.T, self._signs(query[None])[0], strict=True):
            differing += np.bitwise_count(column ^ word)
        return Distances(self._memories.filled, differing, self._sample @ query, None)
