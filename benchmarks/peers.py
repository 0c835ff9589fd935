"""Mem0, set up to run locally with an embedder that the benchmark hands it."""

import logging
import os


def mem0(folder, embed, dimensions=384):
    """`embed` takes one text. No model is called, since every add passes `infer=False`."""
    os.environ["MEM0_DIR"] = str(folder)
    logging.getLogger("mem0").setLevel(logging.ERROR)
    from mem0 import Memory

    class Embedder:
        def embed(self, text, memory_action=None):
            return list(map(float, embed(text)))

        def embed_batch(self, texts, memory_action=None):
            return [self.embed(text) for text in texts]

    unused = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}}
    qdrant = {"path": str(folder / "qdrant"), "on_disk": True, "embedding_model_dims": dimensions}
    memory = Memory.from_config(
        {
            "llm": unused,
            "embedder": unused,
            "vector_store": {"provider": "qdrant", "config": qdrant},
            "history_db_path": str(folder / "history.db"),
        }
    )
    memory.embedding_model = Embedder()
    return memory
