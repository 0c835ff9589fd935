"""Checks from their other two spellings: a table (TOML or JSON), and a line of the command line."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from perdure.checks import base
from perdure.checks.base import Check
from perdure.errors import BadInput, TooLarge
from perdure.system import limits
from perdure.system.text import required, suggest

CheckLike = Check | Mapping[str, Any] | str

_OPTION = re.compile(r"([a-z][a-z0-9_]*)(?:\.([\w-]+))?=(.*)", re.DOTALL)
_LISTS = ("pins", "allow_new", "params", "args")
_TABLES = ("where", "json", "headers", "variables", "params", "args")


def parse(check: CheckLike) -> Check:
    """The check that a table such as `{"file": "VERSION", "equals": 42}` or a line `file VERSION equals=42` spells."""
    if isinstance(check, Check):
        return check
    table = as_table(check)
    if base.PLUGIN in table:
        return base.from_another_store(table)
    kind = kind_of(table)
    return kind(table[kind.kind], **{str(name): value for name, value in table.items() if name != kind.kind})


def parse_all(checks: CheckLike | Sequence[CheckLike] | None, name: str) -> list[Check]:
    """A list of checks. One check stands for a list of it."""
    listed = [] if checks is None else checks if isinstance(checks, list | tuple) else [checks]
    if len(listed) > limits.LIST_ITEMS:
        raise TooLarge(f"`{name}` has {len(listed):,} checks; the limit is {limits.LIST_ITEMS}")
    return [parse(check) for check in listed]  # type: ignore[arg-type]


def as_table(check: object) -> Mapping[str, Any]:
    if isinstance(check, str):
        line = required(check, "a check", 2 * limits.VALUE_CHARS).strip()
        check = _json(line, "the check") if line.startswith(("{", "[")) else _words(line)
    if not isinstance(check, Mapping):
        raise BadInput(f'a check is a table, like {{ file = "VERSION", equals = 42 }}, not {type(check).__name__}')
    return check


def kind_of(table: Mapping[str, Any]) -> type[Check]:
    if kind := base.kind_in(table):
        return kind
    known = base.kind_names()
    mends = (f"`{name!s:.80}` is no kind of check; {suggest(name, known)}" for name in table)
    fallback = f"a check needs a kind: one of {', '.join(known)}"
    if (first := next(iter(table), None)) and first not in base.Options.__annotations__:
        fallback += f". No installed plugin adds `{first!s:.80}`"
    raise BadInput(next((mend for mend in mends if "did you mean" in mend), fallback))


def _json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise TooLarge(f"{what} is nested more than {limits.NESTING} deep") from None
    except ValueError as error:
        raise BadInput(f"{what} starts like JSON, but is not: {error}") from None


def _words(line: str) -> dict[str, Any]:
    import shlex

    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = ""  # so that `matches=\d+` keeps its backslash
    try:
        kind, *words = lexer
    except ValueError:
        raise BadInput("the check has a quote that is not closed") from None
    kind_of({kind: None})
    if not words:
        raise BadInput(f"a {kind} check needs a target after `{kind}`")
    end = next((place for place, word in enumerate(words) if place and _OPTION.fullmatch(word)), len(words))
    if end > 1 and kind == "command":
        target: Any = words[:end]
    else:
        target, end = words[0], 1
    table = {kind: target}
    for word in words[end:]:
        _add_option(table, word)
    return table


def _add_option(table: dict[str, Any], word: str) -> None:
    option = _OPTION.fullmatch(word)
    if option is None:
        raise BadInput(f"`{word:.80}` is not name=value; put quotes round a target or a value that has spaces")
    name, entry, value = option.groups()
    if name in _LISTS + _TABLES and re.match(r'\[\s*["\d\]{-]|\{\s*["}]', value):
        value = _json(value, f"`{name}`")
    if entry and name in _TABLES and isinstance(table.setdefault(name, {}), dict):
        table[name][entry] = value
    elif name in _LISTS and not isinstance(value, dict) and isinstance(table.setdefault(name, []), list):
        table[name] += value if isinstance(value, list) else [value]
    elif name in table:
        raise BadInput(f"`{name}` is given twice")
    else:
        table[f"{name}.{entry}" if entry else name] = value
