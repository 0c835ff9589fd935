"""`recall(rerank=True)`: a cross-encoder reads the query beside each passage. It is a small BERT, run by NumPy."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from perdure.errors import BadInput
from perdure.memory import embeddings, local_model
from perdure.system import extras
from perdure.system.text import error_text

DEFAULT = "cross-encoder/ms-marco-MiniLM-L6-v2"
_QUERY_TOKENS = 96
Numbers = NDArray[np.float32]


def relevance(query: str, passages: Sequence[str]) -> list[float]:
    """The model's logit for each."""
    if not (embeddings.extra_is_installed() and find_spec("safetensors")):
        raise BadInput(f"`rerank` needs the `semantic` extra's local model. {extras.how_to_get('semantic')}")
    name = os.environ.get("PERDURE_RERANKER") or DEFAULT
    try:
        return _model(name)(query, passages)
    except Exception as error:
        raise BadInput(f"`rerank` cannot use the model {name}: {error_text(error)}") from error


@cache
def _model(name: str) -> CrossEncoder:
    return CrossEncoder(name)


class CrossEncoder:
    def __init__(self, name: str) -> None:
        from safetensors.numpy import load_file

        self._config = json.loads(Path(local_model.file_of(name, "config.json")).read_bytes())
        self._tokenizer = local_model.tokenizer_of(name)
        tensors = load_file(local_model.file_of(name, "model.safetensors"))
        self._tensors: dict[str, Numbers] = {key.removeprefix("bert."): one for key, one in tensors.items()}

    def __call__(self, query: str, passages: Sequence[str]) -> list[float]:
        """The pairs lie end to end in one matrix, so nothing is padded."""
        asked = local_model.token_ids(self._tokenizer, query, _QUERY_TOKENS)
        pairs = [asked + local_model.token_ids(self._tokenizer, passage)[1:] for passage in passages]
        starts = np.cumsum([0, *map(len, pairs)])[:-1]
        places = np.concatenate([np.arange(len(pair)) for pair in pairs])
        looked_up = {"word": np.concatenate(pairs), "position": places, "token_type": (places >= len(asked)) * 1}
        parts = [self._tensors[f"embeddings.{kind}_embeddings.weight"][rows] for kind, rows in looked_up.items()]
        states = self._normal("embeddings", parts[0] + parts[1] + parts[2])
        for number in range(self._config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{number}", states, starts)
        logits: list[float] = self._dense("classifier", np.tanh(self._dense("pooler.dense", states[starts])))[
            :, 0
        ].tolist()
        return logits

    def _layer(self, name: str, states: Numbers, starts: NDArray[np.int64]) -> Numbers:
        shape = len(states), self._config["num_attention_heads"], -1
        by_pair = (
            np.split(self._dense(f"{name}.attention.self.{part}", states).reshape(shape).swapaxes(0, 1), starts[1:], 1)
            for part in ("query", "key", "value")
        )
        attended = np.concatenate([*map(_attend, *by_pair)], 1).swapaxes(0, 1).reshape(states.shape)
        states = self._normal(
            f"{name}.attention.output", states + self._dense(f"{name}.attention.output.dense", attended)
        )
        wide = self._dense(f"{name}.intermediate.dense", states)
        wide *= 0.5 + 0.5 * np.tanh(wide * (0.79788456 + 0.03567741 * wide * wide))  # GELU
        return self._normal(f"{name}.output", states + self._dense(f"{name}.output.dense", wide))

    def _dense(self, name: str, rows: Numbers) -> Numbers:
        return rows @ self._tensors[f"{name}.weight"].T + self._tensors[f"{name}.bias"]

    def _normal(self, name: str, rows: Numbers) -> Numbers:
        spread = np.sqrt(rows.var(1, keepdims=True) + self._config["layer_norm_eps"])
        normal: Numbers = (rows - rows.mean(1, keepdims=True)) / spread
        return normal * self._tensors[f"{name}.LayerNorm.weight"] + self._tensors[f"{name}.LayerNorm.bias"]


def _attend(queries: Numbers, keys: Numbers, values: Numbers) -> Numbers:
    scores = queries @ keys.swapaxes(1, 2) / queries.shape[2] ** 0.5
    shares = np.exp(scores - scores.max(2, keepdims=True))
    attended: Numbers = shares @ values / shares.sum(2, keepdims=True)
    return attended
