"""Actions, start-up and hooks of this tree, beside earlier commits in one run. `previous.py [COMMIT...]`.

Each commit's source is taken from git and runs on this environment's packages, on stores of its own. The default is the
last release. The work is that of `actions.py`, `startup.py` and `hooks.py`; each ratio is the median of those of the
rounds, in which the trees take turns.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import hooks
import startup

ROOT = Path(__file__).resolve().parent.parent
RELEASE, ROUNDS, STEPS, RECORDS = "f7987fd", 61, 100, 10_000
ACTING = f"""
import sys, pathlib, actions
rate = actions.perdure_rate(pathlib.Path(sys.argv[1]), {STEPS})
for _ in sys.stdin:
    print(1 / rate(), flush=True)
"""
FILLING = f"""
import corpus, perdure
with perdure.open("default", store=".perdure", embedder=None) as agent:
    agent.remember_many({{"text": text}} for text in corpus.notes({RECORDS}))
    agent.goal("The tests pass", done=[perdure.checks.Command("false", pins=["tests/**"])])
"""


def source_of(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder / "src"


def measures(source, home):
    """For one tree, each measure's name and a function that gives its seconds."""
    compileall.compile_dir(source, quiet=1)
    python = ["env", f"PYTHONPATH={source}:{ROOT / 'benchmarks'}", sys.executable, "-P", "-c"]
    (home / "app.py").write_text("pass\n")
    subprocess.run([*python, FILLING], cwd=home, check=True)
    session = hooks.Session(home)
    session.hook[: session.hook.index("hook")] = [*python, "from perdure.cli import main; main()"]
    session.edit()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    actor = subprocess.Popen([*python, ACTING, home / "acting"], **pipes)

    def act():
        print(file=actor.stdin, flush=True)
        return float(actor.stdout.readline())

    def start(program):
        began = time.perf_counter()
        subprocess.run([*python, program], cwd=home, check=True)
        return time.perf_counter() - began

    _, opening, acting = startup.PROGRAMS.values()
    return {
        "a verified action with one file check": act,
        "import perdure; open": lambda: start(opening),
        "the same, and one action": lambda: start(acting),
        "the hooks around a command": lambda: sum(session.command()),
        "the hooks around an edit": lambda: sum(session.edit()),
        "the hook for a prompt": lambda: session.send("UserPromptSubmit", prompt=next(session.spoken), session_id="b"),
        "the hook that starts a session": lambda: session.send("SessionStart", source="startup", session_id="b"),
    }


def main():
    commits = sys.argv[1:] or [RELEASE]
    harness.heading(f"Time against {commits[0]}: medians of {ROUNDS} rounds")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(dir=".") as name:  # not /tmp, which may be memory
        trees = {}
        for tree in [*commits, "this tree"]:
            (home := Path(name).resolve() / str(len(trees)) / "work").mkdir(parents=True)
            trees[tree] = measures(source_of(tree, home.parent) if tree in commits else ROOT / "src", home)
        print(f"{'':<42}{commits[0]:>12}" + "".join(f"{tree:>12}" for tree in [*trees][1:]))
        for measure in trees[commits[0]]:
            times = {tree: [] for tree in trees}
            for turn in range(ROUNDS):
                for tree in [*trees][:: -1 if turn % 2 else 1]:
                    times[tree].append(trees[tree][measure]())
            first, *others = times.values()
            ratios = (statistics.median(new / old for new, old in zip(one, first, strict=True)) for one in others)
            print(
                f"{measure:<42}{statistics.median(first) * 1000:>9.2f} ms" + "".join(f"{one:>11.2f}x" for one in ratios)
            )


if __name__ == "__main__":
    main()
