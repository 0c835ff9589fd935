"""Workers as the daemon sees them: launched, bound, listened to, and ended if they hang or will not stop.

They come from the fork server, which the daemon starts under a watchdog, and again if it has died.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from perdure.errors import Error, Unbound
from perdure.service.daemon import protocol
from perdure.service.daemon.files import DaemonFiles
from perdure.service.daemon.protocol import Assignment, Ending, Peer
from perdure.system import children, clock, limits

_FORK_SECONDS = 60.0
_SILENT_SECONDS = 30.0
_LAST_WORDS_SECONDS = 5.0


class Process(NamedTuple):
    pid: int
    exit: asyncio.Future[int]

    def kill(self) -> None:
        if not self.exit.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class ForkServer:
    """One life of the fork server. `fence` stays locked until the last of its descendants is gone."""

    def __init__(self, files: DaemonFiles, fence: int, log: Callable[[str], None]) -> None:
        self._link, theirs = socket.socketpair()
        self._asked: deque[asyncio.Future[Process]] = deque()
        self._living: dict[int, Process] = {}
        self._heard, self._loop = b"", asyncio.get_running_loop()
        self.has_ended = False
        command = [sys.executable, "-P", "-m", "perdure.service.daemon.forkserver", str(files.socket)]
        try:
            with theirs:
                child = children.start(
                    command, cwd=Path.cwd(), env={}, mark=files.mark, fence=fence, stdin=theirs.fileno()
                )
        except OSError:
            self._link.close()
            raise
        self._link.setblocking(False)
        self._loop.add_reader(self._link, self._receive)
        self._gone = asyncio.Event()
        threading.Thread(target=self._wait_for, args=(child, log), name="perdure fork server", daemon=True).start()

    def _wait_for(self, child: children.Child, log: Callable[[str], None]) -> None:
        def printed(data: bytes) -> None:
            self._loop.call_soon_threadsafe(log, data.decode(errors="replace"))

        with child, contextlib.suppress(OSError):
            child.wait(limits.SECONDS, printed, printed, lambda: self.has_ended)
        self._loop.call_soon_threadsafe(self._on_exit)

    def _receive(self) -> None:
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

    def _on_exit(self) -> None:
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


@dataclass(kw_only=True, eq=False)
class Worker:
    assignment: Assignment
    hung_after: float
    log: Callable[[str, bool], None]
    started: Callable[[str, str | None], None] = lambda *_: None

    process: Process | None = None
    heard_at: float = field(default_factory=time.monotonic)
    stop_by: float | None = None
    _forked: asyncio.Event = field(default_factory=asyncio.Event)
    _hung_up: asyncio.Event = field(default_factory=asyncio.Event)
    _writer: asyncio.StreamWriter | None = None
    _ending: Ending | None = None
    _silent_beats: int = 0  # counted, not timed: a daemon that was itself suspended blames nobody
    _quiet: float = 0

    def stop(self, grace: float) -> None:
        """It ends after its tick. If that takes longer than `grace`, it is killed."""
        self.stop_by = min(time.monotonic() + grace, self.stop_by or float("inf"))
        self._tell(protocol.encode(op="stop"))
        if not grace and self.process:
            self._kill(self.process)

    def _tell(self, message: bytes) -> None:
        if self._writer is not None and not self._writer.is_closing():
            self._writer.write(message)

    def _kill(self, process: Process, hung: str | None = None) -> None:
        forced = Ending(status="stopped", follows="resume", reason="by force, in the middle of a tick")
        self._ending = self._ending or (Ending(status="hung", follows="retry", reason=hung) if hung else forced)
        process.kill()

    async def watch(self, process: Process) -> Ending:
        self.process, self.heard_at = process, time.monotonic()
        self._forked.set()
        beat, killed_at = self.assignment.beat, None
        while not (await asyncio.wait([process.exit], timeout=beat))[0]:
            self._silent_beats += 1
            silent = self._silent_beats * beat
            if killed_at is not None:
                if time.monotonic() - killed_at > _SILENT_SECONDS:
                    break  # stuck in the kernel. Its lease keeps a second worker from doubling it
                continue
            if self.stop_by is not None and time.monotonic() >= self.stop_by:
                self._kill(process)
            elif silent > min(self.hung_after, _SILENT_SECONDS):
                self._kill(process, f"no heartbeat for {clock.span(silent)}")
            elif self._quiet > self.hung_after:
                self._kill(process, f"no tick and no output for {clock.span(self._quiet)}")
            else:
                continue
            killed_at = time.monotonic()
        if self._writer is not None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hung_up.wait(), _LAST_WORDS_SECONDS)
            self._writer.close()
        return self._ending or Ending(
            status="crashed", follows="retry", reason=children.exit_text(process.exit.result())
        )

    async def is_process_of(self, peer: Peer) -> bool:
        await self._forked.wait()
        return self.process is not None and self.process.pid == peer.pid and not self.process.exit.done()

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Nothing that it says names an agent or a task: it speaks for the one that it was launched for."""
        self._writer = writer
        self._tell(protocol.encode(assignment=asdict(self.assignment)))
        if self.stop_by is not None:
            self._tell(protocol.encode(op="stop"))
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                self.heard_at, self._silent_beats = time.monotonic(), 0
                self._receive(json.loads(line))
                await asyncio.sleep(0)  # one that prints without end must not starve the others
        finally:
            self._hung_up.set()

    def _receive(self, message: protocol.Message) -> None:
        match message["op"]:
            case "beat":
                self._quiet = message["quiet"]
            case "log":
                self._quiet = 0
                self.log(message["text"], message["printed"])
            case "ended":
                self._ending = Ending(**message["ending"])
            case "started":
                try:
                    self.started(message["run"], message["mail"])
                    self._tell(protocol.encode(op="go"))
                except Error as error:
                    self._tell(protocol.refusal(error))

    def never_started(self, error: OSError) -> Ending:
        self._forked.set()
        return Ending(status="crashed", follows="retry", reason=f"no worker could be started: {error.strerror}")


class Launcher:
    def __init__(self, files: DaemonFiles, fence: int, log: Callable[[str], None]) -> None:
        self._start_fork_server = partial(ForkServer, files, fence, log)
        self._fork_server: ForkServer | None = None
        self._changing = asyncio.Lock()
        self._unbound: dict[str, Worker] = {}

    async def run_to_end(self, worker: Worker) -> Ending:
        self._unbound[nonce := secrets.token_hex(32)] = worker
        try:
            async with self._changing:
                if self._fork_server is None or self._fork_server.has_ended:
                    await self.end()
                    self._fork_server = self._start_fork_server()
            process = await self._fork_server.fork(nonce)
        except OSError as error:
            return worker.never_started(error)
        else:
            return await worker.watch(process)
        finally:
            self._unbound.pop(nonce, None)

    async def bind(self, nonce: object, peer: Peer) -> Worker:
        """A nonce is spent by its first use, whoever makes it."""
        worker = self._unbound.pop(nonce, None) if isinstance(nonce, str) else None
        if worker is None:
            raise Unbound("that launch nonce was never issued, or is spent")
        if peer.uid != os.getuid() or not await worker.is_process_of(peer):
            raise Unbound("that launch nonce was issued to another process")
        return worker

    async def end(self) -> None:
        if self._fork_server is not None:
            await self._fork_server.end()
