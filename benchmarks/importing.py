"""Whether `perdure import` is linear and streams: 10,000, 50,000 and 100,000 records, each in a process of its own.

Embedding is excluded. Time is processor time, less that of importing one record; memory is the peak resident size.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import corpus
import harness

START = datetime(2025, 1, 1, tzinfo=UTC)


def records(size):
    sentences = corpus.questions(1000)
    for number in range(size):
        yield {
            "id": f"r{number}",
            "memory": f"{sentences[number % 1000]} (note {number})",
            "user_id": f"user-{number % 20}",
            "created_at": (START + timedelta(minutes=number)).isoformat(),
            "detail": "padding " * 120,  # so that a reader which held the file would show
        }


def write(file, format, size):
    if format == "mem0":  # one document on one line
        file.write('{"results": [')
        file.writelines(", " * bool(number) + json.dumps(one) for number, one in enumerate(records(size)))
        file.write("]}")
    elif format == "jsonl":
        file.writelines(json.dumps(one) + "\n" for one in records(size))
    else:
        table = csv.DictWriter(file, next(records(1)))
        table.writeheader()
        table.writerows(records(size))


def imported(path, format, expected):
    """Seconds and MiB for one run, which must add `expected` records."""
    command = [sys.executable, "-m", "perdure", "import", path, "--from", format, "--json"]
    environment = os.environ | {"PERDURE_EMBEDDER": "none", "PERDURE_STORE": str(path.parent / "store")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        report = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    assert report["added"] == expected and not report["rejected"], report
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(format, size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "export")
        with path.open("w", newline="") as file:
            write(file, format, size)
        megabytes = path.stat().st_size / 2**20
        (seconds, peak), (again, _) = imported(path, format, size), imported(path, format, 0)
    if size > 1:
        print(f"{format:<6}{size:>8,} records, {megabytes:4.0f} MiB: {seconds:5.1f} s, peak {peak:4.0f} MiB", end="")
        print(f"; second run {again:5.1f} s")
    return seconds, peak, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("formats", nargs="*", default=["mem0", "jsonl", "csv"])
    options = parser.parse_args()
    harness.heading("Importing")
    for format in options.formats:
        sizes = (1, options.records // 10, options.records // 2, options.records)
        start, small, half, large = (measure(format, size) for size in sizes)
        slowdown = (large[0] - start[0]) / (small[0] - start[0]) / 10
        harness.figure(f"{format}: time a record, with ten times the records", slowdown)
        # From half way, since until then the store's page cache of 32 MiB is still filling.
        growth = (large[1] - half[1]) / (large[2] - half[2])
        harness.figure(f"{format}: memory added by the second half, per MiB of it", growth, unit="")


if __name__ == "__main__":
    main()
