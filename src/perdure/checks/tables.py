"""Reading one table of a task or of the store's settings, in which a credential is only ever a reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from perdure.checks import references
from perdure.errors import BadInput
from perdure.system import limits, secrets, values
from perdure.system.text import required, suggest

Reader = Callable[[Any, str], Any]


def read(table: object, owner: str, readers: Mapping[str, Reader]) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise BadInput(f"`{owner}` must be a table; write [{owner}] before its settings")
    if unknown := next((name for name in table if name not in readers), None):
        raise BadInput(f"[{owner}] has no setting `{unknown:.80}`; {suggest(unknown, readers)}")
    return {name: readers[name](value, name) for name, value in table.items()}


def text(value: Any, name: str) -> str:
    secrets.refuse(given := required(value, f"`{name}`", limits.INTENT_CHARS), f"`{name}`", mend=_BY_REFERENCE)
    return given


_BY_REFERENCE = 'name an environment variable in its place, as { env = "NAME" }'


def credential(value: Any, name: str) -> Mapping[str, str]:
    if not references.is_env(value):
        raise BadInput(f"`{name}` is never written out; {_BY_REFERENCE}")
    return dict(value)


def names(value: Any, name: str) -> list[str]:
    return [text(item, name) for item in (value if isinstance(value, list) else [value])]


def texts(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise BadInput(f"`{name}` must be a table")
    secrets.refuse(value, f"`{name}`", mend=_BY_REFERENCE)
    return {key: item if references.is_env(item) else values.as_text(item) for key, item in value.items()}
