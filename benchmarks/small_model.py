"""How often SmolLM2-360M, behind llama.cpp, finishes a three-step task under `perdure run`.

Each try has its own words and files, decodes greedily, and gets 12 rounds. The task offers the
four file tools. The script itself then reads the files. It needs `llama-server` on PATH, and
`python tests/helpers/llama.py`.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from perdure import loop

import harness

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
import llama

NAMES = ["city", "fruit", "name", "notes", "owner", "pet", "plan", "river", "status", "title"]
WORDS = ["amber", "copper", "falcon", "harbor", "lemon", "maple", "orbit", "ready", "tiger", "violet"]


def attempt(folder, url, seed, tools):
    chance = random.Random(seed)
    wanted = dict(zip((f"{name}.txt" for name in chance.sample(NAMES, 3)), chance.sample(WORDS, 3), strict=True))
    folder.mkdir()
    steps = ", ".join(f'{name} containing "{word}"' for name, word in wanted.items())
    done = ", ".join(f'{{ file = "{name}", equals = "{word}" }}' for name, word in wanted.items())
    (folder / "task.toml").write_text(
        f"goal = 'Create three files: {steps}.'\ndone = [{done}]\n"
        + (f"tools = {tools}\n" if tools else "")
        + "[model]\ntemperature = 0\nmax_tokens = 120\n"
    )
    report = loop.run(folder, model=url, max_rounds=12)
    holds = all(
        (folder / name).is_file() and (folder / name).read_text().removesuffix("\n") == word
        for name, word in wanted.items()
    )
    assert holds == (report.status == "done"), "perdure and the files disagree"
    usage = report.usage
    cached = f"{usage.cached_tokens:,} of {usage.input_tokens:,} input tokens cached"
    print(f"seed {seed}: {report.status} in {usage.rounds} rounds; {cached}", flush=True)
    return holds


def main(tries, first_seed, every_tool):
    harness.heading("A three-step task by SmolLM2-360M-Instruct", "pydantic-ai-slim")
    tools = None if every_tool else ["read", "write", "edit", "delete"]
    with tempfile.TemporaryDirectory() as temporary, llama.serve(temporary) as server:
        seeds = range(first_seed, first_seed + tries)
        finished = sum(attempt(Path(temporary) / str(seed), server.url, seed, tools) for seed in seeds)
    harness.figure(f"share finished, {finished} of {tries}", finished / tries, unit="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--every-tool", action="store_true", help="offer all the built-in tools")
    arguments = parser.parse_args()
    main(arguments.tries, arguments.first_seed, arguments.every_tool)
