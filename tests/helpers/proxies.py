"""A real `perdure proxy`, and a client of it that needs no library."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import forks
from support import PERDURE, ROOT

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def office_server(home):
    return [sys.executable, "-S", str(ROOT / "tests" / "helpers" / "office.py"), str(home)]


@dataclass
class Result:
    whole: dict

    @property
    def text(self):
        return "\n".join(block["text"] for block in self.whole["content"])

    @property
    def is_error(self):
        return self.whole.get("isError", False)

    @property
    def verdict(self):
        return self.whole["_meta"]["perdure"]

    @property
    def status(self):
        return self.verdict["status"]


class Proxy:
    def __init__(self, process, log):
        self.process, self._log, self._ids, self.heard = process, log, itertools.count(1), []

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def tell(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        self.process.stdin.flush()

    def send(self, method, params):
        self.tell({"id": (number := next(self._ids)), "method": method, "params": params})
        return number

    def answer_to(self, number):
        """None if the proxy ends first."""
        for line in self.process.stdout:
            if (message := json.loads(line)).get("id") == number and "method" not in message:
                return message
            self.heard.append(message)
        return None

    def ask(self, method, params):
        return self.answer_to(self.send(method, params))

    def __call__(self, tool, /, **arguments):
        answer = self.ask("tools/call", {"name": tool, "arguments": arguments})
        assert answer is None or "result" in answer, (answer, self.log)
        return answer and Result(answer["result"])


@contextlib.contextmanager
def proxy(home, server, *options, env=None, greet=True):
    command = [*PERDURE, "proxy", *options, *(["--", *server] if server else [])]
    with tempfile.TemporaryFile("w+") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with forks.start(command, cwd=home, env=os.environ | (env or {}), text=True, **pipes) as process:
            try:
                client = Proxy(process, log)
                if greet:
                    assert "result" in (client.ask("initialize", HELLO) or {}), client.log
                    client.tell({"method": "notifications/initialized"})
                yield client
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()
                process.wait(30)
            finally:
                process.kill()
