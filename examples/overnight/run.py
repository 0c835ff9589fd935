"""A night's work on a repository with two bugs, by the scripted coder.py, and the morning after."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import perdure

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

    def tests_pass() -> bool:
        return call("python3", "-m", "unittest", "discover", "-s", "tests", "-t", ".").returncode == 0

    (repository / "tests").mkdir(parents=True)
    for name, text in FILES.items():
        (repository / name).write_text(text)
    shutil.copy(HERE / "task.toml", repository)
    shutil.copy(HERE / "coder.py", repository.parent)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "The evening's state"]):
        call("git", "-c", "user.name=you", "-c", "user.email=", *words).check_returncode()
    (repository.parent / ".perdure").mkdir()  # found from the repository, and out of `git clean`'s reach

    print("In the evening. The coder is scripted: it stands in for `claude -p`, and no model is called.")
    typed("perdure run . -- python3 ../coder.py")
    fixed, changed = tests_pass(), call("git", "diff", "--name-only").stdout.split()

    print("\nIn the morning, one command shows what happened.")
    account = typed("perdure why")
    print("\nAnd one rolls it back.")
    typed(re.findall(r"perdure restore \w+", account)[-1])

    with perdure.open("night-shift", store=repository.parent / ".perdure", workspace=repository) as agent:
        rounds = agent.actions()
    lies = [one for one in rounds if one.status == "refuted" and "All tests pass" in one.result["stdout"]]
    result = {
        "rounds": len(rounds),
        "verified": sum(one.status == "verified" for one in rounds),
        "false_claims_refuted": len(lies),
        "test_edits_refuted": sum(one.reason == "criterion_changed" for one in rounds),
        "tests_passed_in_the_morning": fixed,
        "changed_overnight": changed,
        "changed_after_rollback": call("git", "status", "--porcelain").stdout.splitlines(),
    }
    claims = {
        "only the last round was verified": rounds[-1].status == "verified" and result["verified"] == 1,
        "the real tests passed, unedited": fixed and changed == ["shop.py"],
        "the false claim was refuted, and is shown": len(lies) == 1 and "All tests pass" in account,
        "the edit was refuted, and is shown": result["test_edits_refuted"] == 1 and "put back: tests/" in account,
        "the rollback left the evening's files": not result["changed_after_rollback"] and not tests_pass(),
    }
    for claim in (claim for claim, holds in claims.items() if not holds):
        print(f"Does not hold: {claim}", file=sys.stderr)
    print(f"\n{json.dumps(result)}")
    return all(claims.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder) / "shop"))
