"""What the daemon costs: its memory with many idle agents, its memory over many runs, and the processor time of a run.

Memory is that of the daemon and all its descendants, with the console and the API being served. RSS counts a shared
page once for each process, so it overstates the total; PSS shares such pages out. Each task has an agent of its own
and one step that watches a file, so that a run is the daemon's and the loop's work and nothing else.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure.service.daemon import protocol
from perdure.service.daemon.files import DaemonFiles
from perdure.store import location

import harness

PERDURE = [sys.executable, "-m", "perdure"]
STEP = '[[step]]\nintent = "Watch the version"\nexpect = [{ file = "version", fact = "version" }]\n'
SAMPLES = 20


def write_tasks(root, count, every):
    for number in range(count):
        (folder := root / f"agent-{number}").mkdir()
        (folder / "version").write_text("1")
        (folder / "task.toml").write_text(f'agent = "{folder.name}"\nevery = "{every}"\n{STEP}')
    return [f"agent-{number}" for number in range(count)]


class Daemon:
    def __init__(self, root, process):
        printed = ""
        while not printed.endswith("\n}\n"):
            printed += process.stdout.readline() or sys.exit("the daemon did not start")
        assert json.loads(printed)["url"]
        self.pid = process.pid
        self._home = DaemonFiles(location.find(root / ".perdure"))

    def tasks(self):
        return protocol.ask(self._home, "ps", patience=120)["tasks"]

    def runs(self):
        tasks = self.tasks()
        assert not any(task["restarts"] for task in tasks)
        assert {task["last"]["status"] for task in tasks if task["last"]} <= {"done"}
        return sum(task["runs"] for task in tasks)

    def tree(self):
        """Parents first, each with the fields of its `stat` that follow its name."""
        stats = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                stats[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
        found = [self.pid]
        for pid in found:
            found += [child for child, fields in stats.items() if int(fields[1]) == pid]
        return {pid: stats[pid] for pid in found}

    def cpu_seconds(self):
        """With that of the workers that have ended."""
        return sum(sum(map(int, fields[11:15])) for fields in self.tree().values()) / os.sysconf("SC_CLK_TCK")


def megabytes(pids, kind):
    lines = (line.split() for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0] == f"{kind}:") * 1024 / 1e6


@contextmanager
def serving(count, every, *options):
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        command = [*PERDURE, "serve", *write_tasks(root, count, every), "--port", "0", "--logs", "logs", *options]
        with subprocess.Popen(
            [*command, "--store", ".perdure", "--json"],
            cwd=root,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as process:
            try:
                yield Daemon(root, process)
            finally:
                process.terminate()


def idle(agents):
    with serving(agents, "1h") as daemon:
        while daemon.runs() < agents or any(task["state"] != "idle" for task in daemon.tasks()):
            time.sleep(1)
        time.sleep(3)
        before = daemon.cpu_seconds()
        time.sleep(10)
        share, pids = (daemon.cpu_seconds() - before) / 10, [*daemon.tree()]
        print(f"{agents} agents, each after a run: {len(pids)} processes", end=", ")
        print(f"PSS {megabytes(pids, 'Pss'):.0f} MB, {share:.1%} of a core")
        harness.figure(f"RSS in all with {agents} agents idle", megabytes(pids, "Rss"), unit=" MB")


def bare_run_seconds():
    with tempfile.TemporaryDirectory() as temporary:
        (name,) = write_tasks(Path(temporary), 1, "1h")

        def once():
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(
                [*PERDURE, "run", name, "--store", ".perdure"], cwd=temporary, check=True, capture_output=True
            )
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

        return statistics.median([once() for _ in range(6)][1:])


def busy(runs):
    with serving(20, "0.1", "--workers", "4") as daemon:
        samples, lasting = [], None
        for number in range(1, SAMPLES + 1):
            while (done := daemon.runs()) < runs * number / SAMPLES:
                time.sleep(0.5)
            lasting = lasting or [*daemon.tree()][:3]  # the daemon, its watchdog and the fork server
            descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in lasting)
            samples.append((done, megabytes(lasting, "Rss"), daemon.cpu_seconds(), descriptors))
    first, last = samples[1], samples[-1]
    print(f"RSS {first[1]:.1f} MB after {first[0]:,} runs, {last[1]:.1f} MB after {last[0]:,}", end="; ")
    print(f"open descriptors {first[3]} and {last[3]}")
    harness.figure("RSS after the last run against after a tenth of them", last[1] / first[1])
    each, bare = (last[2] - first[2]) / (last[0] - first[0]), bare_run_seconds()
    print(f"processor time of a run: {each * 1000:.0f} ms served, {bare * 1000:.0f} ms by `perdure run`")
    harness.figure("`perdure run` against a served run", bare / each)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--runs", type=int, default=10_000)
    given = parser.parse_args()
    harness.heading("The daemon, idle and over many runs")
    if given.agents:
        idle(given.agents)
    if given.runs:
        busy(given.runs)
