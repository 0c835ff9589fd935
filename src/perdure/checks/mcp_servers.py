"""The MCP servers that checks read: each is started once for a process, and ended when it has been idle a while."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from perdure.checks import references, tool_names
from perdure.checks.reading import Place, Reader
from perdure.checks.tables import credential, names, read, text, texts
from perdure.errors import BadInput
from perdure.mcp_client import replies, servers
from perdure.mcp_client.link import Message
from perdure.mcp_client.session import Address, Session, opened
from perdure.system import children, clock, limits, settings
from perdure.system.text import suggest

_IDLE_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class McpServer:
    """A table of a task, or of the store's settings."""

    name: str
    command: str | list[str] | None = None
    url: str | None = None
    env: dict[str, Any] = field(default_factory=dict)
    token: Mapping[str, str] | None = None
    read_only: list[str] = field(default_factory=list)
    timeout: float = limits.SERVER_SECONDS

    @classmethod
    def parse(cls, name: str, table: object) -> McpServer:
        readers: dict[str, Any] = {"command": lambda value, _: children.command_line(value, "`command`")}
        readers |= {"url": text, "env": texts, "token": credential, "read_only": names, "timeout": clock.time_limit}
        server = cls(name=name, **read(table, f"mcp.{name}", readers))
        if (server.command is None) == (server.url is None):
            raise BadInput(f"[mcp.{name}] needs either `command` or `url`")
        return server

    def address(self, cwd: Path, known: list[str]) -> Address:
        """The credentials that it reads are added to `known`."""

        def value_of(name: str, given: Any) -> str:
            if not references.is_env(given):
                return str(given)
            if not os.environ.get(given["env"]):
                raise BadInput(f"`{name}` comes from the environment variable {given['env']}, which is not set")
            return references.read_env(given, known)

        env = servers.only({name: value_of(name, one) for name, one in self.env.items()})
        token = value_of("token", self.token) if self.token else None
        return Address(command=self.command, cwd=cwd, env=env, url=self.url, token=token)


def marked_read_only(tool: Message) -> bool | None:
    marked = hints.get("readOnlyHint") if isinstance(hints := tool.get("annotations"), dict) else None
    return marked if isinstance(marked, bool) else None


def _require_a_read(session: Session, name: str, read_only: Collection[str]) -> None:
    listed = {one["name"]: one for one in session.tools()}
    if name not in listed:
        raise BadInput(f"the server has no tool `{name:.80}`; {suggest(name, listed):.300}")
    if name not in read_only and not tool_names.Names(listed).reads(name, marked_read_only(listed[name])):
        raise BadInput(f"`{name:.80}` may write, so no check calls it; if it only reads, list it in `read_only`")


class _Started:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.session: Session | BadInput | None = None  # a failure is kept too, or each fact would wait for it
        self.used_at = monotonic()


_started: dict[str, _Started] = {}


def _session(address: Address, timeout: float) -> Session:
    name = repr([os.getpid(), address, address.token])
    with (one := _started.setdefault(name, _Started())).lock:
        one.used_at = monotonic()
        if one.session is None:
            try:
                one.session = opened(address, min(timeout, limits.READ_SECONDS))
            except BadInput as error:
                one.session = error
            threading.Thread(target=_end_when_idle, args=(one,), daemon=True).start()
        if isinstance(one.session, BadInput):
            raise BadInput(str(one.session))
        return one.session


def _end_when_idle(one: _Started) -> None:
    patience = _IDLE_SECONDS if isinstance(one.session, Session) else 2.0
    while not threading.Event().wait(patience):
        with one.lock:
            if not isinstance(one.session, Session) or monotonic() - one.used_at > patience:
                session, one.session = one.session, None
                break
    if isinstance(session, Session):
        session.close()


def _through_proxy(store: Path, name: str, tool: str, arguments: Any, seconds: float) -> Any:
    if (answer := servers.read_through_proxy(store, name, tool, arguments, seconds)) is None:
        raise BadInput("its proxy has just ended")
    return value_of_a_read(answer)


def value_of_a_read(answer: Message) -> Any:
    """An error of the protocol's own says nothing of the world, even if it says "not found"."""
    if answer.get("error", {}).get("code") in (0, -32600, -32601, -32700):
        raise BadInput(re.sub(r"\s+", " ", str(answer["error"].get("message")))[:300])
    return replies.value_of(answer)


def reader_for(name: str, place: Place) -> tuple[Reader, bool]:
    """And whether the server is known to have all that it was set up with."""
    if place.store is None:
        raise BadInput("it names a server of a store, and is being run without a store")
    if servers.is_proxied(place.store, name):
        return partial(_through_proxy, place.store, name), True
    with settings.section(place.store, "mcp") as table:
        named = McpServer.parse(name, table[name]) if name in table else None
    if named:
        address, is_whole, read_only = named.address(place.store.parent, []), True, named.read_only
    elif card := servers.card_of(place.store, name):
        (address, is_whole), read_only = servers.relaunch(card), card["reads"]
    else:
        raise BadInput(f"no MCP server is named `{name:.80}`; add [mcp.{name:.80}] to the store's {settings.FILE_NAME}")
    session = _session(address, named.timeout if named else limits.READ_SECONDS)

    def reader(tool: str, arguments: Any, seconds: float) -> Any:
        _require_a_read(session, tool, read_only)
        return value_of_a_read(session.call(tool, arguments, seconds=seconds))

    return reader, is_whole
