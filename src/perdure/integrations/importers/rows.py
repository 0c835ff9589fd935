"""What a reader yields, and how a table of fields becomes that."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

TEXT = ("text", "memory", "content", "fact", "note", "observation", "body", "message", "notes", "memories")
DATE = ("occurred", "createdat", "created", "date", "timestamp", "datetime", "when", "modified", "updatedat")
SCOPE = ("scope", "userid")
KINDS = ("fact", "observation", "event", "decision", "lesson", "preference")
KNOWN = frozenset([*TEXT, *DATE, *SCOPE, "kind", "speaker", "thread", "meta", "metadata", "id"])


@dataclass(kw_only=True, slots=True)
class Row:
    """One memory, with its values as the file spelled them. `where` is its place in the input, like `line 3`."""

    where: str
    text: Any
    when: Any = None
    scope: Any = None
    kind: str = "fact"
    speaker: Any = None
    thread: Any = None
    meta: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Rejected:
    """A record that is wrong: its place in the input, and why. The import goes on, and exits with 1."""

    where: str
    reason: str


@dataclass(slots=True)
class Skipped:
    """A record that is no memory by its format's own rules: its place in the input, and why."""

    where: str
    reason: str


Rows = Generator[Row | Rejected | Skipped, None, None]
Record = tuple[str, dict[str, Any]]  # its place, and its fields


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`Created At`, `createdAt` and `created_at` are one name."""
    return re.sub(r"[\W_]+", "", name).casefold()


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def text_names(text_field: str | None) -> tuple[str, ...]:
    return (plain_name(text_field),) if text_field else TEXT


def take(fields: dict[str, Any], names: Iterable[str]) -> Any:
    """Remove and return the first of these fields that has a value."""
    spelled = {plain_name(name): name for name, value in reversed(fields.items()) if not is_blank(value)}
    return next((fields.pop(spelled[name]) for name in names if name in spelled), None)


def as_meta(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that have a value, with those of a nested `metadata` or `meta` table brought up beside them."""
    meta = {name: value for name, value in fields.items() if not is_blank(value)}
    for name in [name for name in meta if plain_name(name) in ("meta", "metadata")]:
        if isinstance(meta[name], dict) and not meta[name].keys() & meta.keys():
            meta |= meta.pop(name)
    return meta


def from_fields(where: str, fields: dict[str, Any], text_field: str | None) -> Row | Rejected:
    """A row by its fields' names. Any other field, `check` and `status` among them, is only metadata."""
    present = set(map(plain_name, fields))
    # Only the first: where `text` is empty, a `note` beside it is not the memory.
    named = [name for name in text_names(text_field) if name in present][:1]
    if (text := take(fields, named)) is None:
        if named:
            return Rejected(where, "the text is empty")
        return Rejected(where, f"it has no field `{text_field or 'text'}`; --text-field names another")
    row = Row(where=where, text=text, when=take(fields, DATE), scope=take(fields, SCOPE))
    row.speaker, row.thread = take(fields, ["speaker"]), take(fields, ["thread"])
    if (kind := take(fields, ["kind"])) is not None and str(kind).strip().lower() in KINDS:
        row.kind, kind = kind.strip().lower(), None
    row.meta = as_meta(fields | {"kind": kind})
    if row.scope is None:
        row.scope = take(row.meta, ["userid"])  # from a nested `metadata`
    return row


def each(records: Iterable[Record | Rejected], read: Callable[[str, dict[str, Any]], Rows]) -> Rows:
    for record in records:
        yield from [record] if isinstance(record, Rejected) else read(*record)
