"""The two things in a check that are filled in when it runs: credentials, and parts of the tool's result."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any

from perdure.checks.paths import ABSENT, pick
from perdure.checks.reading import Unreadable
from perdure.errors import BadInput
from perdure.system import secrets, values

RESULT = re.compile(r"\{result((?:\.[\w-]+)*)\}")
NO_RESULT = object()


class Env(dict[str, str]):
    """A credential, read from the environment at each run and never stored. `prefix="Bearer "` goes before it."""

    def __init__(self, name: str, *, prefix: str = "") -> None:
        if not isinstance(name, str) or not (name.isascii() and name.isidentifier()) or not isinstance(prefix, str):
            raise BadInput("`env` takes the name of an environment variable, such as PAY_KEY, not its value")
        super().__init__({"env": name, "prefix": prefix} if prefix else {"env": name})


def is_env(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and "env" in value
        and value.keys() <= {"env", "prefix"}
        and all(isinstance(part, str) for part in value.values())
    )


def replace_env(value: Any, replacement: Callable[[dict[str, str]], str]) -> Any:
    """`value` with `replacement` applied to it, or to its items, where they are references."""
    if is_env(value):
        return replacement(value)
    if isinstance(value, list):
        return [replacement(item) if is_env(item) else item for item in value]
    if isinstance(value, dict):
        return {name: replacement(item) if is_env(item) else item for name, item in value.items()}
    return value


def read_env(reference: dict[str, str], known: list[str]) -> str:
    if not (secret := os.environ.get(reference["env"])):
        raise Unreadable(f"the environment variable {reference['env']} is not set")
    known.append(secret)
    return reference.get("prefix", "") + secret


def result_part(result: Any, placeholder: re.Match[str]) -> str | int | float:
    if result is NO_RESULT:
        raise Unreadable(f"the attempt left no result to fill {placeholder[0]} from")
    path = placeholder[1][1:]
    part = pick(result, path) if path else result
    if part is ABSENT and isinstance(result, dict) and isinstance(result.get("stdout"), str):
        try:  # a command's result is the JSON that it printed
            part = pick(json.loads(result["stdout"]), path)
        except (ValueError, RecursionError):
            part = ABSENT
    part = part.strip() if isinstance(part, str) else part
    if not isinstance(part, str | int | float) or part == "":
        raise Unreadable(f"the result has no text or number for {placeholder[0]}")
    if secrets.MASK in str(part):
        raise Unreadable(f"{placeholder[0]} looks like a credential, so it was not kept")
    return part


def fill_result(text: str, result: Any, escape: Callable[[str], str] = str) -> str:
    return RESULT.sub(lambda placeholder: escape(values.as_text(result_part(result, placeholder))), text)


def fill_each(items: list[Any] | dict[str, Any], result: Any) -> Any:
    """An item that is nothing but a placeholder keeps the type of what fills it."""

    def fill(item: Any) -> Any:
        if not isinstance(item, str):
            return item
        return result_part(result, whole) if (whole := RESULT.fullmatch(item)) else fill_result(item, result)

    return {name: fill(item) for name, item in items.items()} if isinstance(items, dict) else [*map(fill, items)]
