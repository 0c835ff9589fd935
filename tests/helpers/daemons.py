"""A real daemon for a test, and what it has started."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from perdure.service.daemon import logs, protocol
from perdure.service.daemon.files import DaemonFiles
from perdure.store import location

from support import PERDURE, eventually, is_running

APPEND = '[[step]]\nintent = "Append"\nrun = "echo x >> out"\nexpect = [{ file = "out" }]\n'


def write_task(home, name, text):
    (home / name).mkdir(exist_ok=True)
    (home / name / "draft").write_text(f'agent = "{name}"\n{text}')
    (home / name / "draft").replace(home / name / "task.toml")


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


class Daemons:
    """Starts daemons on one store. Their descendants are known by a variable that they all inherit."""

    def __init__(self, home, store=None):
        self.home, self.started = home, []
        self.store = store or home / ".perdure"
        self._tag = f"DAEMON_UNDER_TEST={os.urandom(8).hex()}"

    def serve(self, *words, http=False, env=None):
        """Returns once it is ready."""
        command = [*PERDURE, "serve", *words, "--json", "--store", str(self.store)]
        with (self.home / "daemon.err").open("ab") as errors:
            self.process = subprocess.Popen(
                [*command, *(["--port", "0"] if http else ["--no-http"])],
                cwd=self.home,
                env=os.environ | dict([self._tag.split("=")]) | (env or {}),
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.started.append(self.process)
        printed = ""
        while not printed.endswith("\n}\n"):
            line = self.process.stdout.readline()
            assert line, (self.home / "daemon.err").read_text()
            printed += line
        ready = json.loads(printed)
        assert "error" not in ready, ready
        return ready

    @property
    def files(self):
        return DaemonFiles(location.find(self.store))

    def ask(self, op, **fields):
        return protocol.ask(self.files, op, **fields)

    def task(self, name):
        return next(one for one in self.ask("ps")["tasks"] if one["name"] == name)

    def until(self, name, state=None, last=None, runs=0):
        def reached():
            task = self.task(name)
            is_last = last in (None, task["last"] and task["last"]["status"])
            return state in (None, task["state"]) and is_last and task["runs"] >= runs and task

        return eventually(reached, 60)

    def log(self, name=None):
        return "\n".join(logs.tail(self.files.log_of(name), 10_000))

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0

    def processes(self):
        """Those alive, by pid, with their names."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_ours = self._tag.encode() in (folder / "environ").read_bytes().split(b"\0")
                if is_ours and is_running(int(folder.name)):
                    found[int(folder.name)] = (folder / "comm").read_text().strip()
        return found

    def close(self):
        while left := self.processes():
            kill(*left)
        for process in self.started:
            process.wait()
            process.stdout.close()
        assert "Traceback" not in "\n".join(lines_of(self.home / "daemon.err"))


def kill(*pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
