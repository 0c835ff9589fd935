"""LoCoMo's and LongMemEval's histories in stores, for `recall.py` and `fit_ranking.py`. Bring your own copies.

LoCoMo (Maharana et al., ACL 2024; CC BY-NC 4.0) has a record for each turn: `speaker: text`, plus ` [image: caption]`,
with its session as its thread, its speaker and its date. Its questions are those of categories 1 to 4 that have
evidence. A session of LongMemEval (Wu et al., ICLR 2025; MIT) goes in through `add_messages`. Both were labelled by
their authors.
"""

import argparse
import itertools
import pickle
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

import perdure
from perdure.lab.recall import datasets
from perdure.memory import local_model

FOLDS = 5


class History(NamedTuple):
    dataset: str
    fold: int
    store: Path
    turns: dict  # by the id of its memory: the turn's own id, and its text
    questions: list


class Vectors:
    """The model, asked once for each text, since embedding takes most of a run."""

    def __init__(self, name, file):
        self._model, self._file = local_model.named(name), file
        self.name, self.least_similarity = self._model.name, self._model.least_similarity
        self._known = pickle.loads(file.read_bytes()) if file.exists() else {}
        self._saved = len(self._known)

    def __call__(self, texts):
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known.update(zip(new, self._model(new).astype(np.float16), strict=True))
        return [self._known[text] for text in texts]

    def save(self):
        if len(self._known) > self._saved:
            self._file.write_bytes(pickle.dumps(self._known))


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("files", nargs="+", type=Path, help="JSON files of either data set")
    parser.add_argument("--embedder", default=local_model.DEFAULT, help="a model, or none")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the stores and the vectors between runs")
    return parser


def fill(agent, haystack):
    if haystack.dataset == datasets.LOCOMO:
        stored = zip(agent.remember_many(haystack.turns), haystack.turns, strict=True)
        return {memory.id: (turn["meta"]["id"], memory.text) for memory, turn in stored}
    turns = {}
    for thread, session in itertools.groupby(haystack.turns, lambda turn: turn["thread"]):
        said = [turn | {"text": turn["text"].partition(": ")[2][:32_000]} for turn in session]
        messages = [{"role": turn["speaker"], "content": turn["text"], "occurred": turn["occurred"]} for turn in said]
        for memory in agent.add_messages(messages, thread=thread, start=0):
            turns[memory.id] = said[memory.position]["meta"]["id"], memory.text
    return turns


def _history(folder, number, haystack, embedder):
    store = folder / f"{haystack.dataset}-{number}"
    if not (listing := store.with_suffix(".turns")).exists():
        with perdure.open("bench", store=store, embedder=None) as agent:
            listing.write_bytes(pickle.dumps(fill(agent, haystack)))
    if embedder:
        with perdure.open("bench", store=store, embedder=embedder) as agent:
            agent.reindex()
    return History(haystack.dataset, number % FOLDS, store, pickle.loads(listing.read_bytes()), haystack.questions)


@contextmanager
def stored(options):
    """Yields the histories, and the embedder if there is one."""
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        (folder := (options.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        embedder = None if options.embedder == "none" else Vectors(options.embedder, folder / "vectors")
        haystacks = (pair for file in options.files for pair in enumerate(datasets.haystacks(file)))
        yield [_history(folder, number, one, embedder) for number, one in haystacks if one.questions], embedder
        if embedder:
            embedder.save()
