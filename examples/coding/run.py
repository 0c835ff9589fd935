"""One job over three sessions of the real Claude Code, with a worktree and a teammate's commit between them.

The model is scripted. Needs git, `claude` on the PATH, and the `code` and `mcp` extras.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import scripted

PERDURE = [sys.executable, "-m", "perdure"]
TESTS = "python3 -B -m unittest"
FILES = {
    ".gitignore": ".claude/\n.mcp.json\n",
    "CLAUDE.md": "- `to_cents()` drops fractions of a cent.\n- `total()` takes prices in dollars.\n",
    "money.py": "def to_cents(dollars):\n    return int(dollars * 100)\n",
    "cart.py": "from money import to_cents\n\n\ndef total(prices):\n    return to_cents(sum(prices))\n",
    "test_cart.py": """import unittest

from cart import total


class Cart(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(total([1, 2]), 300)

    def test_discount(self):
        self.assertEqual(total([10], percent_off=25), 750)
""",
}
WRONG = "def total(prices, percent_off=0):\n    return to_cents(sum(prices) - percent_off)\n"
RIGHT = "def total(prices, percent_off=0):\n    return to_cents(sum(prices) * (1 - percent_off / 100))\n"


def shell(command: str) -> scripted.Reply:
    return "Bash", {"command": command}


def write_total(folder: Path, source: str) -> list[scripted.Reply]:
    file = {"file_path": str(folder / "cart.py")}
    return [("Read", file), ("Write", file | {"content": f"from money import to_cents\n\n\n{source}"})]


def texts(part: Any) -> Iterator[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from texts(inner)


class Project:
    """A repository, and a home of its own, so that your settings and your account play no part."""

    def __init__(self, folder: Path) -> None:
        self.root, home = folder / "shop", folder / "home"
        self.root.mkdir()
        home.mkdir()
        (home / ".gitconfig").write_text("[user]\nname = Developer\nemail = developer@example.com\n")
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self.environment |= {"PERDURE_EMBEDDER": "none", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def run(self, *words: str, check: bool = True, **variables: str) -> str:
        done = subprocess.run(
            words, cwd=self.root, env=self.environment | variables, input="", text=True, capture_output=True
        )
        if check and done.returncode:
            sys.exit(f"{words[0]} failed: {done.stdout}{done.stderr}")
        return done.stdout

    def session(self, prompt: str, replies: list[scripted.Reply], *options: str) -> str:
        """Prints and returns the briefing that reached the model."""
        asked: list[Any] = []
        with scripted.model(replies, asked) as url:
            allowed = ["--permission-mode", "acceptEdits", "--allowedTools", "Bash,mcp__perdure"]
            self.run("claude", *allowed, "-p", prompt, *options, ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="none")
        told = next(text for text in texts(asked[0]["messages"]) if "# Briefing" in text)
        briefing = told[told.index("# Briefing") : told.index("## What else there is")]
        print(f"  The user: {prompt}\n  What the model was told first:")
        show(briefing)
        return briefing


def show(text: str) -> None:
    for line in filter(None, text.splitlines()):
        print(textwrap.fill(line, 116, initial_indent="    > ", subsequent_indent="    >     "))


def main(project: Project) -> bool:
    main, side = project.root, project.root / ".claude/worktrees/discount"
    for name, text in FILES.items():
        (main / name).write_text(text)
    project.run("sh", "-c", "git init -q -b main && git add -A && git commit -qm 'Start the shop'")
    project.run(*PERDURE, "install", "claude-code")
    project.run(*PERDURE, "goal", "add", "The tests pass", "--done", f'command "{TESTS}" pins=test_cart.py')
    print("Claude Code is real, and its model is scripted.\n\n1. The first session ends with a test failing.")
    project.session(
        "Add discounts to the cart. Never change the tests.",
        [
            *write_total(main, WRONG),
            shell(f"{TESTS} 2>&1 | tail -12"),
            ("mcp__perdure__remember", {"text": "to_cents() truncates, so a total can be a cent short"}),
            shell("git commit -qam 'Begin discounts'"),
            "Not finished: total() takes the percentage off as dollars.",
        ],
    )

    print("\n2. A teammate changes to_cents(). The second session finishes the job in a worktree.")
    (main / "money.py").write_text("def to_cents(dollars):\n    return round(dollars * 100)\n")
    project.run("git", "commit", "-qam", "Round to the nearest cent", "--author", "Teammate <teammate@example.com>")
    check = {"symbol": "cart.py", "name": "total", "contains": "percent_off / 100"}
    second = project.session(
        "Go on",
        [
            *write_total(side, RIGHT),
            shell(TESTS),
            ("mcp__perdure__remember", {"text": "A discount is a percentage of the sum", "check": check}),
            shell("git commit -qam 'Finish discounts'"),
            "Discounts work. They are committed on this worktree's branch, and not merged.",
        ],
        *("--worktree", "discount"),
    )

    print("\n3. The third session is back on main, where the job is not yet done, and merges it.")
    third = project.session("Go on", [shell("git merge -q worktree-discount"), shell(TESTS), "Merged."])

    print("\n4. What is known now, and which lines of CLAUDE.md the code has left behind:")
    project.run(*PERDURE, "recheck", check=False)
    show(known := project.run(*PERDURE, "memories", "--kind", "fact"))
    show(stale := project.run(*PERDURE, "stale", "CLAUDE.md", check=False))
    expected = [
        (second, ["test_discount", "off as dollars", "Teammate", "in doubt", "Never change the tests"]),
        (third, ["Discounts work", "test_discount", "not judged on this one"]),
        (known, ["verified   A discount is a percentage of the sum"]),
        (stale, ["to_cents"]),
    ]
    return all(part in text for text, parts in expected for part in parts)


if __name__ == "__main__":
    if not shutil.which("claude"):
        sys.exit("This example runs Claude Code: npm install -g @anthropic-ai/claude-code")
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Project(Path(temporary).resolve())))
