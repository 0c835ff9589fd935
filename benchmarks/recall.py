"""Recall@10 beside BM25 and Mem0: the mean share of a question's evidence turns among the 10 records returned.

perdure's figures are cross-validated: each history is searched, through `agent.recall`, with weights that were fitted
on the other four fifths. Every system gets the same texts and the same vectors.
"""

import re
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import fit_ranking
import haystacks

import perdure
from perdure.lab import peers
from perdure.lab.recall import scoring
from perdure.memory import passages, ranking, terms

import harness


@contextmanager
def bm25(history):
    """SQLite's, stemmed, with the query's stop words dropped."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE turns USING fts5(id UNINDEXED, text, tokenize = 'porter unicode61')")
        db.executemany("INSERT INTO turns VALUES (?, ?)", history.turns.values())

        def search(query):
            words = " OR ".join(
                f'"{word}"' for word in re.findall(r"\w+", query.lower()) if word not in terms.STOP_WORDS
            )
            return [one for (one,) in db.execute("SELECT id FROM turns(?) ORDER BY rank LIMIT 10", [words or '""'])]

        yield search


@contextmanager
def mem0(embedder, history):
    """It embeds a long turn's first passage, which is about as much as the model reads of any text."""
    from fastembed import SparseTextEmbedding

    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
        keywords = SparseTextEmbedding("Qdrant/bm25", specific_model_path=folder, stopwords=terms.STOP_WORDS)
        memory = peers.mem0(Path(folder), lambda text: embedder(passages.split(text)[:1])[0], keywords=keywords)
        for turn, text in history.turns.values():
            memory.add(text, user_id="bench", infer=False, metadata={"turn": turn})
        search = partial(memory.search, filters={"user_id": "bench"}, top_k=10)
        yield lambda query: [hit["metadata"]["turn"] for hit in search(query)["results"]]
        memory.vector_store.client.close()


@contextmanager
def ours(tables, embedder, history, rerank=False):
    with (
        mock.patch.object(ranking, "WEIGHTS", tables[history.fold]),
        perdure.open("bench", store=history.store, embedder=embedder) as agent,
    ):
        yield lambda query: [history.turns[one.id][0] for one in agent.recall(query, limit=10, rerank=rerank)]


def newer_is_above(history, question, found):
    """The last session with evidence against the first, by each one's best turn. Neither found counts against."""
    evidence = [turn for turn, _ in history.turns.values() if turn in question.turns]
    older, newer = (
        next((place for place, turn in enumerate(found) if turn in evidence and _session(turn) == _session(one)), 10)
        for one in (evidence[0], evidence[-1])
    )
    return newer < older if _session(evidence[0]) != _session(evidence[-1]) else None


def _session(turn):
    return turn.rpartition(":")[0]


def report(name, system, histories):
    shares, updates, seconds = defaultdict(list), [], []
    for history in histories:
        with system(history) as search:
            for question in (one for one in history.questions if one.turns):
                started, found = time.process_time(), search(question.text)
                seconds.append(time.process_time() - started)
                shares[history.dataset].append(scoring.share(question.turns, found))
                if question.category == "knowledge-update":
                    updates.append(newer_is_above(history, question, found))
    scores = (
        f"{dataset} {statistics.mean(some):.3f} ± {statistics.stdev(some) / len(some) ** 0.5:.3f} of {len(some)}"
        for dataset, some in shares.items()
    )
    newer = f"newer above older {updates.count(True)} of {len(updates) - updates.count(None)}"
    print(f"{name:<28}", *scores, newer, f"{statistics.median(seconds) * 1000:.1f} ms", sep="   ", flush=True)


def main():
    parser = haystacks.arguments(__doc__)
    parser.add_argument("--only", default="", help="run the systems whose name matches this pattern")
    options = parser.parse_args()
    harness.heading("Recall@10", "mem0ai", "fastembed")
    with haystacks.stored(options) as (histories, embedder):
        samples = (
            [*fit_ranking.samples(histories, None)],
            [*fit_ranking.samples(histories, embedder)] if embedder else [],
        )
        tables = [
            fit_ranking.table(*([one for one in some if one.fold != fold] for some in samples))
            for fold in range(haystacks.FOLDS)
        ]
        systems = {"BM25": bm25, "perdure, no model": partial(ours, tables, None)}
        if embedder:
            systems["perdure, semantic extra"] = partial(ours, tables, embedder)
            systems["Mem0 with its BM25 extra"] = partial(mem0, embedder)
            systems["perdure, rerank=True"] = partial(ours, tables, embedder, rerank=True)
        for name, system in systems.items():
            if re.search(options.only, name):
                report(name, system, histories)


if __name__ == "__main__":
    main()
