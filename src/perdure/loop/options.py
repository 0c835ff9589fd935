"""The tables of a task: its budget, its model, its MCP servers and whom it notifies."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from perdure.checks import references
from perdure.errors import BadInput
from perdure.system import children, clock, limits, secrets, values
from perdure.system.text import required, suggest

_Reader = Callable[[Any, str], Any]


def read(table: object, owner: str, readers: Mapping[str, _Reader]) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise BadInput(f"`{owner}` must be a table; write [{owner}] before its settings")
    if unknown := next((name for name in table if name not in readers), None):
        raise BadInput(f"[{owner}] has no setting `{unknown:.80}`; {suggest(unknown, readers)}")
    return {name: readers[name](value, name) for name, value in table.items()}


def _whole(least: int = 1, most: int = 10**12) -> _Reader:
    return lambda value, name: values.whole(value, name, least, most)


def duration(value: Any, name: str) -> float:
    if not (seconds := clock.seconds(value, name)):
        raise BadInput(f"`{name}` must be more than 0")
    return seconds


def text(value: Any, name: str) -> str:
    secrets.refuse(given := required(value, f"`{name}`", limits.INTENT_CHARS), f"`{name}`", mend=_BY_REFERENCE)
    return given


def _temperature(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 2:
        raise BadInput(f"`{name}` must be a number from 0 to 2, not {value!r:.40}")
    return float(value)


_BY_REFERENCE = 'name an environment variable in its place, as { env = "NAME" }'


def _credential(value: Any, name: str) -> Mapping[str, str]:
    if not references.is_env(value):
        raise BadInput(f"`{name}` is never written out; {_BY_REFERENCE}")
    return dict(value)


def names(value: Any, name: str) -> list[str]:
    return [text(item, name) for item in (value if isinstance(value, list) else [value])]


def _texts(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise BadInput(f"`{name}` must be a table")
    secrets.refuse(value, f"`{name}`", mend=_BY_REFERENCE)
    return {key: item if references.is_env(item) else values.as_text(item) for key, item in value.items()}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """For the whole run, over all its resumptions."""

    rounds: int | None = None
    tokens: int | None = None
    time: float | None = None
    patience: int | None = None
    timeout: float | None = None  # for one round of a program, or one command of a model

    @classmethod
    def parse(cls, table: object) -> Budget:
        readers = {"rounds": _whole(), "tokens": _whole(), "time": duration, "timeout": duration}
        return cls(**read(table, "budget", readers | {"patience": _whole(1, 20)}))


def model_settings(given: object) -> dict[str, Any]:
    readers: dict[str, _Reader] = {
        "name": text,
        "key": _credential,
        "context": _whole(1024, 10**8),
        "max_tokens": _whole(),
        "temperature": _temperature,
        "seed": _whole(0, 2**31),
        "timeout": duration,
        "tool_calls": values.flag,
        "save_cache": values.flag,
    }
    return read({"name": given} if isinstance(given, str) else given, "model", readers)


@dataclass(frozen=True, kw_only=True)
class McpServer:
    name: str
    command: str | list[str] | None = None
    url: str | None = None
    env: dict[str, Any] = field(default_factory=dict)
    token: Mapping[str, str] | None = None
    read_only: list[str] = field(default_factory=list)  # a server's own hints are not trusted
    timeout: float = 60

    @classmethod
    def parse(cls, name: str, table: object) -> McpServer:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,23}", name):
            raise BadInput(f"`{name:.80}` cannot name an MCP server: use up to 24 letters, digits and -")
        readers: dict[str, _Reader] = {"command": lambda value, _: children.command_line(value, "`command`")}
        readers |= {"url": text, "env": _texts, "token": _credential, "read_only": names, "timeout": duration}
        server = cls(name=name, **read(table, f"mcp.{name}", readers))
        if (server.command is None) == (server.url is None):
            raise BadInput(f"[mcp.{name}] needs either `command` or `url`")
        return server


@dataclass(frozen=True, kw_only=True)
class Notify:
    """A command, or a webhook's `url`, which may be a reference since many such URLs are credentials."""

    command: str | list[str] | None = None
    url: str | Mapping[str, str] | None = None
    token: Mapping[str, str] | None = None

    @classmethod
    def parse(cls, given: object) -> Notify:
        if references.is_env(given) or (isinstance(given, str) and re.match(r"\s*\w+://", given)):
            given = {"url": given}
        elif not isinstance(given, Mapping):
            given = {"command": given}
        readers: dict[str, _Reader] = {"command": lambda value, _: children.command_line(value, "`notify`")}
        notify = cls(**read(given, "notify", readers | {"url": _webhook, "token": _credential}))
        if (notify.command is None) == (notify.url is None):
            raise BadInput("[notify] needs either `command` or `url`")
        return notify


def _webhook(value: Any, _name: str) -> str | Mapping[str, str]:
    if references.is_env(value):
        return dict(value)
    if not isinstance(value, str) or not re.fullmatch(r"https?://[^\s/]\S*", value.strip()):
        raise BadInput("the webhook in `notify` must be a URL that starts with http:// or https://")
    return value.strip()
