"""What one session of a host carries from event to event, and the calls that it has open."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from perdure.authority.context import Context
from perdure.integrations.hosts.dialect import Event
from perdure.store.tables import documents
from perdure.store.tables.documents import DocumentRow
from perdure.system import clock, ids, secrets
from perdure.system.text import storable

State = dict[str, Any]
_KIND = "session"
_STATUS: Final = "earlier"  # only current documents travel in bundles, and this one is of no use elsewhere


def name_of(event: Event) -> str:
    return f"{event.dialect.name} {event.session}".strip()


def read(ctx: Context, name: str) -> State:
    rows = documents.versions(ctx.store, ctx.space, _KIND, name, 1)
    return (rows[0].value if rows else None) or {}


@contextmanager
def changing(ctx: Context, name: str) -> Iterator[State]:
    """One transaction, since a host runs the hooks of parallel calls at once. A state left empty is deleted."""
    with ctx.store.transaction():
        rows = documents.versions(ctx.store, ctx.space, _KIND, name, 1)
        row = rows[0] if rows else _new(ctx, name)
        row.value, row.created_at = row.value or {}, clock.now()
        yield row.value
        if row.value:
            documents.TABLE.save(ctx.store, row)
        elif rows:
            documents.TABLE.delete(ctx.store, row)


def _new(ctx: Context, name: str) -> DocumentRow:
    return DocumentRow(
        id=ids.random("d"),
        space=ctx.space,
        kind=_KIND,
        name=name,
        version=1,
        status=_STATUS,
        author=ctx.role,
        value=None,
        created_at=0,
    )


def every(ctx: Context) -> list[DocumentRow]:
    """`created_at` is when each was last heard from."""
    return documents.with_status(ctx.store, [ctx.space], _KIND, _STATUS)


def keep_last(state: State, name: str, item: str, most: int) -> None:
    state[name] = [*(one for one in state.get(name, ()) if one != item), item][-most:]


def excerpt(text: str, limit: int) -> str:
    """A host's text as it may be stored. It is masked before it is cut, or half a credential could be kept."""
    text = secrets.mask(storable(text[: 4 * limit + 4096]).replace("\0", "")).strip()
    return text if len(text) <= limit else text[: limit - 1] + "…"
