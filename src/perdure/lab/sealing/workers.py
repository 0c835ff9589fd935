"""The processes that run cells. They send rows up a pipe, and are not told where results go."""

import atexit
import json
import os
import selectors
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from perdure.errors import Error
from perdure.lab.sealing.experiment import Cell, Config, Row, find
from perdure.system.children import exit_text

_START = "from perdure.lab.sealing.workers import serve; serve()"
_OPERATORS_OWN = ("PERDURE_STORE", "PERDURE_AGENT", "PERDURE_SCOPE")


def serve() -> None:
    code = _take_orders()
    # An ordinary exit would wait for ever on the thread of a model that a cell left open.
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)


def _take_orders() -> int:
    # Private copies of both pipes, so that nothing a cell prints or reads can touch them.
    orders, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        for order in map(json.loads, orders):
            with tempfile.TemporaryDirectory(dir=order["scratch"], prefix="", ignore_cleanup_errors=True) as scratch:
                rows = list(find(order["experiment"]).run(order["config"], order["cell"], Path(scratch)))
            replies.write(json.dumps({"rows": rows}, allow_nan=False) + "\n")
    except (BrokenPipeError, KeyboardInterrupt):
        return 130
    except Exception as raised:
        if os.environ.get("PERDURE_DEBUG"):
            traceback.print_exc()
        error = raised if isinstance(raised, Error) else Error(f"{raised!r}. PERDURE_DEBUG=1 shows where")
        replies.write(json.dumps({"error": str(error), "code": error.code, "exit_code": error.exit_code}) + "\n")
        return error.exit_code
    return 0


class Workers:
    """After the `with` block, `exit_code` is the status that the system gave: the first that is not 0, if any."""

    def __init__(self, experiment: str, config: Config, jobs: int) -> None:
        self._order = {"experiment": experiment, "config": config}
        self._jobs = jobs
        self._processes: list[subprocess.Popen[bytes]] = []
        self._closing = ExitStack()
        self.exit_code = 0

    def __enter__(self) -> "Workers":
        self._order["scratch"] = self._closing.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for process in self._processes:
            if failure:
                process.terminate()
            with suppress(BrokenPipeError):
                process.__exit__(None, None, None)
            self.exit_code = self.exit_code or process.wait()
        self._closing.close()

    def results(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, list[Row]]]:
        waiting = list(reversed(cells))
        environment = {name: value for name, value in os.environ.items() if name not in _OPERATORS_OWN}
        environment["PERDURE_USER_DIR"] = "none"  # what the operator has told their own agents is no part of a trial
        busy = self._closing.enter_context(selectors.DefaultSelector())

        def assign(process: subprocess.Popen[bytes]) -> None:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):  # its death is reported when its reply is read
                process.stdin.write(json.dumps(self._order | {"cell": waiting[-1]}).encode() + b"\n")
                process.stdin.flush()
            busy.register(process.stdout, selectors.EVENT_READ, (process, waiting.pop()))

        for _ in range(min(self._jobs, len(cells))):
            command = [sys.executable, "-P", "-c", _START]
            self._processes.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            )
            assign(self._processes[-1])
        while busy.get_map():
            for ready, _ in busy.select():
                process, cell = busy.unregister(ready.fileobj).data
                line = process.stdout.readline()
                reply = json.loads(line) if line.endswith(b"\n") else {}
                if "rows" not in reply:
                    self.exit_code = process.wait()
                    raise self._failure(cell, reply)
                if waiting:
                    assign(process)
                yield cell, reply["rows"]

    def _failure(self, cell: Cell, reply: dict[str, Any]) -> Error:
        cause = reply.get("error") or f"a worker died: {exit_text(self.exit_code)}"
        error = Error(f"{cause} (in cell {' '.join(map(str, cell.values()))}; the same command resumes the run)")
        error.code, error.exit_code = reply.get("code", error.code), reply.get("exit_code", error.exit_code)
        return error
