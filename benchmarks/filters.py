"""What filters, a long thread and LangGraph's store cost, in processor time."""

import argparse
import itertools
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import perdure

import corpus
import harness


def compare(rounds, **calls):
    def timed(call):
        began = time.process_time()
        call()
        return time.process_time() - began

    return harness.interleaved(rounds, **{name: lambda call=call: timed(call) for name, call in calls.items()})


def filters(agent, size):
    sentences, first = corpus.questions(1000), date(2000, 1, 1)
    agent.remember_many(
        {
            "text": f"{sentences[n % 1000]} (note {n})",
            "thread": f"t{n // 50}",
            "meta": {"customer": f"c{n % 2000}", "n": n},
            "occurred": first + timedelta(days=n // 50),
        }
        for n in range(size)
    )
    narrowing = {
        "no filter": {},
        "thread": {"thread": "t7"},
        "one day": {"since": "2000-01-08", "until": "2000-01-08"},
        "where, on text": {"where": {"customer": "c7"}},
        "where, on a number": {"where": {"n": {"$lt": 50}}},
    }
    for label, call in (
        ("recall", lambda given: agent.recall(sentences[7], **given)),
        ("recall of a word that all have", lambda given: agent.recall("note", **given)),
        ("a page of memories", lambda given: [*agent.memories(limit=10, **given)]),
    ):
        times = compare(9, **{name: lambda one=one, call=call: call(one) for name, one in narrowing.items()})
        for name, seconds in times.items():
            harness.figure(f"{label} among {size:,}: {name}", seconds * 1000, unit=" ms")


def threads(agent):
    numbers = itertools.count()

    def turns(count):
        return [{"role": ("user", "assistant")[n % 2], "content": f"Turn {next(numbers)}"} for n in range(count)]

    agent.add_messages(turns(300), thread="short")
    agent.add_messages(turns(3000), thread="long")
    times = compare(51, **{one: lambda one=one: agent.add_messages(turns(2), thread=one) for one in ("short", "long")})
    harness.figure("an exchange in a thread of 3,000, against one of 300", times["long"] / times["short"])


def langgraph(agent, folder):
    from langgraph.store.base import PutOp
    from langgraph.store.sqlite import SqliteStore

    from perdure.integrations.langgraph import Store

    values = [{"text": f"Note {n}", "user": {"role": "guest" if n % 500 else "admin", "age": n}} for n in range(3000)]
    with SqliteStore.from_conn_string(str(folder / "theirs.db")) as theirs:
        ours = Store(agent)
        for store in (ours, theirs):
            store.batch([PutOp(("notes",), str(n), value) for n, value in enumerate(values)])
        for wanted in (None, {"user.role": "admin"}, {"user.age": {"$gte": 2995}}):
            calls = {
                name: lambda store=store, wanted=wanted: store.search(("notes",), filter=wanted, limit=10)
                for name, store in (("ours", ours), ("theirs", theirs))
            }
            assert not wanted or {one.key for one in calls["ours"]()} == {one.key for one in calls["theirs"]()}
            times = compare(31, **calls)
            harness.figure(f"search, {wanted}, against SqliteStore", times["ours"] / times["theirs"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    size = parser.parse_args().size
    harness.heading("Filters, threads and LangGraph's store", "langgraph-checkpoint-sqlite")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, measure in enumerate((threads, lambda one: langgraph(one, folder), lambda one: filters(one, size))):
            with perdure.open("bench", store=folder / str(number), embedder=None) as agent:
                measure(agent)


if __name__ == "__main__":
    main()
