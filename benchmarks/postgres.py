"""perdure on PostgreSQL: verified actions a second beside DBOS's steps, and recall beside SQLite's.

One server is started on this disk, with `fsync` and `synchronous_commit` on, and both use it over TCP. Every step
writes one small file. perdure also takes a lease, reads that file before and after, and stores the verdict as a
searchable memory: two durable commits to DBOS's one.
"""

import argparse
import functools
import runpy
import statistics
import tempfile
import time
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
    """The processor time of the server's connections, from /proc."""
    pids = server.sql("SELECT pid FROM pg_stat_activity WHERE usename = 'perdure'")
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for (pid,) in pids) / 1e9


def measured(server, steps, work, costs):
    """Steps a second. Also notes a step's processor time, here and in the server."""
    theirs, ours, started = server_seconds(server), time.process_time(), time.perf_counter()
    work()
    elapsed, ours = time.perf_counter() - started, time.process_time() - ours
    costs.append((1000 * ours / steps, 1000 * (server_seconds(server) - theirs) / steps))
    return steps / elapsed


def perdure_steps(server, folder, steps):
    agent = perdure.open("bench", store=server.url(schema="bench"), workspace=folder)
    assert agent._ctx.store.scalar("SHOW synchronous_commit") == agent._ctx.store.scalar("SHOW fsync") == "on"

    def work():
        for _, number in zip(range(steps), numbers, strict=False):
            action = agent.act(
                f"Write value {number}",
                lambda number=number: effect(folder / "value", number),
                key=f"write-{number}",
                expect=[checks.File("value", equals=number)],
            )
            assert action.status == "verified"
            assert not action.replayed

    return work


def dbos_steps(server, folder, steps):
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": server.url(), "log_level": "ERROR"})

    @DBOS.step()
    def step(number):
        effect(folder / "dbos-value", number)

    @DBOS.workflow()
    def workflow():
        for number in range(steps):
            step(number)

    DBOS.launch()
    return workflow


def speed(server, folder, steps, rounds):
    from dbos import DBOS

    harness.heading(f"Steps a second on PostgreSQL: medians of {rounds} rounds of {steps}", "dbos", "psycopg")
    works = {"perdure": perdure_steps(server, folder, steps), "DBOS": dbos_steps(server, folder, steps)}
    costs = {name: [] for name in works}
    for work in works.values():
        work()
    rates = harness.interleaved(
        rounds, **{name: functools.partial(measured, server, steps, work, costs[name]) for name, work in works.items()}
    )
    DBOS.destroy()
    for name, rate in rates.items():
        ours, theirs = map(statistics.median, zip(*costs[name], strict=True))
        print(f"{name:<58}{rate:>8.0f}     processor ms a step: {ours:.2f} in Python, {theirs:.2f} in the server")
    size = server.sql(SIZES.format("bench"))[0][0] / (steps * (rounds + 1))
    print(f"{'bytes stored for an action, with its indexes':<58}{size:>8.0f}\n")
    harness.figure("perdure / DBOS", rates["perdure"] / rates["DBOS"])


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
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=15, help="0 leaves speed out")
    options = parser.parse_args()
    # Not /tmp, which may be memory.
    with Server(parent="/var/tmp") as server, tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        if options.rounds:
            speed(server, Path(folder), options.steps, options.rounds)
        for file in options.files:
            recall(server, file, not options.no_model)


if __name__ == "__main__":
    main()
