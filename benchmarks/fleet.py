"""A fleet's throughput with 1, 2 and 4 workers, and what a run and an action cost it.

PostgreSQL (with `fsync` on), Temporal's development server, the workers and the service all share this machine. Each
action is a `curl` that posts to the service, and a check that reads it before and after. Runs are started by messages.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from perdure.authority import opening
from perdure.continuity import inbox
from perdure.store import fleet as stored

import harness

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import postgres
import temporal

SLOTS, FEW, MANY = 4, 1, 9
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


def enrol(fleet, ledger, prefix, agents, steps):
    names = [f"{prefix}-{number}" for number in range(agents)]
    for name in names:  # due once a year, so that only a message starts it
        fleet.submit(name, 'cron = "@yearly"\n' + STEP.format(url=f"{ledger.url}/{name}") * steps)
    return names


def one_run_each(fleet, ledger, names, steps):
    """Returns the seconds that it took."""
    wanted, started = ledger.counts.total() + len(names) * steps, time.perf_counter()
    for name in names:
        ctx = opening.open_context(name, fleet.url, None, "operator", None)
        with closing(ctx.store):
            inbox.send(ctx, "Go", None)
    fleet.until(lambda: ledger.counts.total() >= wanted, 600)
    fleet.until(lambda: all(one.state == "idle" for one in fleet.standings().values()))
    elapsed = time.perf_counter() - started
    assert ledger.counts.total() == wanted
    assert {one.status for name, one in fleet.standings().items() if name in names} == {"done"}
    return elapsed


def started(fleet, count):
    fleet.ready(*(workers := [fleet.start("--slots", SLOTS) for _ in range(count)]))
    return workers


def stopped(workers):
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.wait()


def throughput(fleet, agents, steps=3):
    print(f"Verified actions a second: {agents} agents, {steps} actions each, {SLOTS} slots a worker")
    with temporal.Ledger() as quick, temporal.Ledger(seconds_to_answer=1) as slow:
        services = {"at once": quick, "in 1 s": slow}
        names = {label: enrol(fleet, one, label[:2], agents, steps) for label, one in services.items()}
        alone, workers = {}, started(fleet, 4)
        for label, ledger in services.items():  # an agent's first run takes a checkpoint, and no later one does
            one_run_each(fleet, ledger, names[label], steps)
        stopped(workers)
        for count in (1, 2, 4):
            workers = started(fleet, count)
            for label, ledger in services.items():
                rate = agents * steps / one_run_each(fleet, ledger, names[label], steps)
                ratio = rate / alone.setdefault(label, rate)
                print(f"  {count} workers, the service answers {label:<8}{rate:>8.1f}{ratio:>8.2f}x", flush=True)
            stopped(workers)


def costs(database, engine, fleet, agents):
    """Two lengths of run tell what a run costs from what each of its actions adds."""
    workers, spent = started(fleet, 1), {}
    with temporal.Ledger() as ledger:
        one_run_each(fleet, ledger, enrol(fleet, ledger, "warm", SLOTS, FEW), FEW)
        for steps in (FEW, MANY):
            names = enrol(fleet, ledger, f"of-{steps}", agents, steps)
            before = meters(database, engine, fleet, workers)
            one_run_each(fleet, ledger, names, steps)
            after = meters(database, engine, fleet, workers)
            spent[steps] = {name: (after[name] - before[name]) / agents for name in after}
    print(f"\n{f'Costs, over {2 * agents} runs that each restore a workspace':<56}{'a run':>8}{'an action':>12}")
    for name in spent[FEW]:
        action = (spent[MANY][name] - spent[FEW][name]) / (MANY - FEW)
        print(f"  {name:<54}{spent[FEW][name] - FEW * action:>8.1f}{action:>12.1f}")
    history = engine.histories(fleet.standings()[names[0]].id)[-1].events
    print(f"A run's history: {len(history)} events, {sum(event.ByteSize() for event in history):,} bytes")
    status = dict(line.split(":", 1) for line in Path(f"/proc/{workers[0].pid}/status").read_text().splitlines())
    print(f"The worker's peak memory: {int(status['VmHWM'].split()[0]) // 1024} MiB", flush=True)
    stopped(workers)


def watching(database, fleet, agents):
    """The relay's query, over rows that are copies of one real task's."""
    schema = fleet.store.scalar("SELECT current_schema()::text")
    database.sql(
        f"""SET search_path = {schema};
        INSERT INTO agents (n, id, name, created_at, head_seq, head_hash)
            SELECT n, 'i' || n, 'copy-' || n, 0, 5, '' FROM generate_series(10001, 10000 + {agents}) n;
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
        print(f"One look for news among {agents:,} agents: {(processor(pid)[0] - before) / 3:.2f} s in PostgreSQL")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=48)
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
                watching(database, fleet, 100_000)


if __name__ == "__main__":
    main()
