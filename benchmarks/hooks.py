"""Whole hook processes beside `python -c pass`, on a store of 100,000 records. `hooks.py N` uses N records."""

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

ROUNDS = 31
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


def main():
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    harness.heading(f"Hooks with {size:,} records: medians of {ROUNDS} rounds")
    for name in ("PYTHONDONTWRITEBYTECODE", "PERDURE_EMBEDDER"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "app.py").write_text("pass\n")
        with perdure.open("default", store=home / ".perdure", embedder=None) as agent:
            agent.remember_many({"text": text} for text in corpus.notes(size))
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
