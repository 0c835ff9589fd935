"""Helpers that many tests use."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

from perdure.system import WINDOWS, locks

import forks

ROOT = Path(__file__).parents[2]
PERDURE = [sys.executable, "-m", "perdure"]
PRINTED = {"encoding": "utf-8", "errors": "replace"} if WINDOWS else {}  # there, perdure ignores the locale
KILLED = 9 if WINDOWS else -9  # the status of a process that `os.kill(pid, 9)` ended


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(command, cwd, env=None, stdin=None, libraries=None):
    """In a real process. `forks.start` says when that is a fork, and what `libraries` does."""
    pipes = {"stdin": subprocess.DEVNULL if stdin is None else PIPE, "stdout": PIPE, "stderr": PIPE} | PRINTED
    with forks.start(
        command, libraries=libraries, cwd=cwd, env=os.environ | (env or {}), text=True, **pipes
    ) as process:
        try:
            out, err = process.communicate(stdin, timeout=600)
        finally:
            process.kill()
    return Ran(process.returncode, out, err)


def python(code, cwd, env=None, libraries=None):
    return run([sys.executable, "-c", code], cwd, env, libraries=libraries)


def mypy(path, cwd):
    """Strict mypy, one at a time and with the cache of `make lint`: checking perdure anew takes most of a minute."""
    (cache := ROOT / ".mypy_cache").mkdir(exist_ok=True)
    with locks.NativeLock.take(str(cache), "in-use", wait=3600):
        return run([sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, path], cwd, libraries=[])


def libraries_in(code):
    """The modules of large libraries that this code imports, for a fork to have loaded."""
    return re.findall(
        r"(?m)^(?:from|import) ((?:agents|langchain_core|langgraph|mcp|openai|pydantic_ai)\b[\w.]*)", code
    )


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def is_running(pid):
    import psutil

    try:
        return psutil.pid_exists(pid) and (WINDOWS or psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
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
    if WINDOWS:  # where a lock belongs to its handle
        return b"".join(
            path.read_bytes() for path in Path(store).rglob("*") if path.is_file() and "-shm" not in path.name
        )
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
