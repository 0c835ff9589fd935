"""An invitation: a handoff's id and secret, made by the destination. It binds the envelope to that one store."""

from __future__ import annotations

import json
import os
import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.checks import reading
from perdure.errors import BadInput, LineageConflict
from perdure.store import location
from perdure.store.base import NOBODY, Store
from perdure.store.tables import agents, handoffs
from perdure.store.tables.handoffs import HandoffRow
from perdure.system import ids, limits, settings
from perdure.system.text import decode
from perdure.transfer.bundles import container

OPENING = b'{"perdure_invitation":'


class Invitation(NamedTuple):
    id: str
    secret: bytes


def _make(store: Store) -> Invitation:
    if why := store.refusal():
        raise BadInput(f"{store.address} can take no agent: {why}")
    row = HandoffRow(id=ids.random("h"), space=0, status="invited", secret=os.urandom(32), terms={}, moved_at=0.0)
    with (nobodys := store.acting_for(NOBODY)).transaction():
        handoffs.TABLE.save(nobodys, row)
    return Invitation(row.id, row.secret)


def write(store: Store, path: str | os.PathLike[str]) -> str:
    target = container.valid_path(path)
    if os.path.lexists(target):
        raise BadInput(f"{target} exists, and is not replaced; choose another name")
    made = _make(store)
    fields = {"perdure_invitation": 1, "handoff": made.id, "secret": made.secret.hex()}
    try:
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as file:
            file.write(json.dumps(fields) + "\n")
    except OSError as error:
        raise BadInput(f"cannot write {target}: {error.strerror}") from None
    return made.id


def _read(path: Path) -> Invitation:
    try:
        with reading.regular_file(str(path)) as (descriptor, _):
            fields = json.loads(decode(os.read(descriptor, limits.KIB)) or "")
        found = Invitation(fields["handoff"], bytes.fromhex(fields["secret"]))
        if fields["perdure_invitation"] == 1 and re.fullmatch("h[0-9a-f]{20}", found.id) and len(found.secret) == 32:
            return found
    except (OSError, reading.Unreadable) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise BadInput(f"{path} is not an invitation; `perdure handoff invite` in the other store writes one")


class Destination:
    """An invitation's file, or a store that this process can reach and ask for one."""

    def __init__(self, ctx: Context, to: str | os.PathLike[str]) -> None:
        self._ctx, self._given, self._place = ctx, None, None
        if not settings.is_database_url(to) and (path := container.valid_path(to)).is_file():
            self._given = _read(path)
            self.name = f"the store that made the invitation {self._given.id}"
        else:
            self._place = location.find(to)
            self.name = str(self._place)

    def check(self) -> list[str]:
        """Refuse what is known to fail, while the agent is still here. Returns notices."""
        ctx = self._ctx
        if self._place is None:
            assert self._given is not None
            if known := handoffs.TABLE.get(ctx.store, self._given.id):
                why = "is this store's own" if known.status == "invited" else "was used before"
                raise BadInput(f"that invitation {why}; ask the other store for a new one")
            return []
        if self._place.address == ctx.store.address:
            raise BadInput(f"{self.name} is the store that the agent is in")
        if not self._place.exists():
            return [f"There is neither a store nor an invitation at {self.name}, so a new store is made there."]
        with closing(self._place.open(read_only=True)) as store:
            if agents.was_deleted(store, ctx.agent.id):
                raise LineageConflict(f"the agent was deleted from {self.name}, and a deletion wins over a handoff")
        return []

    def invitation(self) -> Invitation:
        if self._place is None:
            assert self._given is not None
            return self._given
        with closing(self._place.open()) as store:
            made = _make(store)
        if handoffs.TABLE.get(self._ctx.store, made.id):
            raise BadInput(f"{self.name} is the store that the agent is in")
        return made
