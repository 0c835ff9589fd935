"""`import perdure` plus `open`, and two commands, beside `python -c pass`: whole processes, in time and peak memory."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import partial

from perdure.memory import embeddings

import harness

OPEN = "import perdure; agent = perdure.open('bench', store='.perdure')"
PROGRAMS = {
    "python -c pass": "pass",
    "import perdure; open": OPEN,
    "the same, and one verified action": f"{OPEN}; agent.act('Look', int, expect=[perdure.checks.File('.')])",
}
PERDURE = os.path.join(sysconfig.get_path("scripts"), "perdure")
SMALL_STORE = """
import pathlib, perdure
with perdure.open("default", store="small/.perdure") as agent:
    for n in range(20):
        path = pathlib.Path(f"small/port{n}")
        check = perdure.checks.File(path.name, equals=8000 + n, fact=f"service{n}.port")
        agent.act(f"Move service {n}", lambda: path.write_text(str(8000 + n)), expect=[check])
        agent.remember(f"Service {n} is restarted after its port changes")
"""
# Read by the process itself: what `wait` reports includes the memory of the parent that it was forked from.
PEAK = "; print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"


def seconds(command, **environment):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
    return time.perf_counter() - started


def main():
    harness.heading("Start-up: medians of 41 rounds")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    measures = {name: partial(seconds, [sys.executable, "-c", code]) for name, code in PROGRAMS.items()}
    recall = [PERDURE, "recall", "which port", "--store", "small/.perdure"]
    commands = {
        "perdure status": partial(seconds, [PERDURE, "status", "--store", "small/.perdure"]),
        "perdure recall": partial(seconds, recall, PERDURE_EMBEDDER="none"),  # as without the `semantic` extra
    }
    if embeddings.is_available():
        commands["perdure recall, with a model"] = partial(seconds, recall)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        subprocess.run([sys.executable, "-c", SMALL_STORE], check=True)
        peaks = {
            name: int(subprocess.check_output([sys.executable, "-c", code + PEAK])) for name, code in PROGRAMS.items()
        }
        times = harness.interleaved(41, **measures, **commands)
    for name, taken in times.items():
        print(f"{name:<40}{taken * 1000:>8.1f} ms" + (f"{peaks[name] / 1024:>8.1f} MB" if name in peaks else ""))
    print()
    harness.figure("open / python -c pass", times["import perdure; open"] / times["python -c pass"])
    for name in commands:
        harness.figure(f"{name} / python -c pass", times[name] / times["python -c pass"])
    harness.figure("peak memory of open", peaks["import perdure; open"] / 1024, unit=" MB")


if __name__ == "__main__":
    main()
