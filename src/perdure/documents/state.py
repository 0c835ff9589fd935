"""`agent.state`: named, versioned JSON values."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

from perdure.authority.context import Context, valid_name
from perdure.documents import versions
from perdure.documents.versions import STATE
from perdure.errors import BadInput, Busy, NotFound, WrongState
from perdure.records import Document
from perdure.store.tables import documents
from perdure.store.tables.documents import DocumentRow
from perdure.system import ids, secrets, values
from perdure.system.locks import Lock

_WAIT_SECONDS = 60


class State:
    """A scope reads its own document, else the unscoped one, and writes its own. `state[name]` works too."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def _row(self, name: str) -> DocumentRow | None:
        valid_name(name, "the document's name")
        return next(filter(None, (versions.current(self._ctx, space, STATE, name) for space in self._ctx.spaces)), None)

    def _turn(self, name: str) -> Lock:
        """A lock on the one document, so that a slow update holds up nothing else in the store."""
        secrets.refuse(valid_name(name, "the document's name"), "the document's name")
        lease = self._ctx.store.lease(ids.derived("s", self._ctx.space, name), _WAIT_SECONDS)
        if lease is None:
            raise Busy(f"another process has been updating the state document {name} for over {_WAIT_SECONDS} seconds")
        return lease

    def _write(self, name: str, value: Any) -> Document:
        value = values.bounded(value, f"the state document {name}")
        secrets.refuse(value, f"the state document {name}", name=name)
        own = versions.current(self._ctx, self._ctx.space, STATE, name)
        if own and values.dumps(own.value) == values.dumps(value):
            return versions.public(self._ctx, own)
        return versions.publish(self._ctx, versions.draft(self._ctx, STATE, name, value))

    def get(self, name: str, default: Any = None) -> Any:
        row = self._row(name)
        return row.value if row else default

    def document(self, name: str) -> Document | None:
        """The value with its version."""
        row = self._row(name)
        return versions.public(self._ctx, row) if row else None

    def set(self, name: str, value: Any, *, if_version: int | None = None) -> Document:
        """Write the next version. With `if_version`, only if that is the current one; 0 stands for none."""
        with self._turn(name):
            row = self._row(name)
            if if_version not in (None, found := row.version if row else 0):
                raise WrongState(f"the state document {name} is at version {found}, not {if_version}")
            return self._write(name, value)

    def update(self, name: str, change: Callable[[Any], Any], *, default: Any = None) -> Any:
        """Replace the value with `change(value)`, with no other write in between, and return the new value.

        If `change` edits a list or a dict in place and returns None, the edited value is kept.
        """
        if not callable(change):
            raise BadInput("`update` takes a function from the old value to the new; `set` takes a value")
        with self._turn(name):
            before = self.get(name, copy.deepcopy(default))
            after = change(before)
            return self._write(name, before if after is None and isinstance(before, list | dict) else after).value

    def delete(self, name: str) -> None:
        """Its earlier versions stay in `history`."""
        ctx = self._ctx
        with self._turn(name), ctx.store.transaction():
            if (row := versions.current(ctx, ctx.space, STATE, name)) is None:
                raise NotFound(f"there is no state document named {name}")
            row.status = "earlier"
            documents.TABLE.save(ctx.store, row, "status")
            ctx.journal("state.deleted", row.id, text=name)

    def history(self, name: str) -> list[Document]:
        """The versions that are kept, oldest first."""
        row = self._row(name)
        return versions.history(self._ctx, row.space if row else self._ctx.space, STATE, name)

    def names(self) -> list[str]:
        return sorted({row.name for row in documents.with_status(self._ctx.store, self._ctx.spaces, STATE, "current")})

    def __getitem__(self, name: str) -> Any:
        if (row := self._row(name)) is None:
            raise NotFound(f"there is no state document named {name}")
        return row.value

    def __setitem__(self, name: str, value: Any) -> None:
        self.set(name, value)

    def __contains__(self, name: str) -> bool:
        return self._row(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())
