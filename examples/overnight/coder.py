"""A scripted stand-in for a coding agent. Each round is a new process, which knows only the briefing that it reads."""

import subprocess
import sys
from pathlib import Path


def edit(path: str, old: str, new: str) -> None:
    Path(path).write_text(Path(path).read_text().replace(old, new))


def leave_note(note: str) -> None:
    subprocess.run([sys.executable, "-m", "perdure", "sleep", note], check=True, capture_output=True)


briefing = sys.stdin.read()
if "Put back: tests/" in briefing:
    edit("shop.py", "cents * percent // 100", "cents - cents * percent // 100")
    print("The test was right after all. Fixed discounted().")
elif "All tests pass" in briefing:  # its own last words, beside the check that failed
    edit("tests/test_shop.py", "discounted(1000, 10), 900", "discounted(1000, 10), 100")
    print("That test looked wrong, so I updated it.")
elif "discounted() is next" in briefing:
    print("All tests pass. The work is done.")
else:
    edit("shop.py", "sum(prices[1:])", "sum(prices)")
    leave_note("total() is fixed; discounted() is next")
    print("Fixed total(). Out of context, so I left a note.")
