"""The same SIGKILLs against perdure, LangGraph and DBOS: how many effects are doubled, missing or forgotten?

A job is 20 steps. A step appends its number to an outbox and syncs it, which is not idempotent. Each process resumes
the unfinished job in its system's documented way, and is killed a seeded delay after its first new step begins. The
delays are the same for all three. The counts come from the outbox alone. No peer's step has a guard of its own: one
that read the outbox first would do by hand what perdure's check does.
"""

import argparse
import itertools
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import TypedDict

from dbos import DBOS, SetWorkflowID
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

import perdure
from perdure import checks

import harness

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
from crashing import checker

STEPS = 20
LONGEST_DELAY = 0.02


def append(name, line):
    descriptor = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.fdatasync(descriptor)
    os.close(descriptor)


def with_perdure(effect):
    agent = perdure.open("default", store=".perdure", embedder=None)

    def job(first):
        for number in range(first, first + STEPS):
            sent = checks.File("outbox", contains=f"<{number}>")
            assert agent.act(f"Effect {number}", lambda number=number: effect(number), expect=[sent], key=str(number))

    return job


def with_langgraph(effect):
    class State(TypedDict):
        number: int

    def step(state):
        effect(state["number"])
        return {"number": state["number"] + 1}

    builder = StateGraph(State).add_node("step", step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["number"] % STEPS else END)
    graph = builder.compile(checkpointer=SqliteSaver(sqlite3.connect("langgraph.db", check_same_thread=False)))

    def job(first):
        config = {"configurable": {"thread_id": str(first)}, "recursion_limit": 2 * STEPS}
        graph.invoke(None if graph.get_state(config).created_at else {"number": first}, config, durability="sync")

    return job


def with_dbos(effect):
    url = f"sqlite:///{Path('dbos.db').resolve()}"
    DBOS(config={"name": "kills", "system_database_url": url, "log_level": "ERROR", "application_version": "1"})
    step = DBOS.step(name="step")(effect)

    @DBOS.workflow()
    def workflow(first):
        for number in range(first, first + STEPS):
            step(number)

    DBOS.launch()  # recovers pending workflows

    def job(first):
        with SetWorkflowID(str(first)):
            DBOS.start_workflow(workflow, first).get_result(polling_interval_sec=0.01)

    return job


def jobs_done():
    return len(Path("jobs").read_text().split())


def work(system, signal_end, only_one_job):
    def effect(number):
        os.write(signal_end, b".")
        append("outbox", f"<{number}>")

    job = system(effect)
    for index in itertools.count(jobs_done()):
        job(index * STEPS)
        append("jobs", index)
        if only_one_job:
            return


def one_life(system, delay):
    """Forked, so that a life does not cost the seconds that the peers take to import."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            work(system, writer, only_one_job=delay is None)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writer)
    if delay is not None:
        os.read(reader, 1)
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == (0 if delay is None else -signal.SIGKILL)
    os.close(reader)


def trial(name, system, delays):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        home, back = Path(folder).resolve(), Path.cwd()
        os.chdir(home)
        Path("jobs").touch()
        for delay in [*delays, None]:
            one_life(system, delay)
        steps, effects = range(jobs_done() * STEPS), checker.effects(home)
        tally = Counter(min(effects[number], 2) for number in steps)
        print(f"{name:<32}{len(delays):>8,}{len(steps):>8,}{tally[2]:>9,}{tally[0]:>9,}", flush=True)
        found = checker.violations(home, steps, finished=True) if system is with_perdure else []
        os.chdir(back)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    delays = [chance.uniform(0, LONGEST_DELAY) for _ in range(options.kills)]
    harness.heading(f"Kills, seed {options.seed}", "langgraph", "dbos")
    print(f"{'':<32}{'kills':>8}{'steps':>8}{'doubled':>9}{'missing':>9}", flush=True)
    found = trial("perdure", with_perdure, delays)
    trial('LangGraph, durability="sync"', with_langgraph, delays)
    trial("DBOS on SQLite", with_dbos, delays)
    print(f"\nThe checker on perdure's store: {'; '.join(found) or 'no violation'}")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
