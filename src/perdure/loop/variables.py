"""A task's variables: how they get their values, and how `${name}` is filled in so that a value stays a value."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from perdure.checks import references
from perdure.errors import BadInput, TooLarge
from perdure.system import children, limits, secrets, values
from perdure.system.text import NOT_TEXT, comparable, decode, suggest

_USE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_PLAIN_NUMBER = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?"  # not 1.10 or 007, which a number would not spell back
_MEND = 'pass it by reference, as { env = "NAME" }'


def validate(name: str, definition: Any) -> None:
    if not (name.isascii() and name.isidentifier()) or name.startswith("PERDURE_"):
        raise BadInput(f"`{name:.80}` cannot name a variable: use letters, digits and _, and not the prefix PERDURE_")
    if references.is_env(definition):
        references.Env(definition["env"])
    elif isinstance(definition, dict):
        if unknown := next((key for key in definition if key != "command"), None):
            raise BadInput(f"`{name}` has no setting `{unknown:.80}`; {suggest(unknown, ['command', 'env'])}")
        children.command_line(definition.get("command"), f"the command of `{name}`")
    elif isinstance(definition, list):
        raise BadInput(f'`{name}` must be text, a number, {{ command = "..." }} or {{ env = "NAME" }}, not a list')
    else:
        _storable(name, values.as_text(definition))


def _storable(name: str, value: str) -> str:
    if len(value) > limits.VALUE_CHARS:
        raise TooLarge(f"`{name}` has {len(value):,} characters; the limit is {limits.VALUE_CHARS:,}")
    if "\0" in value:
        raise BadInput(f"`{name}` holds a NUL character")
    secrets.refuse(value, f"`{name}`", name=name, mend=_MEND)
    return value


def value_of(name: str, definition: Any, workspace: Path, earlier: Mapping[str, str | None]) -> str:
    if not isinstance(definition, dict):
        return str(getattr(definition, "written", None) or values.as_text(definition))
    try:
        done = children.capture(definition["command"], cwd=workspace, env=earlier, timeout=limits.CHECK_COMMAND_SECONDS)
    except TimeoutError:
        raise BadInput(f"the command of `{name}` took over {limits.CHECK_COMMAND_SECONDS:g} seconds") from None
    except OSError as error:
        raise BadInput(f"the command of `{name}` could not start: {error.strerror}") from None
    if done.code:
        raise BadInput(
            f"the command of `{name}` failed ({children.exit_text(done.code)}): {secrets.mask(done.last_words())}"
        )
    if (text := decode(done.stdout)) is None:
        raise BadInput(f"the command of `{name}` printed {NOT_TEXT}")
    return _storable(name, comparable(text))


def credential(name: str, reference: Mapping[str, str]) -> str:
    if not (secret := os.environ.get(reference["env"])):
        raise BadInput(f"`{name}` comes from the environment variable {reference['env']}, which is not set")
    return reference.get("prefix", "") + secret


def names_in(value: Any) -> list[str]:
    if isinstance(value, str):
        return [name for escaped, name in _USE.findall(value) if not escaped]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for item in items for name in names_in(item)]


def require_known(value: Any, known: Collection[str], credentials: Collection[str]) -> None:
    for name in names_in(value):
        if name in credentials:
            raise BadInput(f"`${{{name}}}` is a credential, and this text is stored; {_MEND}")
        if name not in known:
            mend = suggest(name, known) if known else "add it under [vars]"
            raise BadInput(f"`${{{name:.80}}}` is not a variable; {mend} (write $${{ for a plain ${{)")


def require_no_use(command: Any, known: Collection[str]) -> None:
    """A list is run with no shell and nothing is pasted into a command, so `${name}` there would stay as it is."""
    if isinstance(command, list) and not any(part.startswith("-") and part.endswith("c") for part in map(str, command)):
        for name in names_in(command):
            if name in known:
                raise BadInput(
                    f"`${{{name}}}` is never pasted into a command. Write the command as one string, "
                    f'in which the shell reads "${name}" from the environment'
                )


Escape = Callable[[str, str], str]  # a value, and the text that comes before it


def _as_it_is(value: str, _before: str) -> str:
    return value


def _in_url(value: str, before: str) -> str:
    if before.count("/") < 3 and "?" not in before:  # the scheme, the host and the port are the variable's to give
        return value
    return quote(value, safe="" if "?" in before else "/")


def _in_query(value: str, before: str) -> str:
    open_quote = re.sub(r"'[^']*'|\"[^\"]*\"", "", before).lstrip("".join(set(before) - set("'\"")))[:1]
    if open_quote:
        return value.replace(open_quote, open_quote * 2)
    return f"({value})" if re.fullmatch(_PLAIN_NUMBER, value) else "'" + value.replace("'", "''") + "'"


_ESCAPES: dict[str, Escape] = {"http": _in_url, "query": _in_query, "matches": lambda value, _: re.escape(value)}


def fill(value: Any, variables: Mapping[str, str], escape: Escape = _as_it_is) -> Any:
    if isinstance(value, list):
        return [fill(item, variables) for item in value]
    if isinstance(value, dict):
        return {name: fill(item, variables) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    filled, end = "", 0
    for use in _USE.finditer(value):
        filled += value[end : use.start()]
        filled += use[0][1:] if use[1] else escape(variables[use[2]], filled)
        end = use.end()
    return filled + value[end:]


def literal(value: Any) -> Any:
    """What `fill` turns back into `value`."""
    if isinstance(value, dict):
        return {name: literal(item) for name, item in value.items()}
    return _USE.sub(lambda use: "$" + use[0], value) if isinstance(value, str) else value


def fill_check(
    table: Mapping[str, Any], variables: Mapping[str, str], credentials: Mapping[str, Any]
) -> dict[str, Any]:
    """A check with its variables filled in, each escaped for its place. A command gets them through its environment."""
    filled = {name: fill(table[name], variables, _ESCAPES.get(name, _as_it_is)) for name in table if name != "command"}
    filled = {**table, **filled}
    if "command" in filled and (variables or credentials) and isinstance(filled.get("variables", {}), dict):
        filled["variables"] = {**variables, **credentials, **filled.get("variables", {})}
    return filled
