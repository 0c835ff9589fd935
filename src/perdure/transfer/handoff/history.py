"""An agent's handoffs as this store knows them, from the invitation to the way back from one that has no return.

An invitation is a handoff's id and secret, made by the destination. It binds the envelope to that one store.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, cast

from perdure.authority.context import Context
from perdure.checks import reading
from perdure.documents import transcripts
from perdure.errors import BadInput, LineageConflict, WrongState
from perdure.records import Handoff, Reclaim
from perdure.saved_agents import manage as saved_agents
from perdure.store import location
from perdure.store.base import NOBODY, Store
from perdure.store.tables import agents, handoffs
from perdure.store.tables.handoffs import HandoffRow
from perdure.system import clock, ids, limits, settings, values
from perdure.system.text import decode, os_faults
from perdure.transfer.bundles import container

OPENING = b'{"perdure_invitation":'
MODE = "handoff"  # of the incarnations that handoffs begin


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
    with (
        os_faults(f"cannot write {target}"),
        open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as file,
    ):
        file.write(json.dumps(fields) + "\n")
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


def public(ctx: Context, row: HandoffRow) -> Handoff:
    return Handoff(
        id=row.id,
        agent=ctx.agent.name,
        status=cast(Any, row.status),
        to=row.terms.get("to"),
        fenced=agents.fence_of(ctx.store, ctx.agent) == row.id,
        moved_at=clock.moment(row.moved_at),
    )


def listed(ctx: Context) -> list[Handoff]:
    saved_agents.require_whole(ctx, "handoff")
    with ctx.store.transaction(write=False):
        return [public(ctx, row) for row in handoffs.history(ctx.store, ctx.space)]


def fencing(ctx: Context) -> HandoffRow | None:
    fence = agents.fence_of(ctx.store, ctx.agent)
    return handoffs.TABLE.get(ctx.store, fence) if fence else None


def latest_move(ctx: Context) -> float:
    return max((row.moved_at for row in handoffs.history(ctx.store, ctx.space)), default=0.0)


def move(ctx: Context, row: HandoffRow, status: str, *, at: float | None = None) -> None:
    """Put a handoff's next status on record, as the agent's latest move."""
    row.status, row.moved_at = status, max(at or clock.now(), latest_move(ctx) + 0.001)
    handoffs.TABLE.save(ctx.store, row)
    ctx.journal(f"handoff.{status}", row.id)


def reclaim(ctx: Context, confirm: str | None) -> Reclaim:
    """The new incarnation is one that the other store has never seen, which is how a later return shows the fork."""
    saved_agents.require_whole(ctx, "handoff")
    with ctx.store.transaction():
        if (row := fencing(ctx)) is None:
            raise WrongState(f"the agent {ctx.agent.name} is in this store, so there is nothing to reclaim")
        token = values.digest(["reclaim", row.id, row.status])[:12]
        if confirm is None:
            return Reclaim(handoff=public(ctx, row), reclaimed=False, confirmation=token)
        if confirm != token:
            raise WrongState("that confirmation is for another handoff; ask again without it")
        agents.set_fence(ctx.store, ctx.agent, None)
        move(ctx, row, "reclaimed")
        transcripts.begin(ctx, MODE)
        return Reclaim(handoff=public(ctx, row), reclaimed=True, confirmation=None)
