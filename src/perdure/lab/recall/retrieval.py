"""Put a haystack into a new store, and ask its questions."""

import hashlib
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import perdure
from perdure.errors import BadInput, ModelError
from perdure.lab.recall import datasets
from perdure.lab.sealing import Cell, Config, Row
from perdure.memory import embeddings, local_model
from perdure.system import values
from perdure.system.extras import needing

KEYWORDS = "none"


def configure(path: Path, limit: int, embedder: str | None) -> dict[str, Any]:
    """Reads the whole file, so that a fault in it shows before the work starts."""
    values.whole(limit, "--limit", 1, 1000)
    sizes = [(haystack.dataset, len(haystack.questions)) for haystack in datasets.haystacks(path)]
    if not any(questions for _, questions in sizes):
        raise BadInput(f"{path} has no question with evidence to find")
    if len({dataset for dataset, _ in sizes}) > 1:
        raise BadInput(f"{path} mixes {datasets.LOCOMO} and {datasets.LONGMEMEVAL}; score each by itself")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    default = local_model.DEFAULT if embeddings.extra_is_installed() else KEYWORDS
    name = embedder or os.environ.get("PERDURE_EMBEDDER") or default
    name = KEYWORDS if name.lower() == KEYWORDS else name
    return {"dataset": sizes[0][0], "sha256": digest, "stores": len(sizes), "limit": limit, "embedder": name}


@cache
def _embedder(name: str) -> local_model.LocalModel | None:
    """Tried first: recall would fall back to keywords, and the score would then bear the wrong name."""
    if name == KEYWORDS:
        return None
    try:
        with needing("semantic"):
            local_model.named(name)(["a trial"])
    except perdure.Error:
        raise
    except Exception as error:
        raise ModelError(f"cannot load the embedder {name}: {error!s:.200}; --embedder none uses keywords") from None
    return local_model.named(name)


@cache
def _reader(path: str) -> Iterator[tuple[int, datasets.Haystack]]:
    """A worker gets its cells in order, so it reads the file once."""
    return enumerate(datasets.haystacks(Path(path)))


def run_cell(config: Config, cell: Cell, scratch: Path) -> Iterator[Row]:
    haystack = next(haystack for place, haystack in _reader(config["path"]) if place == cell["store"])
    return answers(haystack, scratch, _embedder(config["embedder"]), config["limit"])


def answers(haystack: datasets.Haystack, folder: Path, embedder: Any, limit: int) -> Iterator[Row]:
    """A row for the store, and one for each question. They hold ids, and none of the data set's text."""
    with perdure.open("recall", store=folder / ".perdure", embedder=embedder) as agent:
        refused = sum(isinstance(one, perdure.Error) for one in agent.remember_many(haystack.turns))
        yield {"stored": len(haystack.turns) - refused, "refused": refused, "skipped": haystack.skipped}
        for question in haystack.questions:
            found = agent.recall(question.text, limit=limit)
            yield {
                "category": question.category,
                "turns": question.turns,
                "sessions": question.sessions,
                "found_turns": [memory.meta["id"] for memory in found if memory.meta],
                "found_sessions": [memory.thread for memory in found] if question.sessions else [],
            }
