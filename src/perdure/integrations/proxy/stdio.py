"""The proxy for one client on standard input and output."""

from __future__ import annotations

import json
import sys
import threading

from perdure.integrations.proxy.relay import NOT_JSON, TOO_LONG, Client, Relay
from perdure.mcp_client.link import Message, encoded, failure
from perdure.system import limits, pipes
from perdure.system.locks import polls

_LEAVING_SECONDS = 5.0


class _Pipes(Client):
    def __init__(self) -> None:
        self.has_left = False
        self._writing = threading.Lock()

    def send(self, message: Message) -> None:
        self.deliver(message)

    def deliver(self, message: Message) -> bool:
        """A client that has closed its end may be dead, though its pipe still takes what is written."""
        was_there = not self.has_left
        with self._writing:
            try:
                sys.stdout.buffer.write(encoded(message))
                sys.stdout.buffer.flush()
            except OSError:
                return False
        return was_there


def serve(relay: Relay) -> None:
    """Until the client leaves. Raises `Silent` if the server does not start."""
    client, given = _Pipes(), pipes.take_input()
    relay.listeners.append(client)
    relay.session.start()
    while not pipes.has_input(given, 0.5):
        relay.session.require_running()
    has_spoken = False
    while line := given.readline(limits.MESSAGE_BYTES):
        if not line.strip():
            continue
        has_spoken = True
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            is_cut = len(line) == limits.MESSAGE_BYTES
            while is_cut and line and not line.endswith(b"\n"):
                line = given.readline(limits.MIB)
            why = TOO_LONG if is_cut else "Parse error"
            client.send(failure(None, NOT_JSON, why))
        else:
            relay.take(message, client)
    client.has_left = True
    if not has_spoken:  # someone who tries the command by hand learns whether it works
        relay.session.open()
    for _ in polls(_LEAVING_SECONDS):
        if not relay.is_busy:
            return
