"""A night of 30 items by a scripted program that errs, breaks earlier work and claims success. `backlog.py [SEEDS]`.

In each round the program works on one item. It gets that wrong a quarter of the time, and then claims success half the
time. One round in seven also breaks an item that was finished. It learns nothing from what it is told. Each way of
running it has 60 rounds and the same seeded draws:

- a plain loop, in which it takes the first item that it has not ticked off;
- a single gate, one test command that names its first failure, which the program then takes;
- a backlog, which gives it an item.

Every third item waits for the one before it. In the second table, two items are beyond the program.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ITEMS, ROUNDS = 30, 60
ERRS, CLAIMS, BREAKS = 0.25, 0.5, 1 / 7
NAMES = [f"item{number}" for number in range(ITEMS)]
AFTER = {name: [NAMES[number - 1]] * (number % 3 == 2) for number, name in enumerate(NAMES)}
GATE = 'for n in $(seq 0 29); do grep -qsx ok item$n || { echo "FAILED item$n"; exit 1; }; done'


def holds(name):
    return os.path.exists(name) and Path(name).read_text() == "ok\n"


def work(seed, impossible):
    draws = random.Random(f"{seed}:{os.environ['PERDURE_ROUND']}")
    errs, claims, breaks = (draws.random() < rate for rate in (ERRS, CLAIMS, BREAKS))
    failure, ticked = re.search(r"FAILED (item\d+)", sys.stdin.read()), Path("ticked").read_text().split()
    name = os.environ.get("PERDURE_ITEM") or (
        failure[1] if failure else next(one for one in NAMES if one not in ticked)
    )
    if breaks and (finished := [one for one in NAMES if one != name and holds(one)]):
        Path(draws.choice(finished)).write_text("broken\n")
    works = not errs and name not in impossible and all(map(holds, AFTER[name]))
    Path(name).write_text("ok\n" if works else f"wrong {draws.random()}\n")
    if works or claims:
        Path("ticked").write_text(" ".join([*ticked, name]))
        print(f"{name} is done.")


def plain_loop(command):
    rounds = 0
    while rounds < ROUNDS and len(Path("ticked").read_text().split()) < ITEMS:
        rounds += 1
        subprocess.run(
            command, env=os.environ | {"PERDURE_ROUND": str(rounds)}, input=b"", capture_output=True, check=True
        )
    return rounds, Path("ticked").read_text().split()


def by_perdure(task, command):
    from perdure import loop

    Path("task.toml").write_text(f"{task}\n[budget]\nrounds = {ROUNDS}\n")
    return loop.run(".", command=command, store=".perdure")


def single_gate(command):
    report = by_perdure(f"done = [{{ command = '{GATE}' }}]", command)
    return report.usage.rounds, NAMES * (report.status == "done")


def backlog(command):
    item = "[[item]]\nname = '{0}'\nafter = {1}\ndone = [{{ command = 'grep -qsx ok {0}' }}]\n"
    report = by_perdure("".join(item.format(name, json.dumps(AFTER[name])) for name in NAMES), command)
    return report.usage.rounds, [one.name for one in report.items if one.status == "done"]


def night(way, seed, impossible):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("ticked").touch()
        rounds, reported = way([sys.executable, "-S", SELF, "--work", str(seed), *impossible])
        return sum(map(holds, NAMES)), rounds, sum(not holds(name) for name in reported)


def main():
    import harness

    os.environ["PERDURE_EMBEDDER"] = "none"
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
    for stuck in (0, 2):
        harness.heading(f"{ITEMS} items, {stuck} of them beyond a scripted program: means of {len(seeds)} seeds")
        print(f"{'':<14}{'items finished':>16}{'rounds spent':>16}{'falsely reported':>18}")
        for way in (plain_loop, single_gate, backlog):
            nights = [night(way, seed, random.Random(seed).sample(NAMES, stuck)) for seed in seeds]
            means = (statistics.mean(column) for column in zip(*nights, strict=True))
            print(f"{way.__name__.replace('_', ' '):<14}" + "".join(f"{mean:>16.1f}" for mean in means), flush=True)


SELF = os.path.abspath(__file__)
if __name__ == "__main__":
    work(sys.argv[2], sys.argv[3:]) if "--work" in sys.argv else main()
