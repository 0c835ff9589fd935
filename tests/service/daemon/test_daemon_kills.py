"""The daemon and its processes are killed at random. The files that the steps write are the judge."""

import os
import random
import time
from collections import Counter
from contextlib import closing

import pytest

from daemons import Daemons, kill, lines_of, write_task
from support import eventually

pytestmark = pytest.mark.slow
ROUNDS, STEPS = 8, 4


@pytest.fixture
def daemon(home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home.parent / "state"))
    with closing(Daemons(home)) as daemons:
        yield daemons


def steps(pause):
    """Each leaves a line with its run's stamp, between pauses in which it can be cut off. Some leave a process too."""
    return '[vars]\nstamp = { command = "date +%s%N" }\n' + "".join(
        f"""
[[step]]
intent = "Step {number}"
run = '{"setsid sleep 600 & " * (number == 1)}sleep {pause}; echo x >> "$stamp.{number}"; sleep {pause}'
expect = [{{ file = "${{stamp}}.{number}", contains = "x" }}]
"""
        for number in range(STEPS)
    )


def test_random_kills_leave_no_orphan_and_double_no_effect(home, daemon):
    print(f"DAEMON_KILLS_SEED={(seed := int(os.environ.get('DAEMON_KILLS_SEED', 1)))}")
    chance, names, hit = random.Random(seed), ["often", "busy", "once"], Counter()
    write_task(home, "often", "every = 0.1\n" + steps(0.01))
    write_task(home, "busy", "every = 1\n" + steps(0.1))
    write_task(home, "once", steps(0.4))
    for number in range(ROUNDS):
        daemon.serve(*names)
        eventually(lambda: "perdure-worker" in daemon.processes().values(), 60)
        for _ in range(3):
            time.sleep(chance.uniform(0, 0.7))
            if workers := [pid for pid, name in daemon.processes().items() if name == "perdure-worker"]:
                kill(chance.choice(workers))
                hit["workers"] += 1
        time.sleep(chance.uniform(0, 0.7))
        ours = [pid for pid, name in daemon.processes().items() if name.startswith(("python", "perdure"))]
        if number % 4 == 3:  # every watchdog too, so that only the next daemon can end what is left
            left = set(daemon.processes())
            kill(*ours)
            daemon.process.wait()
            daemon.serve()
            assert not left & set(daemon.processes())
            daemon.stop()
        else:
            others = [pid for pid in ours if pid != daemon.process.pid]
            kill(daemon.process.pid, *chance.sample(others, min(len(others), number % 2)))
        eventually(lambda: not daemon.processes())

    daemon.serve(*names)
    for name in names:
        daemon.until(name, last="done", runs=1 if name == "once" else daemon.task(name)["runs"] + 2)
    daemon.stop()
    assert daemon.processes() == {} and hit["workers"]
    for name in names:
        effects = sorted((home / name).glob("[0-9]*"))
        assert [path.name for path in effects if len(lines_of(path)) != 1] == []
        runs = list(Counter(path.stem for path in effects).values())
        assert runs == [STEPS] if name == "once" else set(runs[:-1]) == {STEPS}
