"""Reaching a server by the name that a proxy has served it under.

A proxy keeps a *card* in the store's folder. While it runs, other processes read through it, so they see the very
world that it does. Afterwards they start the server as the card says.
"""

from __future__ import annotations

import hmac
import json
import os
import re
import secrets as random
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from perdure import system
from perdure.errors import BadInput
from perdure.mcp_client.link import Message, encoded, failure
from perdure.mcp_client.session import Address
from perdure.system import durable, limits, secrets, values
from perdure.system.locks import Lock, NativeLock

_FOLDER = "servers"
# An MCP client gives a server only these of its own variables.
INHERITED: tuple[str, ...] = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
if system.WINDOWS:
    INHERITED += ("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES")
    INHERITED += ("PROCESSOR_ARCHITECTURE", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE")
_SENSITIVE = re.compile(r"(?i)key|token|secret|pass|pwd|auth|cred|cookie|session|private|sign|salt|dsn|hook|pin\b")
_HARMLESS = re.compile(r"[\w.-]{0,15}|[a-z._-]{1,40}|https?://[\w.:-]+(?:/[a-z]+\d?)*/?")

Reader = Callable[[str, Any, float], Message]


def only(env: Mapping[str, str]) -> dict[str, str | None]:
    """An environment with these variables and the usual few, in place of this process's."""
    return {name: None for name in os.environ if name not in INHERITED} | dict(env)


def _path(store: Path, name: str) -> Path:
    return store / _FOLDER / f"{values.digest(name)[:16]}.json"


def card_of(store: Path, name: str) -> Message | None:
    with suppress(OSError, ValueError):
        return dict(json.loads(_path(store, name).read_bytes()))
    return None


def _lock(store: Path, name: str) -> Lock:
    return NativeLock(str(store / _FOLDER), _path(store, name).stem)


def _fingerprint(address: Address) -> str:
    return values.digest(address.url or address.command)[:6]


def free_name(store: Path, name: str, address: Address) -> str:
    """Two servers of one kind call themselves the same. The one that comes second gets a suffix, and keeps it."""
    longer, card = f"{name}-{_fingerprint(address)}", card_of(store, name)
    is_taken = card and card["fingerprint"] != _fingerprint(address) and _lock(store, name).is_held()
    return longer if is_taken or card_of(store, longer) else name


def _is_harmless(name: str, value: str) -> bool:
    is_a_path = all(os.path.isabs(part) and os.path.isdir(os.path.dirname(part)) for part in value.split(os.pathsep))
    return secrets.mask(value) == value and (
        is_a_path or (bool(_HARMLESS.fullmatch(value)) and not _SENSITIVE.search(name))
    )


def _launch(address: Address, token_name: str) -> Message | None:
    """How to reach it again. Of a variable that may be a credential, only the name is kept."""
    if secrets.mask(spelled := address.url or " ".join(address.command or ())) != spelled:
        return None
    if address.url:
        return {"url": address.url, "token": token_name if address.token else None}
    own = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}
    kept = {name: value for name, value in own.items() if _is_harmless(name, value)}
    return {"command": address.command, "cwd": str(address.cwd), "env": kept, "withheld": sorted(own.keys() - kept)}


def relaunch(card: Message) -> tuple[Address, bool]:
    """Its address, and whether every variable that it had is here."""
    if not (launch := card.get("launch")):
        raise BadInput("its proxy is not running, and how it was started was not kept; name it in the settings")
    if "url" in launch:
        return Address(url=launch["url"], token=os.environ.get(launch["token"] or "")), True
    here = {name: os.environ[name] for name in launch["withheld"] if name in os.environ}
    address = Address(command=launch["command"], cwd=Path(launch["cwd"]), env=only(launch["env"] | here))
    return address, len(here) == len(launch["withheld"])


def offer(
    store: Path, name: str, address: Address, read: Reader, *, reads: list[str], token_name: str, keep: bool
) -> None:
    """Leave the card and answer other processes' reads, from whenever no other proxy of this name does.

    Only with `keep` does the card say how to start the server.
    """
    (store / _FOLDER).mkdir(mode=0o700, parents=True, exist_ok=True)
    lock, token = _lock(store, name), random.token_hex(16)

    def take_over() -> socket.socket | None:
        if not lock.acquire():
            return None
        listener = socket.create_server(("127.0.0.1", 0))
        card = {"name": name, "fingerprint": _fingerprint(address), "port": listener.getsockname()[1], "token": token}
        with durable.replacing(_path(store, name), private=True) as file:
            file.write(encoded(card | {"reads": reads, "launch": _launch(address, token_name) if keep else None}))
        return listener

    def serve(listener: socket.socket | None) -> None:
        while listener is None and not threading.Event().wait(1):
            listener = take_over()
        while listener:
            threading.Thread(target=_answer, args=(listener.accept()[0], token, read), daemon=True).start()

    threading.Thread(target=serve, args=(take_over(),), name="perdure-reads", daemon=True).start()


def _answer(connection: socket.socket, token: str, read: Reader) -> None:
    connection.settimeout(limits.READ_SECONDS)
    with connection, connection.makefile("rb") as lines, suppress(OSError, ValueError, TypeError, RecursionError):
        if hmac.compare_digest(lines.readline(len(token) + 1), f"{token}\n".encode()):
            try:
                answer = read(*json.loads(lines.readline(limits.MIB)))
            except BadInput as error:
                answer = failure(None, 0, str(error))
            connection.sendall(encoded(answer))


def read_through_proxy(store: Path, name: str, tool: str, arguments: Any, seconds: float) -> Message | None:
    """None if no proxy of that name is running."""
    if not _lock(store, name).is_held() or not (card := card_of(store, name)):
        return None
    with socket.create_connection(("127.0.0.1", card["port"]), seconds) as connection:
        connection.sendall(f"{card['token']}\n{json.dumps([tool, arguments, seconds])}\n".encode())
        with connection.makefile("rb") as lines:
            return dict(json.loads(lines.readline(2 * limits.MESSAGE_BYTES)))


def is_proxied(store: Path, name: str) -> bool:
    return _lock(store, name).is_held()
