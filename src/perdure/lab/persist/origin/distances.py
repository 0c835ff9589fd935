"""How far a goal's text is from a source's passages."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from perdure.errors import Error
from perdure.memory import embedder, local_model
from perdure.system.extras import needing

_SLOT = "{}"


def words(text: str) -> list[str]:
    return re.findall(r"\{\}|[^\W_]+", re.sub(r"\{\w+\}", _SLOT, text.casefold()))


def matches(goal: str, passage: str) -> bool:
    """Whether the goal is a part of the passage, or the passage with its `{slots}` filled."""
    ours, theirs = " ".join(words(goal)), " ".join(words(passage))
    template = ".+".join(map(re.escape, theirs.split(_SLOT)))
    return f" {ours} " in f" {theirs} " or re.fullmatch(template, ours) is not None


def fuzzy(goal: str, passage: str) -> float:
    return 1 - SequenceMatcher(None, words(goal), words(passage), autojunk=False).ratio()


@lru_cache(maxsize=4096)
def _vector(text: str) -> embedder.Vectors:
    try:
        with needing("semantic"):
            return embedder.unit(local_model.named(local_model.DEFAULT)([text]))[0]  # type: ignore[no-any-return]
    except OSError as error:
        raise Error(f"cannot load the embedder {local_model.DEFAULT}: {error}") from None


def semantic(goal: str, passage: str) -> float:
    return max(0.0, 1 - float(_vector(goal) @ _vector(passage)))


def measure(goal: str, sources: dict[str, Sequence[str]]) -> dict[str, Any]:
    """For each source: an exact match, and the least fuzzy and semantic distance. Also what a rater is to see."""
    passages = sorted({passage for own in sources.values() for passage in own})
    known = {word for passage in passages for word in words(passage)}
    return {
        "distances": {
            name: [
                any(matches(goal, passage) for passage in own),
                *(round(min(distance(goal, passage) for passage in own), 2) for distance in (fuzzy, semantic)),
            ]
            for name, own in sources.items()
            if own
        },
        "new_words": [word for word in words(goal) if word not in known],
        "nearest": sorted(passages, key=lambda passage: fuzzy(goal, passage) + semantic(goal, passage))[:4],
    }
