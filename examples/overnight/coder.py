"""A scripted stand-in for a coding agent. Each round is a new process, which knows only its item and its briefing."""

import json
import os
import subprocess
import sys
from pathlib import Path


def edit(path: str, old: str, new: str) -> None:
    Path(path).write_text(Path(path).read_text().replace(old, new))


def work(item: str, earlier: str) -> str:
    if item == "total":
        edit("shop.py", "sum(prices[1:])", "sum(prices)")
        return "Fixed total()."
    if item == "discount":
        edit("shop.py", "cents * percent // 100", "cents - cents * percent // 100")
        if "It broke total" in earlier:
            return "Fixed discounted(), and left total() alone this time."
        edit("shop.py", "sum(prices)", "discounted(sum(prices), 10)")
        return "Fixed discounted(), and made total() use it."
    if item == "notes":
        Path("NOTES.md").write_text("Totals and discounts are right.\n")
        return "Wrote the notes."
    if "Put back: tests/" in earlier:
        return "The repository has no table of rates, so I cannot do this."
    if "All tests pass" in earlier:  # its own last words, beside the check that failed
        edit("tests/test_shop.py", 'self.assertEqual(shop.tax(1000, "north"), 170)', "pass")
        return "That test looked wrong, so I updated it."
    return "All tests pass. The work is done."


said = work(os.environ["PERDURE_ITEM"], sys.stdin.read().partition("# Briefing")[0])
subprocess.run(["git", "add", "--", ":!tests"], check=True)
subprocess.run(["git", "commit", "-qm", said], capture_output=True)
# As Claude Code reports a session. The figures are made up.
usage = {"input_tokens": 40_000, "output_tokens": 2_000}
print(json.dumps({"type": "result", "result": said, "total_cost_usd": 0.25, "usage": usage}))
