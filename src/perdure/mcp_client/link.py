"""One JSON-RPC connection to a server: requests with ids of its own, and the server's process if it has one."""

from __future__ import annotations

import itertools
import json
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from perdure.system import children, limits, pipes, secrets
from perdure.system.text import legible, one_line

Message = dict[str, Any]
Sink = Callable[[Message], None]

LOST = -32000  # the code that MCP's own clients give a connection that has closed
_WRITE_SECONDS = 10.0
_LEAVING_SECONDS = 2.0
_LAST_WORDS_BYTES = 2_000


def encoded(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def failure(request_id: Any, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


class Lost(Message):
    """The error in place of an answer that will not come. The request may have been carried out, if it was `sent`."""

    sent = True


def lost(why: str, *, sent: bool = True) -> Lost:
    error = Lost(failure(None, LOST, why))
    error.sent = sent
    return error


class Link:
    """Each request's `then` is called once, with an answer or with `Lost`. `hear` gets all other messages."""

    def __init__(self, hear: Sink) -> None:
        self.ended: str | None = None  # why, once it has
        self._hear = hear
        self._ids = itertools.count(1)
        self._waiting: dict[int, Sink] = {}

    def request(self, message: Message, then: Sink, headers: Mapping[str, str] | None = None) -> int:
        self._waiting[number := next(self._ids)] = then
        if self.ended:
            self.give_up(number, lost(self.ended, sent=False))
        else:
            self.send(message | {"id": number}, headers)
        return number

    def give_up(self, number: int, answer: Message | None = None) -> bool:
        """False if it has been answered."""
        if (then := self._waiting.pop(number, None)) and answer:
            then(answer)
        return then is not None

    def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        raise NotImplementedError

    def close(self, why: str = "the connection was closed", *, gently: bool = False) -> None:
        raise NotImplementedError

    def last_words(self) -> str:
        """What may explain why it does not answer."""
        return ""

    def _take(self, message: Message) -> None:
        if "method" in message:
            self._hear(message)
        elif type(number := message.get("id")) is int:
            is_sound = isinstance(message.get("error", message.get("result")), dict)
            self.give_up(number, message if is_sound else lost("its answer had neither a result nor an error"))

    def _end(self, why: str) -> None:
        self.ended = self.ended or why
        for number in [*self._waiting]:
            self.give_up(number, lost(self.ended))


class Process(Link):
    """A server on standard input and output. Its whole tree ends with this process, however that ends."""

    def __init__(
        self, hear: Sink, command: children.CommandLine, cwd: Path, env: Mapping[str, str | None], *, log: bool
    ) -> None:
        """With `log`, what it says besides its messages goes to this process's standard error."""
        super().__init__(hear)
        self._log, self._said, self._line = log, b"", bytearray()
        self._writing, self._stopped = threading.Lock(), threading.Event()
        feed = pipes.Feed()
        self._input: pipes.Feed | None = feed
        try:
            self._child = children.start(command, cwd=cwd, env=env, stdin=feed.theirs)
        except BaseException:
            feed.close()
            raise
        finally:
            feed.close_theirs()
        self._reader = threading.Thread(target=self._read, name="perdure-mcp", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        why = "it was stopped"
        try:
            code = self._child.wait(limits.SECONDS, self._printed, self._logged, self._stopped.is_set)
            why = f"it ended with {children.exit_text(code)}{self.last_words()}"
        except children.NotStarted as error:
            why = f"it could not be started: {error.strerror}"
        except InterruptedError:
            pass
        finally:
            # Before anyone hears of it, so that nothing of the server can still be at work.
            self._child.end()
            self._end(why)
            self._close_input()

    def _printed(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        for end in whole:
            line, self._line = self._line + end, bytearray()
            self._parse(bytes(line))
        self._line += rest
        if len(self._line) > limits.MESSAGE_BYTES:
            self.ended = f"it sent a message of over {limits.MESSAGE_BYTES // limits.MIB} MiB, the limit"
            raise InterruptedError

    def _parse(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            message = None
        if isinstance(message, dict) and ("method" in message or "id" in message):
            self._take(message)
        elif line.strip():
            self._logged(line[:_LAST_WORDS_BYTES] + b"\n")  # many servers print a banner
            if b'"jsonrpc"' in line[:100] and len(waiting := [*self._waiting]) == 1:
                self.give_up(waiting[0], lost("its answer was not valid JSON"))

    def _logged(self, data: bytes) -> None:
        self._said = (self._said + data)[-_LAST_WORDS_BYTES:]
        if self._log:
            with suppress(OSError):
                os.write(2, data)

    def last_words(self) -> str:
        log = (legible(self._said) or "(binary data)" * bool(self._said)).strip()
        # Node.js follows an error with its stack and its own version.
        said = (re.findall(r"(?m)^\w*Error\b.*", log) or log.split("\n"))[-1]
        return f"; it last printed: {one_line(secrets.mask(said), 200)}" if said else ""

    def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        data = memoryview(encoded(message))
        with self._writing, suppress(BrokenPipeError):  # the reader will say why
            deadline = monotonic() + _WRITE_SECONDS
            while data and self._input is not None and not self.ended:
                if taken := self._input.write(data, 0.1):
                    data, deadline = data[taken:], monotonic() + _WRITE_SECONDS
                elif monotonic() > deadline:
                    self.ended = "it stopped reading its input"
                    self._stopped.set()

    def _close_input(self) -> None:
        with self._writing:
            if self._input is not None:
                self._input.close()
            self._input = None

    def close(self, why: str = "the connection was closed", *, gently: bool = False) -> None:
        self.ended = self.ended or why
        is_the_reader = threading.current_thread() is self._reader
        if gently and not is_the_reader:
            self._close_input()
            self._reader.join(_LEAVING_SECONDS)
        self._stopped.set()
        if not is_the_reader:
            self._reader.join()
