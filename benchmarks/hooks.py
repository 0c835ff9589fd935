"""Whole hook processes beside `python -c pass`, on a store of 100,000 records. `hooks.py N` uses N records.

With `--repository`, they run in a git repository of 10,000 files instead, with 2,000 memories anchored in as many of
them. Five more are about the file that is edited.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import perdure
from perdure import checks
from perdure.integrations.hosts.install import program

import corpus
import harness

ROUNDS, FILES, ANCHORED = 31, 10_000, 2_000
MODELS = ("onnxruntime", "tokenizers", "numpy", "pydantic_ai")


class Session:
    """Claude Code's events, as it sends them, through the command that `perdure install` writes."""

    def __init__(self, home):
        self.home, self.numbers, self.spoken = home, itertools.count(), iter(corpus.questions(4 * ROUNDS))
        self.hook = [*program(), "hook", "claude-code", "--store", str(home / ".perdure"), "--workspace", str(home)]

    def run(self, command, given=""):
        started = time.perf_counter()
        done = subprocess.run(command, input=given, text=True, capture_output=True, check=True)
        seconds = time.perf_counter() - started
        assert "systemMessage" not in done.stdout, done.stdout
        self.loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        return seconds

    def send(self, name, **fields):
        return self.run(
            self.hook, json.dumps({"hook_event_name": name, "session_id": "s", "cwd": str(self.home)} | fields)
        )

    def tool(self, name, given, effect=int, ending="PostToolUse", **fields):
        call = {"tool_name": name, "tool_input": given, "tool_use_id": f"call{next(self.numbers)}"}
        before = self.send("PreToolUse", **call)
        effect()
        return before, self.send(ending, **call, **fields)

    def command(self, **ending):
        return self.tool("Bash", {"command": f"pytest -q -k case{next(self.numbers)} 2>&1 | tail"}, **ending)

    def edit(self):
        file = self.home / "app.py"
        old, new = file.read_text(), f"def total(items):\n    return sum(items) + {next(self.numbers)}\n"
        return self.tool(
            "Edit", {"file_path": str(file), "old_string": old, "new_string": new}, lambda: file.write_text(new)
        )


def fill_repository(home, agent):
    for number in range(FILES):
        (file := home / f"package{number // 100}" / f"module{number}.py").parent.mkdir(exist_ok=True)
        file.write_text("".join(f"def step_{number}_{n}(x):\n    return x + {n}\n\n\n" for n in range(20)))
    who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for words in (["init", "-q"], ["add", "-A"], [*who, "commit", "-qm", "Start"]):
        subprocess.run(["git", *words], cwd=home, check=True)
    for number in range(0, FILES, FILES // ANCHORED):
        text = f"step_{number}_3() in package{number // 100}/module{number}.py adds three"
        assert agent.remember(text, anchor=True).anchors
    for text in corpus.notes(5):
        agent.remember(f"app.py: {text}", anchor=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="?", type=int, default=100_000)
    parser.add_argument("--repository", action="store_true")
    options = parser.parse_args()
    size = f"{FILES:,} files and {ANCHORED:,} anchored" if options.repository else f"{options.records:,}"
    harness.heading(f"Hooks with {size} records: medians of {ROUNDS} rounds")
    for name in ("PYTHONDONTWRITEBYTECODE", "PERDURE_EMBEDDER"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "app.py").write_text("pass\n")
        with perdure.open("default", store=home / ".perdure", embedder=None) as agent:
            if options.repository:
                fill_repository(home, agent)
            else:
                agent.remember_many({"text": text} for text in corpus.notes(options.records))
            agent.goal("The tests pass", done=[checks.Command("false", pins=["tests/**"])])
        session = Session(home)
        session.edit()  # takes the turn's checkpoint
        aside = {"session_id": "another"}  # so that the first session's turn goes on
        measures = {
            "python -c pass": lambda: session.run([sys.executable, "-c", "pass"]),
            "before a command": lambda: session.command()[0],
            "after a command": lambda: session.command()[1],
            "after a failed command": lambda: session.command(ending="PostToolUseFailure", error="Exit code 1")[1],
            "before an edit": lambda: session.edit()[0],
            "after an edit": lambda: session.edit()[1],
            "start": lambda: session.send("SessionStart", source="startup", **aside),
            "prompt": lambda: session.send("UserPromptSubmit", prompt=next(session.spoken), **aside),
            "before compaction": lambda: session.send("PreCompact", trigger="auto"),
            "stop": lambda: session.send("Stop", permission_mode="plan"),  # without the goal's own command
        }
        times = harness.interleaved(ROUNDS, **measures)
        os.environ["PYTHONPROFILEIMPORTTIME"] = "1"
        loaded = set()
        for measure in measures.values():
            measure()
            loaded |= session.loaded.intersection(MODELS)
    bare = times["python -c pass"]
    for name, seconds in times.items():
        print(f"{name:<40}{seconds * 1000:>8.1f} ms{seconds / bare:>8.2f}x")
    print()
    slowest = max(seconds for name, seconds in times.items() if name.endswith(("command", "edit")))
    harness.figure("slowest per-tool hook / python -c pass", slowest / bare)
    harness.figure("start hook / python -c pass", times["start"] / bare)
    harness.figure("model libraries loaded", len(loaded), unit="")


if __name__ == "__main__":
    main()
