"""Whether recall by meaning is on. This file is light; what it turns on loads NumPy."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.store.tables import agents
from perdure.system import extras

if TYPE_CHECKING:
    from perdure.memory.vector_search import MeaningSearch


class Question(Protocol):
    """A query as a vector."""

    similarities: dict[int, float]  # the cosine of each memory whose closeness was asked

    def nearest(self, count: int) -> Sequence[int]: ...
    def closeness(self, numbers: Sequence[int], matched: set[int]) -> dict[int, float]: ...
    def nearest_part(self, n: int) -> int: ...


@cache
def extra_is_installed() -> bool:
    return all(find_spec(name) for name in ("onnxruntime", "tokenizers", "huggingface_hub"))


def is_available() -> bool:
    """Whether "auto" gives an embedder. It loads none."""
    return os.environ.get("PERDURE_EMBEDDER", "").lower() != "none" and extra_is_installed()


def of(ctx: Context) -> MeaningSearch | None:
    embedder = ctx.meaning.embedder
    if ctx.meaning.search is None and embedder is not None:
        if not callable(embedder):
            if not is_available():
                return None
            from perdure.memory import local_model

            embedder = local_model.named(os.environ.get("PERDURE_EMBEDDER") or local_model.DEFAULT)
        from perdure.memory.vector_search import MeaningSearch

        ctx.meaning.search = MeaningSearch(ctx.store, embedder)
    search: MeaningSearch | None = ctx.meaning.search
    return search


def reindex(ctx: Context) -> dict[str, int]:
    ctx.require_operator("reindex")
    if (meaning := of(ctx)) is None:
        mend = f"pass `embedder=`, or install the `semantic` extra. {extras.how_to_get('semantic')}"
        raise BadInput(f"there is no embedder to make vectors with; {mend}")
    return meaning.rebuild(agents.spaces_of(ctx.store, ctx.agent) if ctx.scope is None else [ctx.space])
