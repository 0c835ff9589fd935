"""What one default wake finds among many facts, how its time grows, and what a recheck adds to `recall`.

Each store has facts about files, one file each, and 100 about a local service that takes 50 ms to answer. A hundred of
the files and all of the answers change before each wake. The peer is the last release, on stores of its own.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import perdure
from perdure.checks import File, Http

import corpus
import harness

SIZES, CHANGES, ROUNDS = (10_000, 100_000), 100, 5


class Service(BaseHTTPRequestHandler):
    """`/N` answers with the service's version, slowly once that is above 0."""

    version = 0

    def do_GET(self):
        time.sleep(0.05 if Service.version else 0)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(Service.version).encode())

    def log_message(self, *_):
        pass


def fill(agent, files, url):
    for n in range(files):
        Path(f"{n}.txt").write_text("0")
    notes = enumerate(corpus.notes(files))
    agent.remember_many({"text": text, "key": f"file{n}", "check": File(f"{n}.txt")} for n, text in notes)
    agent.remember_many({"text": f"Answer {n}", "key": f"url{n}", "check": Http(f"{url}/{n}")} for n in range(CHANGES))


def wake(agent, files, version):
    """Its seconds, and how many of the changed files and answers it found."""
    changed = random.Random(version).sample(range(files), CHANGES)
    for n in changed:
        Path(f"{n}.txt").write_text(str(version))
    began = time.perf_counter()
    agent.wake()
    seconds = time.perf_counter() - began
    keys = [f"file{n}" for n in changed], [f"url{n}" for n in range(CHANGES)]
    return seconds, *(sum(agent.get(key).value == str(version) for key in some) for some in keys)


def recall_times(agent):
    questions = corpus.questions(50)

    def measure(**options):
        began = time.perf_counter()
        found = [one for question in questions for one in agent.recall(question, **options)]
        assert found and all(one.rechecked == bool(options) for one in found if one.key.startswith("file"))
        return (time.perf_counter() - began) / len(questions)

    return harness.interleaved(21, plain=measure, rechecked=lambda: measure(recheck=True))


def in_a_new_process(source, home, *words):
    environment = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, __file__, *map(str, words)]
    return json.loads(subprocess.run(command, cwd=home, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def main():
    import previous  # not at the top: the steps also run on 0.1.0, which lacks what this imports

    harness.heading("Rechecks")
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), Service)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        release, tree = previous.source_of(previous.RELEASE, Path(folder)), previous.ROOT / "src"
        stores = [(previous.RELEASE, release, SIZES[0]), *(("this tree", tree, size) for size in SIZES)]
        for name, source, size in stores:
            (home := Path(folder, f"{name} {size}")).mkdir()
            in_a_new_process(source, home, "fill", size, f"http://127.0.0.1:{server.server_port}")
        wakes = {store: [] for store in stores}
        for Service.version in range(1, ROUNDS + 1):
            for name, source, size in stores:
                found = in_a_new_process(source, Path(folder, f"{name} {size}"), "wake", size, Service.version)
                wakes[name, source, size].append(found)
        medians = []
        for (name, _, size), rounds in wakes.items():
            seconds, files, answers = zip(*rounds, strict=True)
            medians.append(sorted(seconds)[ROUNDS // 2])
            print(f"{name}, {size:,} files: first wake {seconds[0]:.2f} s, median {medians[-1]:.2f} s;", end=" ")
            print(f"changed files found {files}, changed answers found {answers}")
        harness.figure(f"A wake with {SIZES[1]:,} files, beside {SIZES[0]:,}", medians[2] / medians[1])
        times = in_a_new_process(tree, Path(folder, f"this tree {SIZES[0]}"), "recall")
        print(f"recall: {times['plain'] * 1000:.2f} ms, and {times['rechecked'] * 1000:.2f} ms with recheck=True")
        harness.figure("recall with a recheck of ten files, beside none", times["rechecked"] / times["plain"])


def step(name, *words):
    with perdure.open("bench", store=".perdure", embedder=None) as agent:
        if name == "fill":
            return fill(agent, int(words[0]), words[1])
        return wake(agent, *map(int, words)) if name == "wake" else recall_times(agent)


if __name__ == "__main__":
    print(json.dumps(step(*sys.argv[1:]))) if sys.argv[1:] else main()
