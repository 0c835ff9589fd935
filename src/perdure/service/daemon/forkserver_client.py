"""The daemon's side of the nursery, which it starts under a watchdog, and again if it has died."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from perdure.service.daemon.paths import Home
from perdure.system import children, limits

_FORK_SECONDS = 60.0


class Process(NamedTuple):
    pid: int
    exit: asyncio.Future[int]

    def kill(self) -> None:
        if not self.exit.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class Nursery:
    """One life of the fork server. `fence` stays locked until the last of its descendants is gone."""

    def __init__(self, home: Home, fence: int, log: Callable[[str], None]) -> None:
        self._link, theirs = socket.socketpair()
        self._asked: deque[asyncio.Future[Process]] = deque()
        self._living: dict[int, Process] = {}
        self._heard, self._loop = b"", asyncio.get_running_loop()
        self.has_ended = False
        command = [sys.executable, "-P", "-m", "perdure.service.daemon.forkserver", str(home.socket)]
        try:
            with theirs:
                child = children.Child(
                    command, cwd=Path.cwd(), env={}, mark=home.mark, fence=fence, stdin=theirs.fileno()
                )
        except OSError:
            self._link.close()
            raise
        self._link.setblocking(False)
        self._loop.add_reader(self._link, self._hear)
        self._gone = asyncio.Event()
        threading.Thread(target=self._keep, args=(child, log), name="perdure nursery", daemon=True).start()

    def _keep(self, child: children.Child, log: Callable[[str], None]) -> None:
        def printed(data: bytes) -> None:
            self._loop.call_soon_threadsafe(log, data.decode(errors="replace"))

        with child, contextlib.suppress(OSError):
            child.wait(limits.SECONDS, printed, printed, lambda: self.has_ended)
        self._loop.call_soon_threadsafe(self._mourn)

    def _hear(self) -> None:
        try:
            data = self._link.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._link)
            self.has_ended = True
        *lines, self._heard = (self._heard + data).split(b"\n")
        for word, number, *rest in map(bytes.split, lines):
            if word == b"exit":
                self._living.pop(int(number)).exit.set_result(int(rest[0]))
            elif word == b"pid":
                self._living[int(number)] = process = Process(int(number), self._loop.create_future())
                self._asked.popleft().set_result(process)
            else:
                self._asked.popleft().set_exception(OSError(int(number), os.strerror(int(number))))

    def _mourn(self) -> None:
        """Its whole tree is gone."""
        self.has_ended = True
        self._loop.remove_reader(self._link)
        self._link.close()
        for process in self._living.values():
            process.exit.set_result(-signal.SIGKILL)
        for asked in self._asked:
            asked.set_exception(OSError(0, "the fork server ended"))
        self._gone.set()

    async def fork(self, nonce: str) -> Process:
        self._link.sendall(f"{nonce}\n".encode())
        self._asked.append(asked := self._loop.create_future())
        if not (await asyncio.wait([asked], timeout=_FORK_SECONDS))[0]:
            self.has_ended = True
        process: Process = await asked
        return process

    async def end(self) -> None:
        self.has_ended = True
        await self._gone.wait()
