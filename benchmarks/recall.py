"""Recall@10 on LoCoMo (Maharana et al., ACL 2024; labelled by its authors; CC BY-NC 4.0, so bring your own copy).

One store per conversation, and one record per turn: `speaker: text`, plus ` [image: caption]`. perdure also gets each
turn's session as its thread, its speaker and its date. Questions are those of categories 1 to 4 that have evidence.
The score is the mean share of a question's evidence turns among the 10 records returned. `perdure lab recall` gives
the same score; this puts Mem0 beside it.
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path

from perdure.lab import peers
from perdure.lab.recall import datasets, retrieval, scoring
from perdure.memory import local_model

import harness


def with_perdure(embedder, folder, haystack):
    store, *answers = retrieval.answers(haystack, folder, embedder, 10)
    assert not store["refused"]
    return [answer["found_turns"] for answer in answers]


def with_mem0(folder, haystack):
    model = local_model.named(local_model.DEFAULT)
    memory = peers.mem0(folder, lambda text: model([text])[0])
    for turn in haystack.turns:
        memory.add(turn["text"], user_id="locomo", infer=False, metadata={"turn": turn["meta"]["id"]})
    found = (memory.search(question.text, filters={"user_id": "locomo"}, top_k=10) for question in haystack.questions)
    return [[hit["metadata"]["turn"] for hit in hits["results"]] for hits in found]


def shares(haystack, system):
    with tempfile.TemporaryDirectory() as folder:
        found = system(Path(folder), haystack)
    return [scoring.share(question.turns, turns) for question, turns in zip(haystack.questions, found, strict=True)]


SYSTEMS = {
    "perdure, no model": functools.partial(with_perdure, None),
    "perdure, semantic extra": functools.partial(with_perdure, "auto"),
    "Mem0, default install, same model": with_mem0,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file, or a part of it")
    parser.add_argument("--only", default="", help="run the systems whose name has this")
    options = parser.parse_args()
    samples = list(datasets.haystacks(options.path))
    harness.heading(f"LoCoMo recall@10, {len(samples)} conversations", "mem0ai")
    for name, system in SYSTEMS.items():
        if options.only in name:
            each = [shares(sample, system) for sample in samples]
            every = [share for some in each for share in some]
            mean, error = statistics.mean(every), statistics.stdev(every) / len(every) ** 0.5
            apart = " ".join(f"{statistics.mean(some):.2f}" for some in each)
            print(f"{name:<36}{mean:.3f} ± {error:.3f} over {len(every)} questions; by conversation: {apart}")


if __name__ == "__main__":
    main()
