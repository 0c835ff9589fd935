"""The tables of a task: its budget, its model and whom it notifies."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from perdure.checks import references
from perdure.checks.tables import Reader, credential, read, text
from perdure.errors import BadInput
from perdure.system import children, clock, values


def _whole(least: int = 1, most: int = 10**12) -> Reader:
    return lambda value, name: values.whole(value, name, least, most)


def _temperature(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 2:
        raise BadInput(f"`{name}` must be a number from 0 to 2, not {value!r:.40}")
    return float(value)


def _dollars(value: Any, name: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not 0 <= value < 1e9
        or (name, value) == ("cost", 0)
    ):
        raise BadInput(f"`{name}` must be a number of dollars, such as 2.50, not {value!r:.40}")
    return float(value)


def _prices(value: Any, name: str) -> dict[str, float]:
    given = read(value, f"budget.{name}", dict.fromkeys(("input", "cached", "output"), _dollars))
    if not given.keys() >= {"input", "output"}:
        raise BadInput("`prices` needs `input` and `output`, in dollars for a million tokens")
    return {"cached": given["input"]} | given


@dataclass(frozen=True, kw_only=True)
class Budget:
    """For the whole run, over all its resumptions."""

    rounds: int | None = None
    tokens: int | None = None
    cost: float | None = None  # in dollars
    prices: dict[str, float] | None = None  # dollars for a million tokens, where no cost is reported
    time: float | None = None
    patience: int | None = None
    timeout: float | None = None  # for one round of a program, or one command of a model

    HOW_TO_PRICE = "add prices = { input = 1.25, output = 10 } to [budget], in dollars for a million tokens"

    @classmethod
    def parse(cls, table: object) -> Budget:
        readers = {"rounds": _whole(), "tokens": _whole(), "time": clock.time_limit, "timeout": clock.time_limit}
        return cls(**read(table, "budget", readers | {"patience": _whole(1, 20), "cost": _dollars, "prices": _prices}))

    def priced(self, usage: Mapping[str, float]) -> dict[str, float]:
        """With its `cost`, if it has none and `prices` can give one."""
        if "cost" in usage or not self.prices or "output_tokens" not in usage:
            return {**usage}
        cached = usage.get("cached_tokens", 0)
        tokens = {"input": usage["input_tokens"] - cached, "cached": cached, "output": usage["output_tokens"]}
        return {**usage, "cost": sum(self.prices[name] * max(0, amount) for name, amount in tokens.items()) / 1e6}


def model_settings(given: object) -> dict[str, Any]:
    readers: dict[str, Reader] = {
        "name": text,
        "key": credential,
        "context": _whole(1024, 10**8),
        "max_tokens": _whole(),
        "temperature": _temperature,
        "seed": _whole(0, 2**31),
        "timeout": clock.time_limit,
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
