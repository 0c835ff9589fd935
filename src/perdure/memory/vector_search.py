"""Recall by meaning: keeping each memory's vector under its model, and finding those nearest to a query's.

A small space is searched exactly. A large one keeps one bit a dimension, and finds candidates by Hamming distance;
ranking then reads their full vectors from the store.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure.memory import passages
from perdure.memory.embedder import Embedder, Vectors, log, quantised, restored
from perdure.store.base import NOBODY, Store
from perdure.store.tables import memories, vectors
from perdure.store.tables.memories import MemoryRow
from perdure.system import crash

_SPACES_CACHED = 64
_BYTES_CACHED = 256 * 2**20
_CATCH_UP = 32  # of each kind's newest memories, before a search
_BATCH = 256
_EXACT_NUMBERS = 8_000_000  # about 20,000 vectors of 384 dimensions
_SAMPLE = 512
_OVERSAMPLING = 3  # bits rank roughly, so more of them go on to be ranked exactly


class MeaningSearch:
    def __init__(self, store: Store, function: Callable[..., Any]) -> None:
        self._store = store
        self._embedder = Embedder(function)
        self._model: vectors.Model | None = None
        self._cache: dict[int, Nearest] = {}
        self._mutex = threading.Lock()
        self._has_noticed = False

    def _fits_the_model(self, dimensions: int) -> bool:
        if self._model is None:
            with self._store.acting_for(NOBODY).transaction(write=self._store.writable):
                known = (model for model in vectors.models(self._store) if self._embedder.made(model, dimensions))
                name, fingerprint = self._embedder.name, self._embedder.fingerprint
                self._model = next(known, None) or (
                    vectors.add_model(self._store, name, dimensions, fingerprint) if self._store.writable else None
                )
        return self._model is not None and self._model.dimensions == dimensions

    def _vectors(self, texts: Sequence[str]) -> list[Vectors | None]:
        made = self._embedder(texts)
        fits = [one is not None and self._fits_the_model(len(one)) for one in made]
        return [one if fit else None for one, fit in zip(made, fits, strict=True)]

    def embed(self, rows: Sequence[MemoryRow]) -> list[list[bytes]]:
        """For each, a vector for every passage; or none, if the embedder failed on any."""
        parts = [passages.split(row.text) for row in rows]
        made = iter(self._vectors([part for some in parts for part in some]))
        each = [[quantised(one) for one in islice(made, len(some)) if one is not None] for some in parts]
        return [data if len(data) == len(some) else [] for data, some in zip(each, parts, strict=True)]

    def keep(self, row: MemoryRow, data: list[bytes]) -> None:
        if self._model is not None:
            vectors.put(self._store, row.n, row.id, self._model.n, data)

    def fill(self, rows: Sequence[MemoryRow]) -> int:
        """Embed memories that are already stored. Returns how many got a vector."""
        made = self.embed(rows)
        if rows:
            with self._store.transaction():
                for row, data in zip(rows, made, strict=True):
                    self.keep(row, data)
        return sum(map(bool, made))

    def rebuild(self, spaces: Sequence[int]) -> dict[str, int]:
        """Give every memory a vector from this model. Stopped half-way, it has lost nothing and can go on."""
        counts = {"embedded": 0, "failed": 0}
        for space in spaces:
            if self._model is None:
                self.embed(memories.newest(self._store, [space], memories.KINDS, 8))
            numbers = vectors.missing(self._store, space, self._model.n if self._model else 0)
            for start in range(0, len(numbers), _BATCH):
                rows = memories.TABLE.numbered(self._store, numbers[start : start + _BATCH])
                embedded = self.fill(rows)
                crash.point("reindex.batch")
                counts["embedded"] += embedded
                counts["failed"] += len(rows) - embedded
            if self._model is not None:
                with self._store.transaction():
                    vectors.drop_replaced(self._store, space, self._model.n)
        return counts

    def ask(self, query: str, spaces: Sequence[int]) -> _Question | None:
        (vector,) = self._vectors([query])
        if vector is None or (model := self._model) is None:
            return None
        if not self._has_noticed and vectors.has_other_models(self._store, spaces, model.n):
            self._has_noticed = True
            log.warning("Some memories have vectors from a model other than %s; %s.", model.name, vectors.REBUILD)
        # Actions and rechecks do not wait for an embedder, so what they wrote gets its vectors here.
        if self._store.writable:
            untried = vectors.untried(self._store, spaces, model.n, ("fact", "event"), _CATCH_UP)
            self.fill(memories.TABLE.numbered(self._store, untried))
        with self._store.transaction(write=False), self._mutex:
            measured = [
                in_store(self._store, space, model, vector) or self._index(space, model).measure(vector)
                for space in spaces
            ]
        return _Question(self._store, vector, model, measured, self._embedder.least_similarity)

    def _index(self, space: int, model: vectors.Model) -> Nearest:
        was_cached = space in self._cache
        index, erasures = self._cache.pop(space, None), vectors.erasures(self._store, space)
        if index is None or index.erasures != erasures:
            index = Nearest(space, model, erasures)
        index.catch_up(self._store)
        self._cache[space] = index
        if not was_cached:  # the least recently used go first
            while (
                len(self._cache) > _SPACES_CACHED
                or sum(one.size for one in self._cache.values()) > _BYTES_CACHED + index.size
            ):
                del self._cache[next(iter(self._cache))]
        return index


class _Question:
    def __init__(
        self, store: Store, vector: Vectors, model: vectors.Model, measured: list[Distances], least: float
    ) -> None:
        self._store, self._model, self.similarities = store, model.n, dict[int, float]()
        self._vector, self._measured, self._least = vector, measured, least
        # A few vectors say nothing of what is typical, so "unrelated" counts as a few more.
        typical = np.concatenate([*(one.typical for one in measured), np.array([-0.1, 0.1] * 4, np.float32)])
        self._mean, self._deviation = float(typical.mean()), float(typical.std())

    def nearest(self, count: int) -> list[int]:
        return [n for one in self._measured for n in one.nearest(count)]

    def _read(self, numbers: Sequence[int]) -> list[tuple[int, float]]:
        size = len(self._vector)
        having = [row for row in vectors.of_memories(self._store, numbers, self._model) if len(row[1]) == size]
        cosines = restored([data for _, data in having], size) @ self._vector
        return [*zip((n for n, _ in having), cosines.tolist(), strict=True)]

    def closeness(self, numbers: Sequence[int], matched: set[int]) -> dict[int, float]:
        """Of each one's nearest part, in standard deviations above the typical.

        With no word in common, only a real similarity counts.
        """
        pairs = [] if all(one.is_exact for one in self._measured) else self._read(numbers)
        for space in (one for one in self._measured if one.is_exact):
            places = np.isin(space.memories, numbers)
            pairs += zip(space.memories[places].tolist(), space.typical[places].tolist(), strict=True)
        similarities = dict(sorted(pairs, key=lambda pair: pair[1]))
        self.similarities |= similarities
        return {
            n: max((similarity - self._mean) / self._deviation, 0.01 * similarity, 0)
            if similarity >= self._least or n in matched
            else 0.0
            for n, similarity in similarities.items()
        }

    def nearest_part(self, n: int) -> int:
        return int(np.argmax([cosine for _, cosine in self._read([n])] or [0]))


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
    is_exact: bool  # `typical` has them all

    def nearest(self, count: int) -> list[int]:
        count *= 1 if self.is_exact else _OVERSAMPLING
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
    return Distances(memories, -similarities, similarities, True)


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

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return self._bits.filled.nbytes + (self._exact.filled.nbytes if self._exact else self._sample.nbytes)

    def measure(self, query: Vectors) -> Distances:
        if self._exact is not None:
            similarities = self._exact.filled @ query
            return Distances(self._memories.filled, -similarities, similarities, True)
        differing = np.zeros(self._bits.count, np.uint16)
        for column, word in zip(self._bits.filled.T, self._signs(query[None])[0], strict=True):
            differing += np.bitwise_count(column ^ word)
        return Distances(self._memories.filled, differing, self._sample @ query, False)
