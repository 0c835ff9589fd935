"""The fork server. It has perdure loaded, one thread and no store open, so a worker costs one safe fork.

Its standard input is a socket to the daemon, which sends a launch nonce a line. It answers each with `pid N` or
`error ERRNO`, and tells of each worker's end with `exit N CODE`. When the socket closes it ends all its descendants.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from perdure.authority.context import open_context
from perdure.errors import Error
from perdure.loop import runner
from perdure.loop import task as tasks
from perdure.loop.reports import Progress
from perdure.loop.runner import Choices
from perdure.service.daemon import worker
from perdure.store import location
from perdure.system import watchdog

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_prctl = ctypes.CDLL(None).prctl
# What perdure imports on first use, and most runs use.
_PRELOADED = ("selectors", "shlex", "subprocess", "cronsim", "zoneinfo", "httpx2")
_WARM_UP_TASK = """
every = "1h"
vars = { name = "task.toml" }
step = [{ intent = "Read ${name}", expect = [{ file = "${name}", contains = "step", fact = "task" }] }]
"""


def main(socket_path: Path) -> None:
    daemon = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _prctl(_PR_SET_NAME, b"perdure-nursery", 0, 0, 0)
    watchdog.adopt_orphans()
    wakeups = watchdog.signals_as_bytes()
    for name in _PRELOADED:
        import_module(name)
    with contextlib.suppress(OSError, Error):
        _warm_up()
    gc.freeze()  # or each worker's collector would copy every page that it shares with us
    try:
        with contextlib.suppress(ConnectionError):
            _serve(daemon, wakeups, socket_path)
    finally:
        watchdog.end_descendants()


def _warm_up() -> None:
    """Much is compiled on first use. One run in a store that is thrown away does that once, for every worker."""
    with tempfile.TemporaryDirectory(prefix="perdure-") as folder:
        Path(folder, "task.toml").write_text(_WARM_UP_TASK)
        task = tasks.load(folder)
        place = location.Location(task.workspace / "store")
        ctx = open_context("warm-up", place, task.workspace, "operator", None)
        with contextlib.closing(ctx.store):
            worker.ending_of(runner.carry_out(ctx, task, Choices(), Progress()))


def _serve(daemon: int, wakeups: int, socket_path: Path) -> None:
    workers: set[int] = set()
    heard, parent = b"", os.getpid()
    while True:
        ready = watchdog.ready([daemon, wakeups])
        if wakeups in ready and watchdog.told_to_stop(wakeups):
            return
        for pid, code in watchdog.reap()[0].items():
            if pid in workers:
                workers.remove(pid)
                with contextlib.suppress(OSError):  # what a function tool started, with no watchdog
                    os.killpg(pid, signal.SIGKILL)
                os.write(daemon, b"exit %d %d\n" % (pid, code))
        if daemon not in ready:
            continue
        if not (data := os.read(daemon, 4096)):
            return
        *nonces, heard = (heard + data).split(b"\n")
        while nonces:
            nonce = nonces.pop(0).decode()
            try:
                pid = os.fork()
            except OSError as error:
                os.write(daemon, b"error %d\n" % (error.errno or 0))
                continue
            if not pid:
                _become_worker(parent, [daemon, wakeups], socket_path, nonce)
            workers.add(pid)
            os.write(daemon, b"pid %d\n" % pid)


def _become_worker(parent: int, inherited: list[int], socket_path: Path, nonce: str) -> NoReturn:
    code = 70
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        _prctl(_PR_SET_NAME, b"perdure-worker", 0, 0, 0)
        for descriptor in (*inherited, signal.set_wakeup_fd(-1)):
            os.close(descriptor)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if os.getppid() == parent:
            worker.main(socket_path, nonce)
            code = 0
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(code)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
