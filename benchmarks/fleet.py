"""A fleet's throughput with 1, 2 and 4 workers, and what a run and an action cost it.

PostgreSQL (with `fsync` on), Temporal's development server, the workers and the service all share this machine. Each
action is a `curl` that posts to the service, and a check that reads it before and after. Runs are started by messages.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from perdure.authority.context import Context
from perdure.documents import inbox
from perdure.service.fleet import jobs as fleet_status
from perdure.store.tables import agents
from perdure.store.tables import fleet as stored

import harness

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
import postgres
import temporal

SLOTS, FEW, MANY = 4, 1, 9
SIZED, ACTIONS = 100_000, 5
RUNS = SIZED / 3600
STEP = """
[[step]]
intent = "Post an order"
run = 'curl -fsS --noproxy "*" -X POST {url}'
expect = [{{ http = "{url}", changes_by = 1, timeout = 60 }}]
"""
DISK_BYTES = (
    "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = '{}'::regnamespace"
)


def processor(pid):
    """Seconds of the process, and of the children that it has waited for."""
    ticks = [int(one) for one in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]]
    return (ticks[0] + ticks[1]) / os.sysconf("SC_CLK_TCK"), (ticks[2] + ticks[3]) / os.sysconf("SC_CLK_TCK")


def postgres_seconds(database):
    master = (database.folder / "data" / "postmaster.pid").read_text().split()[0]
    total = sum(processor(master))
    for child in Path(f"/proc/{master}/task/{master}/children").read_text().split():
        with suppress(OSError):
            total += processor(child)[0]
    return total


def meters(database, engine, fleet, workers):
    schema = fleet.store.scalar("SELECT current_schema()::text")
    return {
        "worker, ms": 1000 * sum(processor(one.pid)[0] for one in workers),
        "its commands, ms": 1000 * sum(processor(one.pid)[1] for one in workers),
        "PostgreSQL, ms": 1000 * postgres_seconds(database),
        "Temporal, ms": 1000 * processor(engine.process.pid)[0],
        "tables and indexes, kB": float(database.sql(DISK_BYTES.format(schema))[0][0]) / 1000,
        "write-ahead log, kB": float(database.sql("SELECT pg_current_wal_lsn() - '0/0'")[0][0]) / 1000,
    }


def enrol(fleet, ledger, prefix, count, steps):
    names = [f"{prefix}-{number}" for number in range(count)]
    for name in names:  # due once a year, so that only a message starts it
        fleet.submit(name, 'cron = "@yearly"\n' + STEP.format(url=f"{ledger.url}/{name}") * steps)
    return names


def one_run_each(fleet, ledger, names, steps):
    """Returns the seconds from the first message until every run is done."""
    contexts = [Context(fleet.store, agents.find(fleet.store, name), fleet.folder, "operator") for name in names]
    wanted, started = ledger.counts.total() + len(names) * steps, time.perf_counter()
    for ctx in contexts:
        inbox.send(ctx, "Go", None)
    fleet.until(lambda: ledger.counts.total() >= wanted, 600)
    for ctx in contexts:
        fleet.until(lambda: fleet_status.now(ctx).state == "idle")  # noqa: B023
    elapsed = time.perf_counter() - started
    assert ledger.counts.total() == wanted and {fleet_status.now(ctx).status for ctx in contexts} == {"done"}
    return elapsed


def started(fleet, count):
    fleet.ready(*(workers := [fleet.start("--slots", SLOTS) for _ in range(count)]))
    return workers


def throughput(fleet, count, steps=3):
    """Workers are only added: Temporal may hand a turn to one that has just left, and then waits out its heartbeat."""
    print(f"Verified actions a second: {count} agents, {steps} actions each, {SLOTS} slots a worker")
    with temporal.Ledger() as ledger:
        alone = {}
        names = enrol(fleet, ledger, "agent", count, steps)
        for workers in (1, 2, 4):
            started(fleet, workers - len(fleet.workers))
            ledger.seconds_to_answer = 0
            one_run_each(fleet, ledger, names, steps)  # untimed: a first run takes a checkpoint, and loads modules
            for label, ledger.seconds_to_answer in (("at once", 0), ("in 1 s", 1)):
                rate = count * steps / one_run_each(fleet, ledger, names, steps)
                ratio = rate / alone.setdefault(label, rate)
                print(f"  workers: {workers}, the service answers {label:<8}{rate:>8.1f}{ratio:>8.2f}x", flush=True)


def costs(database, engine, fleet, count):
    """Two lengths of run tell what a run costs from what each of its actions adds."""
    workers, spent = started(fleet, 1), {}
    with temporal.Ledger() as ledger:
        one_run_each(fleet, ledger, enrol(fleet, ledger, "warm", SLOTS, FEW), FEW)
        for steps in (FEW, MANY):
            names = enrol(fleet, ledger, f"of-{steps}", count, steps)
            before = meters(database, engine, fleet, workers)
            one_run_each(fleet, ledger, names, steps)
            after = meters(database, engine, fleet, workers)
            spent[steps] = {name: (after[name] - before[name]) / count for name in after}
    print(
        f"\nCosts, over {2 * count} runs that each restore a workspace. The last column is an estimate: it multiplies"
    )
    print(f"them out for {SIZED:,} agents with one run of {ACTIONS} actions an hour each, {RUNS:.0f} runs a second.")
    print(f"  {'':<28}{'a run':>8}{'an action':>12}  {SIZED:,} agents (estimate)")
    for name in spent[FEW]:
        action = (spent[MANY][name] - spent[FEW][name]) / (MANY - FEW)
        run = spent[FEW][name] - FEW * action
        print(f"  {name:<28}{run:>8.1f}{action:>12.1f}  {sized(name, run + ACTIONS * action)}")
    history = sum(event.ByteSize() for event in engine.histories(fleet.standings()[names[0]].id)[-1].events) / 1000
    print(f"  {'workflow history, kB':<28}{history:>8.1f}{'':>12}  {sized('kB', history)}")
    status = dict(line.split(":", 1) for line in Path(f"/proc/{workers[0].pid}/status").read_text().splitlines())
    print(f"The worker's peak memory: {int(status['VmHWM'].split()[0]) // 1024} MiB", flush=True)
    workers[0].kill()


def sized(name, a_run):
    return f"{a_run * RUNS / 1000:.1f} cores" if name.endswith("ms") else f"{a_run * RUNS * 86_400 / 1e6:.0f} GB a day"


def watching(database, fleet, count):
    """The relay's query, over rows that are copies of one real task's."""
    schema = fleet.store.scalar("SELECT current_schema()::text")
    database.sql(
        f"""SET search_path = {schema};
        INSERT INTO agents (n, id, name, created_at, head_seq, head_hash)
            SELECT n, 'i' || n, 'copy-' || n, 0, 5, '' FROM generate_series(10001, 10000 + {count}) n;
        INSERT INTO spaces (n, agent) SELECT hashtextextended(id, 0), n FROM agents WHERE n > 10000;
        INSERT INTO documents (id, space, kind, name, version, status, author, value, created_at)
            SELECT 'd' || s.n, s.n, kind, name, 5, status, author, value, 0
            FROM spaces s, (SELECT * FROM documents WHERE kind = 'fleet' LIMIT 1) one WHERE s.agent > 10000;
        ANALYZE agents, spaces, documents"""
    )
    with fleet.store.transaction(write=False):
        pid = fleet.store.scalar("SELECT pg_backend_pid()")
        before = processor(pid)[0]
        for _ in range(3):
            stored.with_news(fleet.store)
        print(f"One look for news among {count:,} agents: {(processor(pid)[0] - before) / 3:.2f} s in PostgreSQL")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=32)
    parser.add_argument("--only", choices=["throughput", "costs"])
    given = parser.parse_args()
    harness.heading("A fleet on one machine", "temporalio", "psycopg")
    with tempfile.TemporaryDirectory() as folder, postgres.Server() as database, temporal.Server() as engine:
        if given.only != "costs":
            with temporal.Fleet(Path(folder, "throughput"), database.new_store(), engine) as fleet:
                throughput(fleet, given.agents)
        if given.only != "throughput":
            with temporal.Fleet(Path(folder, "costs"), database.new_store(), engine) as fleet:
                costs(database, engine, fleet, given.agents)
                watching(database, fleet, SIZED)


if __name__ == "__main__":
    main()
