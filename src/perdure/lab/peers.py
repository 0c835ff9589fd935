"""Mem0, set up so that it reaches no service: no telemetry, no download, no model, and an embedder of ours."""

import atexit
import logging
import os
import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def has_mem0() -> bool:
    return find_spec("mem0") is not None


def mem0(folder: Path, embed: Callable[[str], Iterable[float]], dimensions: int = 384, keywords: Any = None) -> Any:
    """Pass `infer=False` to every `add`, since there is no model to call. `keywords` is fastembed's BM25 encoder."""
    os.environ |= {"MEM0_DIR": str(folder), "MEM0_TELEMETRY": "False", "ANONYMIZED_TELEMETRY": "False"}
    # Where these are installed, Mem0 downloads their models. Without them it behaves as its default install does.
    for optional in ("spacy", "fastembed"):
        sys.modules.setdefault(optional, None)  # type: ignore[arg-type]
    logging.getLogger("mem0").setLevel(logging.ERROR)
    from mem0 import Memory  # type: ignore[import-untyped]

    class Embedder:
        def embed(self, text: str, memory_action: object = None) -> list[float]:
            return list(map(float, embed(text)))

        def embed_batch(self, texts: Iterable[str], memory_action: object = None) -> list[list[float]]:
            return [self.embed(text) for text in texts]

    unused = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": "http://unused.invalid"}}
    qdrant = {"path": str(folder / "qdrant"), "on_disk": True, "embedding_model_dims": dimensions}
    memory = Memory.from_config(
        {
            "llm": unused,
            "embedder": unused,
            "vector_store": {"provider": "qdrant", "config": qdrant},
            "history_db_path": str(folder / "history.db"),
        }
    )
    memory.embedding_model, memory.llm = Embedder(), None
    memory.vector_store._bm25_encoder = keywords
    atexit.register(memory.vector_store.client.close)  # its own finaliser comes too late, and prints a traceback
    return memory
