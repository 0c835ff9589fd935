"""A tick's own cost beside a bare verified action, and whether it grows over a long run.

A scripted model that takes no time writes one small file a tick, so a tick is that action and all of the loop around
it. The bare action writes a file the same way (aside, synced, renamed) and has the same check. One run takes all the
ticks, in slices; after each slice as many bare actions are timed, so that the machine's noise falls on both.
"""

import argparse
import hashlib
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import perdure
from perdure import checks, loop

import harness

SLICES = 20


def bare_seconds(agent, numbers):
    def write(data):
        with open(agent.workspace / "draft", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(agent.workspace / "draft", agent.workspace / "value")

    started = time.perf_counter()
    for number in numbers:
        data = b"%d" % number
        expect = checks.File("value", sha256=hashlib.sha256(data).hexdigest())
        assert agent.act("Write value", lambda data=data: write(data), key=f"write-{number}", expect=[expect])
    return (time.perf_counter() - started) / len(numbers)


def main(ticks):
    harness.heading(f"A tick beside a bare action, over {ticks:,} ticks")
    size, counter, pairs, began = ticks // SLICES, itertools.count(), [], [0.0]
    with tempfile.TemporaryDirectory() as temporary:
        task, other = Path(temporary) / "task", Path(temporary) / "bare"
        task.mkdir()
        other.mkdir()
        (task / "task.toml").write_text('goal = "Count"\ndone = [{ file = "never" }]')
        agent = perdure.open("bare", store=other / ".perdure")

        def reply(_messages):
            if (number := next(counter)) % size == 0:
                if number:
                    spent = (time.perf_counter() - began[0]) / size
                    pairs.append((spent, bare_seconds(agent, range(number - size, number))))
                began[0] = time.perf_counter()
            return {"tool": "write", "path": "value", "content": str(number)}

        report = loop.run(task, model=loop.Scripted(reply), max_rounds=ticks + 1)
        assert report.ticks == ticks + 1 and {tick.status for tick in report.latest} == {"verified"}

    ratios = [tick / bare for tick, bare in pairs]
    tick, bare = (statistics.median(column) * 1000 for column in zip(*pairs, strict=True))
    print(f"a tick {tick:.2f} ms, a bare action {bare:.2f} ms; the agent slept {report.usage.sleeps} times")
    harness.figure("a tick against a bare action", statistics.median(ratios))
    fifth = SLICES // 5
    growth = statistics.median(ratios[-fifth:]) / statistics.median(ratios[:fifth])
    harness.figure("that ratio in the last fifth against the first", growth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=10_000)
    main(parser.parse_args().ticks)
