"""perdure on PostgreSQL: verified actions a second beside DBOS's steps, and recall beside SQLite's.

One server is started on this disk, with `fsync` and `synchronous_commit` on, and both use it over TCP. Every step
writes one small file. perdure also takes a lease, reads that file before and after, and stores the verdict as a
searchable memory: two durable commits to DBOS's one. `--at-once 32` gives only the table for 32 callers.
"""

import argparse
import contextlib
import functools
import itertools
import os
import runpy
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import haystacks

import perdure
from perdure import checks
from perdure.lab.recall import datasets, scoring

import harness
from actions import effect, numbers

Server = runpy.run_path(Path(__file__).parent.parent / "tests" / "helpers" / "postgres.py")["Server"]
SIZES = (
    "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = '{}'::regnamespace"
)


def server_seconds(server):
    """The processor time of the server, with that of its connections that have ended."""
    seconds = sum(map(int, Path(f"/proc/{server.pid()}/stat").read_text().split()[13:17])) / os.sysconf("SC_CLK_TCK")
    for pid in server.children():
        with contextlib.suppress(OSError):
            seconds += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    return seconds


def measured(server, steps, work, costs):
    """Steps a second. Also notes a step's processor time, here and in the server."""
    theirs, ours, started = server_seconds(server), time.process_time(), time.perf_counter()
    work()
    elapsed, ours = time.perf_counter() - started, time.process_time() - ours
    costs.append((1000 * ours / steps, 1000 * (server_seconds(server) - theirs) / steps))
    return steps / elapsed


def perdure_steps(agent, folder):
    assert agent._ctx.store.scalar("SHOW synchronous_commit") == agent._ctx.store.scalar("SHOW fsync") == "on"

    def work(caller, steps):
        path = folder / f"value-{caller}"
        for number in itertools.islice(numbers, steps):
            action = agent.act(
                f"Write value {number}",
                lambda number=number: effect(path, number),
                key=f"write-{number}",
                expect=[checks.File(path.name, equals=number)],
            )
            assert action.status == "verified"
            assert not action.replayed

    return work


@contextlib.contextmanager
def dbos_steps(url, folder):
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def step(caller, number):
        effect(folder / f"dbos-value-{caller}", number)

    @DBOS.workflow()
    def workflow(caller, steps):
        for number in range(steps):
            step(caller, number)

    DBOS.launch()
    try:
        yield workflow
    finally:
        DBOS.destroy()


def speed(server, works, callers, steps, rounds):
    """Each caller is a thread, which makes its `steps` one after another: for DBOS, in one workflow."""
    title = f"Steps a second on PostgreSQL, {callers} at once: medians of {rounds} rounds of {callers * steps}"
    harness.heading(title, "dbos", "psycopg")
    costs = {name: [] for name in works}
    with ThreadPoolExecutor(callers) as threads:

        def one_round(name):
            list(threads.map(works[name], range(callers), [steps] * callers))

        measures = {}
        for name in works:
            one_round(name)
            work = functools.partial(one_round, name)
            measures[name] = functools.partial(measured, server, callers * steps, work, costs[name])
        rates = harness.interleaved(rounds, **measures)
    for name, rate in rates.items():
        ours, theirs = map(statistics.median, zip(*costs[name], strict=True))
        print(f"{name:<58}{rate:>8.0f}     processor ms a step: {ours:.2f} in Python, {theirs:.2f} in the server")
    harness.figure("perdure / DBOS", rates["perdure"] / rates["DBOS"])


def speeds(server, folder, options):
    with (
        server.pooler(20) if options.pooler else contextlib.nullcontext(server) as front,
        perdure.open("bench", store=front.url(schema="bench"), workspace=folder) as agent,
        dbos_steps(server.url(), folder) as workflow,
    ):
        works = {"perdure": perdure_steps(agent, folder), "DBOS": workflow}
        for callers in options.at_once:
            speed(server, works, callers, options.steps or max(300 // callers, 50), options.rounds)
    size = server.sql(SIZES.format("bench"))[0][0] / server.sql("SELECT count(*) FROM bench.actions")[0][0]
    print(f"\n{'bytes stored for an action, with its indexes':<58}{size:>8.0f}")


def shares(store, embedder, haystack):
    with (
        tempfile.TemporaryDirectory() as folder,
        perdure.open("bench", store=store(Path(folder)), embedder=embedder) as agent,
    ):
        turns = haystacks.fill(agent, haystack)
        asked = (question for question in haystack.questions if question.turns)
        return [
            scoring.share(one.turns, [turns[hit.id][0] for hit in agent.recall(one.text, limit=10)]) for one in asked
        ]


def recall(server, path, with_meaning):
    samples = list(datasets.haystacks(path))
    harness.heading(f"{samples[0].dataset} recall@10 on both stores, {len(samples)} histories", "psycopg")
    for label, embedder in [("no model", None), *[("semantic extra", "auto")] * with_meaning]:
        means = []
        for name, store in (
            ("SQLite", lambda folder: folder / ".perdure"),
            ("PostgreSQL", lambda _: server.new_store()),
        ):
            every = [share for sample in samples for share in shares(store, embedder, sample)]
            means.append(statistics.mean(every))
            print(f"{f'{name}, {label}':<58}{means[-1]:>8.3f}     over {len(every)} questions")
        harness.figure("difference", abs(means[0] - means[1]), unit="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="JSON files of LoCoMo or LongMemEval")
    parser.add_argument("--no-model", action="store_true", help="leave the semantic extra out")
    parser.add_argument("--at-once", type=int, nargs="+", default=[1, 32], help="how many callers, for each table")
    parser.add_argument("--steps", type=int, help="of each caller in a round")
    parser.add_argument("--pooler", action="store_true", help="perdure goes through PgBouncer, in transaction mode")
    parser.add_argument("--rounds", type=int, default=11, help="0 leaves speed out")
    options = parser.parse_args()
    # Not /tmp, which may be memory.
    with Server(parent="/var/tmp") as server, tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        if options.rounds:
            speeds(server, Path(folder), options)
        for file in options.files:
            recall(server, file, not options.no_model)


if __name__ == "__main__":
    main()
