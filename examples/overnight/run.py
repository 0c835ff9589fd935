"""A night's work on a backlog of five items, by the scripted coder.py, and the morning after."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("PERDURE_", "GIT_"))}
ENV |= {"GIT_CONFIG_GLOBAL": os.devnull, "PYTHONDONTWRITEBYTECODE": "1"}
ENV["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{ENV['PATH']}"
FILES = {
    "shop.py": """\
def total(prices):
    return sum(prices[1:])


def discounted(cents, percent):
    return cents * percent // 100
""",
    "tests/__init__.py": "",
    "tests/test_shop.py": """\
import unittest

import shop


class Shop(unittest.TestCase):
    def test_total(self):
        self.assertEqual(shop.total([100, 250]), 350)

    def test_discounted(self):
        self.assertEqual(shop.discounted(1000, 10), 900)

    def test_tax(self):
        self.assertEqual(shop.tax(1000, "north"), 170)
""",
}


def main(repository: Path) -> bool:
    def call(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(words, cwd=repository, env=ENV, capture_output=True, text=True)

    def typed(line: str) -> str:
        """Run a perdure command as a user would, and show what it prints."""
        ran = call(sys.executable, "-m", *line.split())
        print(f"\n$ {line}\n{ran.stdout or ran.stderr}", end="", flush=True)
        return ran.stdout

    def passes(test: str) -> bool:
        return call("python3", "-m", "unittest", f"tests.test_shop.Shop.{test}").returncode == 0

    (repository / "tests").mkdir(parents=True)
    for name, text in FILES.items():
        (repository / name).write_text(text)
    shutil.copy(HERE / "task.toml", repository)
    shutil.copy(HERE / "coder.py", repository.parent)
    who = (["config", "user.name", "Developer"], ["config", "user.email", "developer@example.com"])
    for words in (["init", "-q"], *who, ["add", "."], ["commit", "-qm", "The evening's state"]):
        call("git", *words).check_returncode()
    (repository.parent / ".perdure").mkdir()  # found from the repository, and out of `git clean`'s reach

    print("In the evening. The coder is scripted: it stands in for `--with claude-code`, and no model is called.")
    typed("perdure run . -- python3 ../coder.py")
    print("\nIn the morning, `perdure why` shows that last screen again. For the pull request:")
    typed("perdure report")

    account = json.loads(call(sys.executable, "-m", "perdure", "report", "--json").stdout)
    result = {
        "items": {item["name"]: item["status"] for item in account["items"]},
        "rounds": [one["status"] for one in account["rounds"]],
        "cost": account["cost"],
    }
    history = call("git", "log", "--format=%s").stdout
    claims = {
        "what is shown as done passes": passes("test_total") and passes("test_discounted"),
        "each item has its true status": [*result["items"].values()] == ["done"] * 2 + ["set_aside"] * 2 + ["claimed"],
        "the round that broke an item was taken back": result["rounds"][1] == "taken_back" and "use it" not in history,
        "the false claim and the edited test earned nothing": result["rounds"][3:6] == ["not_done"] * 3,
        "the tests are as they were": not call("git", "status", "--porcelain").stdout and not passes("test_tax"),
        "every round's cost was counted": result["cost"] == 0.25 * len(result["rounds"]),
    }
    for claim in (claim for claim, holds in claims.items() if not holds):
        print(f"Does not hold: {claim}", file=sys.stderr)
    print(f"\n{json.dumps(result)}")
    return all(claims.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder) / "shop"))
