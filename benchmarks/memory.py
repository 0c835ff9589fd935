"""The speed of `recall`, `remember` and `wake`, beside Mem0, LangGraph's store and bare FTS5. Embedding is excluded.

LangGraph's store needs a Python whose sqlite3 can load extensions.
"""

import argparse
import itertools
import json
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import apsw
import numpy as np

import perdure
from perdure.lab import peers

import corpus
import harness

ROUNDS = 7
QUESTIONS = corpus.questions(20)
embedder = corpus.Embedder()
embedder.prepare(QUESTIONS)


def milliseconds(call, inputs=QUESTIONS):
    """A measure: the median time of `call` over the inputs."""

    def measure():
        times = []
        for one in inputs() if callable(inputs) else inputs:
            started = time.perf_counter()
            call(one)
            times.append(time.perf_counter() - started)
        return statistics.median(times) * 1000

    return measure


def compare(**measures):
    for measure in measures.values():
        measure()
    times = harness.interleaved(ROUNDS, **measures)
    print("   " + ";  ".join(f"{name} {value:.2f} ms" for name, value in times.items()))
    return list(times.values())


def filled(folder, count):
    path = folder / f"perdure-{count}"
    if not path.exists():
        with perdure.open("bench", store=path, embedder=embedder) as agent:
            notes = corpus.notes(count)
            while batch := [{"text": text} for text in itertools.islice(notes, 10_000)]:
                agent.remember_many(batch)
    return path


def opened(folder, count, *, vectors):
    return perdure.open("bench", store=filled(folder, count), embedder=embedder if vectors else None)


def against_mem0(folder):
    theirs = peers.mem0(folder / "mem0", embedder.one)
    for text in corpus.notes(10_000):
        theirs.add(text, user_id="bench", infer=False)
    shutil.copytree(filled(folder, 10_000), folder / "growing")
    ours = perdure.open("bench", store=folder / "growing", embedder=embedder)
    our_time, their_time = compare(
        perdure=milliseconds(ours.recall),
        Mem0=milliseconds(lambda query: theirs.search(query, filters={"user_id": "bench"}, top_k=10)),
    )
    harness.figure("recall with vectors at 10,000: Mem0 / perdure", their_time / our_time)
    seeds = itertools.count(100)

    def fresh():
        embedder.prepare(texts := list(corpus.notes(100, next(seeds))))
        return texts

    our_time, their_time = compare(
        perdure=milliseconds(ours.remember, fresh),
        Mem0=milliseconds(lambda text: theirs.add(text, user_id="bench", infer=False), fresh),
    )
    harness.figure("a durable remember, with its vector: Mem0 / perdure", their_time / our_time)


def against_langgraph(folder):
    from langgraph.store.base import PutOp
    from langgraph.store.sqlite import SqliteStore

    index = {
        "dims": corpus.DIMENSIONS,
        "embed": lambda texts: [one.tolist() for one in embedder(texts)],
        "fields": ["text"],
    }
    theirs = SqliteStore(
        sqlite3.connect(folder / "langgraph.db", isolation_level=None, check_same_thread=False), index=index
    )
    theirs.setup()
    notes = enumerate(corpus.notes(100_000))
    while batch := [PutOp(("bench",), str(n), {"text": text}) for n, text in itertools.islice(notes, 1000)]:
        theirs.batch(batch)
    our_time, their_time = compare(
        perdure=milliseconds(opened(folder, 100_000, vectors=True).recall),
        LangGraph=milliseconds(lambda query: theirs.search(("bench",), query=query, limit=10), QUESTIONS[:8]),
    )
    harness.figure("recall with vectors at 100,000: LangGraph / perdure", their_time / our_time)


