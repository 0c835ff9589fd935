"""Whether `perdure import` is linear and streams: 10,000, 50,000 and 100,000 records, each in a process of its own.

Embedding is excluded. Time is processor time, less that of importing one record; memory is the peak resident size.

With --large, it imports 1 GB in each format that gets so big. As in real exports, most of the bytes are tools' output.
"""

import argparse
import csv
import itertools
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


def exchanges():
    """A prompt, 100 kB that a tool returned, and a reply."""
    sentences = corpus.questions(1000)
    output = "\n".join(sentences * 3)[:100_000]
    for number in itertools.count():
        reply = " ".join(sentences[(number + step) % 1000] for step in range(1, 9))
        yield number, START + timedelta(minutes=number), f"{sentences[number % 1000]} ({number})", output, reply


def claude_lines(number, at, prompt, output, reply):
    call = {"type": "tool_use", "id": f"t{number}", "name": "Read", "input": {"file_path": "notes.txt"}}
    result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": output}
    for kind, content in (("user", prompt), ("assistant", [call]), ("user", [result]), ("assistant", reply)):
        record = {"type": kind, "sessionId": f"s{number // 50}", "timestamp": at.isoformat()}
        yield json.dumps(record | {"message": {"role": kind, "content": content}}) + "\n"


def conversation(number, at, prompt, output, reply):
    mapping = {}
    for place, (role, text) in enumerate((("user", prompt), ("tool", output), ("assistant", reply))):
        content = {"content_type": "text", "parts": [text]}
        message = {"author": {"role": role}, "create_time": at.timestamp() + place, "content": content}
        mapping[str(place)] = {"parent": str(place - 1), "message": message}
    yield "," * bool(number) + json.dumps(
        {"title": "A chat", "id": number + 1, "mapping": mapping, "current_node": "2"}
    )


def measure_large(format, size):
    spell, ends = (conversation, "[]") if format == "chatgpt" else (claude_lines, ("", ""))
    with tempfile.TemporaryDirectory() as folder:
        path, turns, source = Path(folder, "export"), 0, exchanges()
        with path.open("w") as file:
            file.write(ends[0])
            while file.tell() < size:
                file.writelines(spell(*next(source)))
                turns += 2
            file.write(ends[1])
        seconds, peak = imported(path, format, turns)
    print(f"{format:<24}{size / 1e9:.1f} GB, {turns:,} turns: {seconds:5.1f} s, peak {peak * 2**20 / 1e6:4.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("formats", nargs="*")
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    harness.heading("Importing")
    if options.large:
        for format in options.formats or ["chatgpt", "claude-code-transcripts"]:
            measure_large(format, 10**9)
        return
    for format in options.formats or ["mem0", "jsonl", "csv"]:
        sizes = (1, options.records // 10, options.records // 2, options.records)
        start, small, half, large = (measure(format, size) for size in sizes)
        slowdown = (large[0] - start[0]) / (small[0] - start[0]) / 10
        harness.figure(f"{format}: time a record, with ten times the records", slowdown)
        # From half way, since until then the store's page cache of 32 MiB is still filling.
        growth = (large[1] - half[1]) / (large[2] - half[2])
        harness.figure(f"{format}: memory added by the second half, per MiB of it", growth, unit="")


if __name__ == "__main__":
    main()
