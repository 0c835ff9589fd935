"""`import perdure` plus `open`, beside `python -c pass`: whole processes, in time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time

import harness

OPEN = "import perdure; agent = perdure.open('bench', store='.perdure')"
PROGRAMS = {
    "python -c pass": "pass",
    "import perdure; open": OPEN,
    "the same, and one verified action": f"{OPEN}; agent.act('Look', int, expect=[perdure.checks.File('.')])",
}
# Read by the process itself: what `wait` reports includes the memory of the parent that it was forked from.
PEAK = "; print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"


def seconds(program):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True)
    return time.perf_counter() - started


def main():
    harness.heading("Start-up: medians of 41 rounds")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        peaks = {
            name: int(subprocess.check_output([sys.executable, "-c", code + PEAK])) for name, code in PROGRAMS.items()
        }
        times = harness.interleaved(41, **{name: lambda code=code: seconds(code) for name, code in PROGRAMS.items()})
    for name in PROGRAMS:
        print(f"{name:<40}{times[name] * 1000:>8.1f} ms{peaks[name] / 1024:>8.1f} MB")
    print()
    harness.figure("open / python -c pass", times["import perdure; open"] / times["python -c pass"])
    harness.figure("peak memory of open", peaks["import perdure; open"] / 1024, unit=" MB")


if __name__ == "__main__":
    main()
