"""Recall@10 on LoCoMo (Maharana et al., ACL 2024; labelled by its authors; CC BY-NC 4.0, so bring your own copy).

One store per conversation, and one record per turn: `speaker: text`, plus ` [image: caption]`. perdure also gets each
turn's session as its thread, its speaker and its date. Questions are those of categories 1 to 4 that have evidence.
The score is the mean share of a question's evidence turns among the 10 records returned.
"""

import argparse
import functools
import json
import re
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

import perdure
from perdure.memory import local_model

import harness
import peers


def turns(conversation):
    for session, said in conversation.items():
        if re.fullmatch(r"session_\d+", session):
            when = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
            for turn in said:
                image = f" [image: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
                text = f"{turn['speaker']}: {turn['text']}{image}"
                yield {
                    "text": text,
                    "thread": session,
                    "speaker": turn["speaker"],
                    "occurred": when,
                    "meta": {"id": turn["dia_id"]},
                }


def with_perdure(embedder, folder, records):
    agent = perdure.open("locomo", store=folder / ".perdure", embedder=embedder)
    refused = [one for one in agent.remember_many(records) if isinstance(one, perdure.Error)]
    assert not refused, refused
    return lambda query: [memory.meta["id"] for memory in agent.recall(query, limit=10)]


def with_mem0(folder, records):
    model = local_model.named(local_model.DEFAULT)
    memory = peers.mem0(folder, lambda text: model([text])[0])
    for record in records:
        memory.add(record["text"], user_id="locomo", infer=False, metadata={"turn": record["meta"]["id"]})

    def search(query):
        return [
            hit["metadata"]["turn"] for hit in memory.search(query, filters={"user_id": "locomo"}, top_k=10)["results"]
        ]

    return search


def shares(sample, system):
    with tempfile.TemporaryDirectory() as folder:
        search = system(Path(folder), list(turns(sample["conversation"])))
        questions = [one for one in sample["qa"] if one["category"] in (1, 2, 3, 4) and one.get("evidence")]
        # A few labels are malformed. They are kept as they are, and so count as missed.
        return [
            len(set(one["evidence"]) & set(search(one["question"]))) / len(set(one["evidence"])) for one in questions
        ]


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
    samples = json.loads(options.path.read_text())
    harness.heading(f"LoCoMo recall@10, {len(samples)} conversations", "mem0ai")
    for (name, system), aim in zip(SYSTEMS.items(), (0.77, 0.79, None), strict=True):
        if options.only in name:
            each = [shares(sample, system) for sample in samples]
            every = [share for some in each for share in some]
            mean, error = statistics.mean(every), statistics.stdev(every) / len(every) ** 0.5
            apart = " ".join(f"{statistics.mean(some):.2f}" for some in each)
            print(f"{name:<36}{mean:.3f} ± {error:.3f} over {len(every)} questions; by conversation: {apart}")
            if aim:
                harness.target("", mean, at_least=aim, unit="")


if __name__ == "__main__":
    main()
