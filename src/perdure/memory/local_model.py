"""The `semantic` extra: a sentence-embedding model run locally by ONNX Runtime."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_TOKENS = 256  # what the default model was made for
_BATCH_TOKENS = 768  # a larger batch no longer fits the processor's cache, and is slower


@cache
def named(name: str) -> LocalModel:
    return LocalModel(name)


class LocalModel:
    """`name` is a folder or a Hugging Face repository with `onnx/model.onnx` and `tokenizer.json`.

    It is fetched once, on first use.
    """

    least_similarity = 0.1  # low, since short texts that are related can score under 0.2

    def __init__(self, name: str) -> None:
        self.name = name
        self._mutex = threading.Lock()
        self._loaded: tuple[Any, Any] | Exception | None = None

    def _load(self) -> tuple[Any, Any]:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        model = file_of(self.name, "onnx/model.onnx")
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle threads must not burn a core
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]), tokenizer_of(self.name)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        with self._mutex:
            if self._loaded is None:
                try:
                    self._loaded = self._load()
                except Exception as error:  # kept, so that a machine with no network waits for the download only once
                    self._loaded = error
        if isinstance(self._loaded, Exception):
            raise self._loaded
        session, tokenizer = self._loaded
        encoded = [token_ids(tokenizer, text) for text in texts]
        order = sorted(range(len(texts)), key=lambda place: len(encoded[place]))  # alike in length, so little padding
        batches: list[list[int]] = [[]]
        for place in order:
            batches += [[]] * (len(encoded[place]) * (len(batches[-1]) + 1) > _BATCH_TOKENS)
            batches[-1].append(place)
        vectors = np.concatenate([_mean_pooled(session, [encoded[place] for place in batch]) for batch in batches])
        return vectors[np.argsort(order)]


def file_of(name: str, file: str) -> str:
    if os.path.isdir(name):
        return os.path.join(name, file)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file)
    return cached if isinstance(cached, str) else hf_hub_download(name, file)


def tokenizer_of(name: str) -> Any:
    from tokenizers import Tokenizer

    with open(file_of(name, "tokenizer.json"), encoding="utf-8") as file:
        tokenizer: Any = Tokenizer.from_str(json.dumps(json.load(file) | {"padding": None, "truncation": None}))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed from version 1.0


def token_ids(tokenizer: Any, text: str, most: int = _TOKENS) -> list[int]:
    ids: list[int] = list(tokenizer.encode(text[: most * 16]).ids)
    return ids if len(ids) <= most else [*ids[: most - 1], ids[-1]]


def _mean_pooled(session: Any, batch: list[list[int]]) -> NDArray[np.float32]:
    ids = np.zeros((len(batch), max(map(len, batch))), np.int64)
    mask = np.zeros_like(ids)
    for row, tokens in enumerate(batch):
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    states = session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})[0]
    pooled: NDArray[np.float32] = ((states * mask[:, :, None]).sum(1) / mask.sum(1, keepdims=True)).astype(np.float32)
    return pooled
