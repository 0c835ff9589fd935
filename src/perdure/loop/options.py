"""The tables of a task: its budget, its model and whom it notifies."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from perdure.checks import references
from perdure.checks.tables import Reader, credential, duration, read, text
from perdure.errors import BadInput
from perdure.system import children, values


def _whole(least: int = 1, most: int = 10**12) -> Reader:
    return lambda value, name: values.whole(value, name, least, most)


def _temperature(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 2:
        raise BadInput(f"`{name}` must be a number from 0 to 2, not {value!r:.40}")
    return float(value)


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
    readers: dict[str, Reader] = {
        "name": text,
        "key": credential,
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
        readers: dict[str, Reader] = {"command": lambda value, _: children.command_line(value, "`notify`")}
        notify = cls(**read(given, "notify", readers | {"url": _webhook, "token": credential}))
        if (notify.command is None) == (notify.url is None):
            raise BadInput("[notify] needs either `command` or `url`")
        return notify


def _webhook(value: Any, _name: str) -> str | Mapping[str, str]:
    if references.is_env(value):
        return dict(value)
    if not isinstance(value, str) or not re.fullmatch(r"https?://[^\s/]\S*", value.strip()):
        raise BadInput("the webhook in `notify` must be a URL that starts with http:// or https://")
    return value.strip()
