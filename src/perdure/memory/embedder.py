"""A caller's embedder, made safe to rely on: it may take texts or one text, and it may fail on any of them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perdure.store.tables.vectors import Model
from perdure.system import secrets
from perdure.system.text import error_text

Vectors = NDArray[np.float32]
log = logging.getLogger("perdure")

# What an embedder makes of these tells it from another of the same name and size.
_SAMPLES = ("The quick brown fox jumps over the lazy dog.", "Invoice 4711 is due on Friday", "¿Dónde está la estación?")
_ALIKE = 0.99


def unit(vectors: NDArray[Any]) -> Vectors:
    floats = vectors.astype(np.float32)
    lengths = np.sqrt(np.einsum("...i,...i->...", floats, floats))[..., None]
    floats /= np.maximum(lengths, 1e-30)
    return floats


def quantised(vector: Vectors) -> bytes:
    """One byte a dimension. Only the direction matters, so no scale is kept."""
    return bytes(np.rint(vector * (127 / max(float(np.abs(vector).max()), 1e-30))).astype(np.int8).tobytes())


def restored(data: Sequence[bytes], dimensions: int) -> Vectors:
    return unit(np.frombuffer(b"".join(data), np.int8).reshape(-1, dimensions))


class Embedder:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_lists: bool | None = None
        self._warned = False
        self.least_similarity = float(getattr(function, "least_similarity", 1e-6))
        owner = getattr(function, "__self__", function)
        named = (getattr(owner, attribute, None) for attribute in ("name", "model_name", "model", "__qualname__"))
        self.name = secrets.mask(next((name for name in named if isinstance(name, str)), type(owner).__qualname__))
        self.fingerprint = self._fingerprint()

    def _fingerprint(self) -> bytes:
        try:
            samples = [quantised(vector) for vector in self._call(_SAMPLES)]
        except Exception:
            samples = []
        if len(set(samples)) > 1:
            return b"".join(samples)
        # The samples showed nothing, so only its code can tell it from another.
        code = getattr(self._function, "__code__", None)
        constants = [constant for constant in code.co_consts if not hasattr(constant, "co_code")] if code else []
        return blake2b(repr((code and code.co_code, constants)).encode(), digest_size=7).digest()

    def made(self, model: Model, dimensions: int) -> bool:
        """Whether a stored model is this one. Vectors differ in their last digits from one machine to another."""
        if (model.name, model.dimensions, len(model.fingerprint)) != (self.name, dimensions, len(self.fingerprint)):
            return False
        ours, theirs = (restored([one], len(one))[0] for one in (self.fingerprint, model.fingerprint))
        return float(ours @ theirs) > _ALIKE

    def _call(self, texts: Sequence[str]) -> Vectors:
        error: Exception | None = None
        for takes_lists in (True, False) if self._takes_lists is None else (self._takes_lists,):
            try:
                returned = list(self._function(list(texts)) if takes_lists else map(self._function, texts))
                vectors = np.asarray(returned, np.float32)
                if (
                    vectors.ndim != 2
                    or len(vectors) != len(texts)
                    or not vectors.size
                    or not np.isfinite(vectors).all()
                ):
                    raise ValueError("it did not return one vector of finite numbers for each text")
            except Exception as caught:
                error = error or caught
            else:
                self._takes_lists = takes_lists
                return unit(vectors)
        raise error or ValueError

    def __call__(self, texts: Sequence[str]) -> list[Vectors | None]:
        """A vector for each text, or None where the embedder failed."""
        try:
            return [*self._call(texts)] if texts else []
        except Exception as error:
            if len(texts) > 1:
                return self._one_by_one(texts)
            if not self._warned:
                self._warned = True
                why = secrets.mask(error_text(error))[:200]
                log.warning(
                    "The embedder %s failed (%s). Keyword search still works; `reindex` tries again.", self.name, why
                )
            return [None]

    def _one_by_one(self, texts: Sequence[str]) -> list[Vectors | None]:
        vectors: list[Vectors | None] = []
        for text in texts:
            is_down = len(vectors) >= 8 and all(vector is None for vector in vectors[-8:])
            vectors += [None] if is_down else self([text])
        return vectors