def against_fts5(folder):
    bare = apsw.Connection(str(folder / "fts5.db"))
    with bare:
        bare.execute("CREATE VIRTUAL TABLE notes USING fts5(text, tokenize = 'porter unicode61')")
        bare.executemany("INSERT INTO notes VALUES (?)", ((text,) for text in corpus.notes(100_000)))

    def search(query):
        match = " OR ".join(word for word in query.split() if word not in corpus.STOP_WORDS)
        return [
            text
            for (text,) in bare.execute("SELECT text FROM notes WHERE notes MATCH ? ORDER BY rank LIMIT 10", (match,))
        ]

    ours = opened(folder, 100_000, vectors=False)
    our_time, their_time = compare(perdure=milliseconds(ours.recall), FTS5=milliseconds(search))
    harness.figure("recall without vectors at 100,000: perdure / FTS5", our_time / their_time)
    alike = statistics.mean(len({one.text for one in ours.recall(query)} & {*search(query)}) for query in QUESTIONS)
    print(f"   of FTS5's best ten, perdure returned {alike:.1f}")


def waking(folder):
    def wake(count):
        agent = opened(folder, count, vectors=False)
        return milliseconds(lambda _: agent.wake(recheck_for=0))

    small, large = compare(**{"10,000": wake(10_000), "100,000": wake(100_000)})
    harness.figure("wake: 100,000 / 10,000 records", large / small)


def scopes(folder):
    def one_among(others):
        agent = perdure.open("bench", store=folder / f"scopes-{others}", embedder=embedder)
        own = corpus.notes(500)
        for number in range(500):  # written between the others, as they would be
            agent.scoped("own").remember(next(own))
            for other in range(number * others // 500, (number + 1) * others // 500):
                agent.scoped(str(other)).remember_many({"text": text} for text in corpus.notes(20, seed=1000 + other))
        return milliseconds(agent.scoped("own").recall)

    alone, among = compare(**{"alone": one_among(0), "among 5,000 scopes of 20": one_among(5000)})
    harness.figure("one scope's recall: among 5,000 others / alone", among / alone)


MEASURE_MEMORY = """
import sys, corpus, perdure
agent = perdure.open("bench", store=sys.argv[1], embedder=corpus.Embedder())
[agent.recall(query) for query in corpus.questions(20)]
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def million(folder):
    small, large = compare(
        **{f"{n:,}": milliseconds(opened(folder, n, vectors=True).recall) for n in (100_000, 1_000_000)}
    )
    harness.figure("recall with vectors: 1,000,000 / 100,000 records", large / small)
    command = [sys.executable, "-c", MEASURE_MEMORY, filled(folder, 1_000_000)]
    peak = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    harness.figure("peak memory of a process recalling among 1,000,000", peak / 1024, unit=" MB")


def quantisation(folder):
    """What searching by bits costs in quality: queries that share no word with any note, against exact cosine."""
    texts = list(corpus.notes(100_000))
    matrix, agent, found = np.array(embedder(texts)), opened(folder, 100_000, vectors=True), []
    for number, query in enumerate(QUESTIONS):
        embedder._known[f"unrelated{number}"] = embedder.one(query)
        exact = {texts[place] for place in np.argsort(matrix @ embedder.one(query))[-10:]}
        found.append(len(exact & {one.text for one in agent.recall(f"unrelated{number}")}))
    print(f"   of the exact ten nearest among 100,000, perdure returned {statistics.mean(found):.1f}")


PARTS = {
    part.__name__: part
    for part in (against_mem0, against_langgraph, against_fts5, waking, scopes, quantisation, million)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--keep", type=Path, help="a folder that keeps perdure's filled stores between runs")
    options = parser.parse_args()
    harness.heading(f"Memory: medians of {ROUNDS} interleaved rounds", "mem0ai", "langgraph-checkpoint-sqlite")
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        for count in (10_000, 100_000, *[1_000_000] * ("million" in (options.parts or PARTS))) if options.keep else ():
            shutil.copytree(filled(options.keep.resolve(), count), folder / f"perdure-{count}")
        for part in options.parts or PARTS:
            PARTS[part](folder)


if __name__ == "__main__":
    main()
