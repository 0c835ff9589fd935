"""Verified actions a second, beside LangGraph's synchronous steps and DBOS's steps.

Every step writes one small file. perdure also reads that file before and after, and stores the verdict as a searchable
memory. All three commit to SQLite on the same disk with `synchronous=FULL`, which is read back from each connection.
"""

import argparse
import itertools
import os
import sqlite3
import tempfile
import time
from pathlib import Path
from typing import TypedDict

import perdure
from perdure import checks

import harness

FULL = 2
numbers = itertools.count()


def effect(path, number):
    # Not truncated: ext4 flushes a file that is truncated and rewritten, which would swamp what is measured.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"%012d" % number)
    os.close(descriptor)


def timed(steps, work):
    started = time.perf_counter()
    work()
    return steps / (time.perf_counter() - started)


def perdure_rate(folder, steps, *, stored=0, fact=None):
    folder.mkdir()
    agent = perdure.open("bench", store=folder / ".perdure")
    assert agent._ctx.store.scalar("PRAGMA synchronous") == FULL

    def work(count):
        for number in itertools.islice(numbers, count):
            action = agent.act(
                f"Write value {number}",
                lambda number=number: effect(folder / "value", number),
                key=f"write-{number}",
                expect=[checks.File("value", equals=number, fact=fact)],
            )
            assert action.status == "verified"
            assert not action.replayed

    work(stored + steps)  # one untimed round first, as each peer gets
    return lambda: timed(steps, lambda: work(steps))


def langgraph_rate(folder, steps):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        done: int

    def step(state):
        effect(folder / "langgraph-value", state["done"])
        return {"done": state["done"] + 1}

    connection = sqlite3.connect(folder / "langgraph.db", check_same_thread=False)
    builder = StateGraph(State).add_node("step", step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: END if state["done"] >= steps else "step")
    graph = builder.compile(checkpointer=SqliteSaver(connection))

    def work():
        config = {"configurable": {"thread_id": str(next(numbers))}, "recursion_limit": steps + 10}
        assert graph.invoke({"done": 0}, config, durability="sync")["done"] == steps

    work()
    assert connection.execute("PRAGMA synchronous").fetchone()[0] == FULL
    return lambda: timed(steps, work)


def dbos_rate(folder, steps):
    from dbos import DBOS

    url = f"sqlite:///{folder / 'dbos.db'}"
    dbos = DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def step(number):
        effect(folder / "dbos-value", number)

    @DBOS.workflow()
    def workflow():
        for number in range(steps):
            step(number)

    DBOS.launch()
    workflow()
    with dbos._sys_db.engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == FULL
    return lambda: timed(steps, workflow)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--stored", type=int, default=100_000)
    options = parser.parse_args()
    harness.heading(f"Steps a second: medians of {options.rounds} rounds of {options.steps}", "langgraph", "dbos")
    with tempfile.TemporaryDirectory(dir=".") as name:  # not /tmp, which may be memory
        folder = Path(name).resolve()
        rates = harness.interleaved(
            options.rounds,
            empty=lambda: perdure_rate(folder / f"empty-{next(numbers)}", options.steps)(),
            fact=lambda: perdure_rate(folder / f"fact-{next(numbers)}", options.steps, fact="value")(),
            full=perdure_rate(folder / "full", options.steps, stored=options.stored),
            langgraph=langgraph_rate(folder, options.steps),
            dbos=dbos_rate(folder, options.steps),
        )
        from dbos import DBOS

        DBOS.destroy()
    for label, name in (
        ("perdure, empty store", "empty"),
        ("perdure, each action also superseding a fact", "fact"),
        (f"perdure, {options.stored:,} actions stored", "full"),
        ('LangGraph, durability="sync"', "langgraph"),
        ("DBOS on SQLite", "dbos"),
    ):
        print(f"{label:<58}{rates[name]:>8.0f}")
    print()
    harness.figure("perdure / LangGraph", rates["empty"] / rates["langgraph"])
    harness.figure("perdure / DBOS", rates["empty"] / rates["dbos"])
    harness.figure("full store / empty store", rates["full"] / rates["empty"])


if __name__ == "__main__":
    main()
