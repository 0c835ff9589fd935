"""A worker: it binds to the daemon, does one assignment while its heart beats, and says how that ended."""

from __future__ import annotations

import io
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perdure.errors import Error
from perdure.service.daemon import protocol, runs, upkeep
from perdure.service.daemon.protocol import Assignment, Ending
from perdure.system import secrets
from perdure.system.text import one_line

_CHUNK_CHARS = 16_000


class Link:
    """A bound connection to the daemon."""

    def __init__(self, socket_path: Path, nonce: str) -> None:
        self._socket = protocol.connect(socket_path, None)
        self._lines = self._socket.makefile("rb")
        self._sending = threading.Lock()
        self._replies: queue.SimpleQueue[protocol.Message] = queue.SimpleQueue()
        self._active_at = time.monotonic()
        self.is_stopping = False
        self.send("bind", nonce=nonce)
        self.assignment = Assignment(**protocol.accepted(json.loads(self._lines.readline()))["assignment"])
        for job in (self._listen, self._beat):
            threading.Thread(target=job, daemon=True).start()

    def send(self, op: str, **fields: Any) -> None:
        with self._sending:
            self._socket.sendall(protocol.encode(op=op, **fields))

    def started(self, run: str, mail: str | None) -> None:
        """Returns once the daemon has the run on disk, so that no crash makes it begin a second for this cause."""
        self.send("started", run=run, mail=mail)
        protocol.accepted(self._replies.get())

    def alive(self) -> None:
        self._active_at = time.monotonic()

    def log(self, text: str, *, printed: bool = False) -> None:
        self.alive()
        chunk, size = [], 0
        for line in text.splitlines():
            chunk.append(line[:_CHUNK_CHARS] + "\n")
            if (size := size + len(chunk[-1])) > _CHUNK_CHARS:
                self.send("log", text="".join(chunk), printed=printed)
                chunk, size = [], 0
        if chunk:
            self.send("log", text="".join(chunk), printed=printed)

    def stop(self, *_: object) -> None:
        self.is_stopping = True

    def _listen(self) -> None:
        try:
            for message in map(json.loads, self._lines):
                if message.get("op") == "stop":
                    self.stop()
                else:
                    self._replies.put(message)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)  # nobody owns this process any longer

    def _beat(self) -> None:
        while True:
            time.sleep(self.assignment.beat)
            try:
                self.send("beat", quiet=time.monotonic() - self._active_at)
            except OSError:
                return


class _Printed(io.TextIOBase):
    """What function tools print goes to their task's log."""

    def __init__(self, link: Link) -> None:
        self._link, self._mask = link, secrets.StreamMask([])

    def write(self, text: str) -> int:
        self._link.log(self._mask.feed(text), printed=True)
        return len(text)

    def finish(self) -> None:
        self._link.log(self._mask.finish(), printed=True)

    def fileno(self) -> int:
        return 2


def main(socket_path: Path, nonce: str) -> None:
    link = Link(socket_path, nonce)
    signal.signal(signal.SIGTERM, link.stop)
    sys.stdout = sys.stderr = printed = _Printed(link)
    try:
        ending = upkeep.carry_out(link) if link.assignment.task is None else runs.carry_out(link)
    except Error as error:
        ending = Ending(status="error", follows="retry", reason=one_line(secrets.mask(str(error)), 2000))
    except Exception as error:
        link.log(traceback.format_exc())
        ending = Ending(status="error", follows="retry", reason=secrets.mask(f"internal error: {error!r:.2000}"))
    printed.finish()
    link.send("ended", ending=asdict(ending))
