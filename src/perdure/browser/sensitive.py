"""A packet's sensitive values, of which its document has only references.

Each version's private file has `facts`, by name, and `cells`, by row and column. A value from `env` is in no file.
Release 0.1.0 kept a value in the database, as a salted content, and its packets are still read from there.
"""

from __future__ import annotations

import os
from typing import Any

from perdure.authority.context import Context
from perdure.browser import private
from perdure.store.tables import blobs
from perdure.store.tables.documents import DocumentRow
from perdure.system import ids
from perdure.system.text import unix_lines

_SALT_BYTES = 16
_REFERENCE = "private-"


def new_reference() -> str:
    """It tells one value from the next, and nothing about either."""
    return ids.random(_REFERENCE)


def columns_of(value: dict[str, Any]) -> list[str]:
    return value["rows"]["sensitive"] if value["rows"] else []


def names_in(value: dict[str, Any]) -> list[str]:
    return [*value["sensitive"], *value["env"], *columns_of(value)]


def in_database(value: dict[str, Any]) -> dict[str, str]:
    """The digest of each content that release 0.1.0 stored, by its fact."""
    return {name: one for name, one in value["sensitive"].items() if not one.startswith(_REFERENCE)}


def absent(ctx: Context, packet: DocumentRow) -> list[str]:
    """The facts and columns that must be given again before they can be used here."""
    kept, value = private.read(ctx, packet), packet.value
    present = {*kept.get("facts", ()), *in_database(value), *(columns_of(value) if kept.get("cells") else ())}
    return [name for name in (*value["sensitive"], *columns_of(value)) if name not in present]


def values(ctx: Context, packet: DocumentRow, row: int | None = None) -> dict[str, str]:
    """Its facts, and the cells of one row. A value that this machine or this process lacks is left out."""
    kept, old, named = private.read(ctx, packet), in_database(packet.value), packet.value["env"]
    stored = {name: blobs.whole(ctx.store, digest)[_SALT_BYTES:].decode() for name, digest in old.items()}
    found = {name: unix_lines(os.environ[one]) for name, one in named.items() if os.environ.get(one)}
    return {**stored, **kept.get("facts", {}), **found, **kept.get("cells", {}).get(str(row), {})}


def every_cell(ctx: Context, packet: DocumentRow) -> set[str]:
    """Of all rows, since a page that lists records shows those of others."""
    return {cell for row in private.read(ctx, packet).get("cells", {}).values() for cell in row.values() if cell}
