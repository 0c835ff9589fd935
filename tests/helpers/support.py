"""Helpers that many tests use."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PERDURE = [sys.executable, "-m", "perdure"]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(command, cwd, env=None, stdin=None):
    done = subprocess.run(
        [*map(str, command)],
        cwd=cwd,
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
    )
    return Ran(done.returncode, done.stdout, done.stderr)


def python(code, cwd, env=None):
    return run([sys.executable, "-c", code], cwd, env)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


def store_bytes(store):
    """Every byte of every file in a store. Read by another process, since closing a database drops one's locks.

    Of a store in PostgreSQL, every cell of every table.
    """
    from perdure.store import location

    if isinstance((place := location.find(store)).address, str):
        with closing(place.open(read_only=True)) as opened:
            rows = [row for table in opened.tables() for row in opened.query(f"SELECT * FROM {table}")]
        return b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for row in rows for cell in row)
    command = ["find", str(store), "-type", "f", "-exec", "cat", "{}", "+"]
    return subprocess.run(command, capture_output=True, check=True).stdout


class Appender:
    """A tool whose every call leaves a line, so that a doubled effect shows."""

    def __init__(self, path, line="sent"):
        self.path, self.line = path, line

    def __call__(self):
        with self.path.open("a") as file:
            file.write(self.line + "\n")

    @property
    def calls(self):
        return len(self.path.read_text().splitlines()) if self.path.exists() else 0


def fail():
    raise RuntimeError("boom")
