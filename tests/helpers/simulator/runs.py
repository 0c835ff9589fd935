"""Runs seeds in processes of their own, since the virtual clock takes a whole process."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from simulator import checker, schedules, shrinker
from simulator.clock import Clock


@dataclass
class Tally:
    faults: list = field(default_factory=list)  # of (seed, Fault)
    endings: Counter = field(default_factory=Counter)
    errors: Counter = field(default_factory=Counter)
    attempts: int = 0
    traces: dict = field(default_factory=dict)  # a digest for each seed

    def inside(self):
        return [(seed, fault) for seed, fault in self.faults if not fault.outside]


def run(seeds, *, processes=1, naive=False, crowd=0):
    """Play a range of seeds, with `crowd` other threads acting in the same store."""
    tally = Tally()
    shares = [seeds[place::processes] for place in range(processes)]
    for output in _in_processes([["play", share.start, share.stop, share.step, naive, crowd] for share in shares]):
        for seed, faults, endings, errors, attempts, trace in map(json.loads, output.splitlines()):
            tally.faults += [(seed, checker.Fault(*fault)) for fault in faults]
            tally.endings.update(endings)
            tally.errors.update(errors)
            tally.attempts += attempts
            tally.traces[seed] = trace
    tally.faults.sort(key=lambda pair: pair[0])
    return tally


def replay(seeds, *, shrink=False):
    """Each seed's schedule, what happened and what the checker makes of it, as text."""
    return _in_processes([["replay", [*seeds], shrink]])[0]


def _in_processes(jobs):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}  # also leaves out any other kind of store
    with tempfile.TemporaryDirectory() as folder:
        outputs, workers = [Path(folder, str(place)) for place in range(len(jobs))], []
        for job, output in zip(jobs, outputs, strict=True):
            with output.open("w") as file:
                workers.append(
                    subprocess.Popen([sys.executable, "-m", __name__, json.dumps(job)], stdout=file, env=env)
                )
        if any([worker.wait() for worker in workers]):  # noqa: C419, each must be waited for
            raise RuntimeError("a process of the simulator failed")
        return [output.read_text() for output in outputs]


@contextmanager
def _simulator(naive=False, crowd=0):
    """A function that draws a schedule, and one that plays it."""
    clock = Clock()
    clock.install()
    from simulator import driver
    from simulator.naive import NaiveDriver

    has_where = driver.has_where()
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        stage = driver.Stage(Path(folder), clock, crowd)
        yield (
            lambda seed: schedules.draw(seed, has_where=has_where),
            lambda schedule: stage.play(schedule, NaiveDriver if naive else driver.Driver),
        )


def _play(start, stop, step, naive, crowd):
    with _simulator(naive, crowd) as (draw, play):
        for seed in range(start, stop, step):
            try:
                record = play(schedule := draw(seed))
            except Exception as error:
                error.add_note(f"in seed {seed}")
                raise
            faults = [[*vars(fault).values()] for fault in checker.judge(schedule, record)]
            trace = hashlib.sha256("\n".join(record.trace).encode()).hexdigest()[:12]
            endings = [*checker.endings(schedule, record)]
            print(json.dumps([seed, faults, endings, record.errors, len(record.attempts), trace]))


def _replay(seeds, shrink):
    with _simulator() as (draw, play):

        def faults(schedule):
            return checker.judge(schedule, play(schedule))

        for seed in seeds:
            schedule = draw(seed)
            if shrink and (found := faults(schedule)):
                worst = min(found, key=lambda fault: bool(fault.outside))
                schedule = shrinker.shrink(schedule, lambda smaller, worst=worst: worst in faults(smaller))
            record = play(schedule)
            print(f"Seed {seed}", f"latency {schedule.latency}" if schedule.latency else "")
            print(*schedule.resources, *schedule.actions, *schedule.steps, *record.trace, sep="\n")
            for fault in checker.judge(schedule, record):
                side = f"outside the promise: {fault.outside}" if fault.outside else "INSIDE the promise"
                print(f"{fault.key}: {fault.kind}, {side}")
            print()


if __name__ == "__main__":
    job, *arguments = json.loads(sys.argv[1])
    {"play": _play, "replay": _replay}[job](*arguments)
