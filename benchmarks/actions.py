"""Verified actions a second, beside LangGraph's synchronous steps and DBOS's steps.

Every step writes one small file. perdure also reads that file before and after, and stores the verdict as a searchable
memory. All three commit to SQLite on the same disk with `synchronous=FULL`, which is read back from each connection.
The ceiling is the rate at which SQLite alone plays the statements that perdure's actions sent it, with no other work.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import sqlite3
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

import perdure
from perdure import checks

import harness

FULL, AT_ONCE = 2, 32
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


def open_agent(folder):
    folder.mkdir()
    agent = perdure.open("bench", store=folder / ".perdure")
    assert agent._ctx.store.scalar("PRAGMA synchronous") == FULL
    return agent


def act(agent, path, count, fact):
    for number in itertools.islice(numbers, count):
        action = agent.act(
            f"Write value {number}",
            lambda number=number: effect(path, number),
            key=f"write-{number}",
            expect=[checks.File(path.name, equals=number, fact=fact)],
        )
        assert action.status == "verified"
        assert not action.replayed


def perdure_rate(folder, steps, *, stored=0, fact=None, threads=1):
    agent = open_agent(folder)

    def run(count):
        if threads == 1:
            return act(agent, folder / "value", count, fact)
        with ThreadPoolExecutor(threads) as pool:
            return [*pool.map(lambda one: act(agent, folder / f"value-{one}", count // threads, fact), range(threads))]

    run(stored + steps)  # one untimed round first, as each peer gets
    return lambda: timed(steps, lambda: run(steps))


def ceiling_rate(folder, steps, *, fact=None):
    agent, rounds = open_agent(folder), []
    agent._ctx.store._connection.exec_trace = lambda _, sql, cells: rounds[-1].append((sql, cells)) or True
    for _ in range(2):
        rounds.append([])
        act(agent, folder / "value", steps, fact)

    def rate():
        with open_agent(folder / str(next(numbers))) as new:
            execute = new._ctx.store._connection.execute
            return [timed(steps, lambda one=one: [execute(*sent).fetchall() for sent in one]) for one in rounds][-1]

    return rate


def waiting(folder, count):
    """Run in a process of its own: its peak memory in MB, and its threads, while so many async tools wait."""
    agent, begun = open_agent(folder), []

    async def one(number, go_on):
        async def tool():
            begun.append(number)
            await go_on.wait()
            effect(folder / str(number), number)

        check = checks.File(str(number), equals=number)
        assert (await agent.aio.act(f"Write {number}", tool, expect=check, key=str(number))).status == "verified"

    async def all_of_them():
        go_on = asyncio.Event()
        calls = asyncio.gather(*(one(number, go_on) for number in range(count)))
        while len(begun) < count:
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)
        threads = threading.active_count()
        await agent.aio.get("anything")
        go_on.set()
        await calls
        return threads

    threads = asyncio.run(all_of_them())
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(peak.split()[1]) / 1024, threads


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
    parser.add_argument("--steps", type=int, default=320)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--waiting", type=int, default=5_000)
    options = parser.parse_args()
    harness.heading(f"Steps a second: medians of {options.rounds} rounds of {options.steps}", "langgraph", "dbos")
    with tempfile.TemporaryDirectory(dir=".") as name:  # not /tmp, which may be memory
        folder = Path(name).resolve()
        rates = harness.interleaved(
            options.rounds,
            empty=lambda: perdure_rate(folder / f"empty-{next(numbers)}", options.steps)(),
            fact=lambda: perdure_rate(folder / f"fact-{next(numbers)}", options.steps, fact="value")(),
            together=lambda: perdure_rate(folder / f"together-{next(numbers)}", options.steps, threads=AT_ONCE)(),
            full=perdure_rate(folder / "full", options.steps, stored=options.stored),
            ceiling=ceiling_rate(folder / "ceiling", options.steps),
            fact_ceiling=ceiling_rate(folder / "fact-ceiling", options.steps, fact="value"),
            langgraph=langgraph_rate(folder, options.steps),
            dbos=dbos_rate(folder, options.steps),
        )
        from dbos import DBOS

        DBOS.destroy()
        with multiprocessing.get_context("spawn").Pool(1) as apart:
            peak, threads = apart.apply(waiting, (folder / "waiting", options.waiting))
    for label, name in (
        ("perdure, empty store", "empty"),
        ("perdure, each action also superseding a fact", "fact"),
        (f"perdure, {AT_ONCE} threads at once", "together"),
        (f"perdure, {options.stored:,} actions stored", "full"),
        ("ceiling: SQLite alone", "ceiling"),
        ("ceiling: SQLite alone, with a fact", "fact_ceiling"),
        ('LangGraph, durability="sync"', "langgraph"),
        ("DBOS on SQLite", "dbos"),
    ):
        print(f"{label:<58}{rates[name]:>8.0f}")
    print()
    harness.figure("perdure / LangGraph", rates["empty"] / rates["langgraph"])
    harness.figure("perdure / DBOS", rates["empty"] / rates["dbos"])
    harness.figure("with a fact / LangGraph", rates["fact"] / rates["langgraph"])
    harness.figure("ceiling / LangGraph", rates["ceiling"] / rates["langgraph"])
    harness.figure("ceiling with a fact / LangGraph", rates["fact_ceiling"] / rates["langgraph"])
    harness.figure(f"{AT_ONCE} at once / one at a time", rates["together"] / rates["empty"])
    harness.figure("full store / empty store", rates["full"] / rates["empty"])
    print(f"\n{options.waiting:,} async actions waiting at once: {peak:.0f} MB at the peak, {threads} threads")


if __name__ == "__main__":
    main()
