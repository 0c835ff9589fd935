"""The tables of a task that say how a model or a program works: its budget, its model and its MCP servers."""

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


def _read(table: object, owner: str, readers: Mapping[str, _Reader]) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise BadInput(f"`{owner}` must be a table; write [{owner}] before its settings")
    if unknown := next((name for name in table if name not in readers), None):
        raise BadInput(f"[{owner}] has no setting `{unknown:.80}`; {suggest(unknown, readers)}")
    return {name: readers[name](value, name) for name, value in table.items()}


def _positive(value: Any, name: str) -> int:
    return values.whole(value, name, 1, 10**12)


def _duration(value: Any, name: str) -> float:
    if not (seconds := clock.seconds(value, name)):
        raise BadInput(f"`{name}` must be more than 0")
    return seconds


def _text(value: Any, name: str) -> str:
    secrets.refuse(text := required(value, f"`{name}`", limits.INTENT_CHARS), f"`{name}`", mend=_BY_REFERENCE)
    return text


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
    return [_text(item, name) for item in (value if isinstance(value, list) else [value])]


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
        readers: dict[str, _Reader] = {
            "rounds": _positive,
            "tokens": _positive,
            "time": _duration,
            "timeout": _duration,
        }
        return cls(
            **_read(table, "budget", readers | {"patience": lambda value, name: values.whole(value, name, 1, 20)})
        )


def model_settings(given: object) -> dict[str, Any]:
    readers: dict[str, _Reader] = {
        "name": _text,
        "key": _credential,
        "context": lambda value, name: values.whole(value, name, 1024, 10**8),
        "max_tokens": _positive,
        "temperature": _temperature,
        "seed": lambda value, name: values.whole(value, name, 0, 2**31),
        "timeout": _duration,
        "tool_calls": values.flag,
        "save_cache": values.flag,
    }
    return _read({"name": given} if isinstance(given, str) else given, "model", readers)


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
        readers |= {"url": _text, "env": _texts, "token": _credential, "read_only": names, "timeout": _duration}
        server = cls(name=name, **_read(table, f"mcp.{name}", readers))
        if (server.command is None) == (server.url is None):
            raise BadInput(f"[mcp.{name}] needs either `command` or `url`")
        return server
