"""Tokens, which are the only source of a request's authority.

A token hashes to a *pass*, and the pass to what the store keeps. A browser's cookie holds only the pass, which shows
pages and changes nothing: a cookie also goes to every other server on the same host, whatever its port.
"""

from __future__ import annotations

import secrets as randomness
import threading
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256

from perdure.authority.context import Context
from perdure.errors import BadInput, NotFound
from perdure.store.base import NOBODY, Store
from perdure.store.tables import agents, api_tokens
from perdure.store.tables.agents import AgentRow
from perdure.store.tables.api_tokens import TokenRow
from perdure.system import clock, ids, limits, secrets
from perdure.system.text import required

PREFIX = "perdure_"


@dataclass(frozen=True, kw_only=True)
class Token:
    """What is known of a token. `secret` is there only when it has just been made."""

    id: str
    role: str
    agent: str | None
    scope: str | None
    read_only: bool
    label: str | None
    created_at: datetime
    expires_at: datetime | None
    secret: str | None = None
    all_scopes: bool = False


@dataclass(frozen=True)
class Caller:
    """Whose a token is. `agent` is None for the operator."""

    row: TokenRow
    agent: AgentRow | None = None
    scope: str | None = None

    @property
    def role(self) -> str:
        return "operator" if self.agent is None else "agent"

    @property
    def chooses_scope(self) -> bool:
        return self.agent is None or bool(self.row.all_scopes)

    def public(self, secret: str | None = None) -> Token:
        return Token(
            id=self.row.id,
            role=self.role,
            agent=self.agent.name if self.agent else None,
            scope=self.scope,
            read_only=bool(self.row.read_only),
            label=self.row.label,
            created_at=clock.moment(self.row.created_at),
            expires_at=clock.maybe_moment(self.row.expires_at),
            secret=secret,
            all_scopes=bool(self.row.all_scopes),
        )


def _hash(purpose: str, text: str) -> str:
    return sha256(f"{purpose}\n{text}".encode(errors="replace")).hexdigest()


def pass_of(secret: str) -> str:
    return _hash("pass", secret)


def create(
    store: Store,
    holder: Context | None,
    *,
    label: str | None = None,
    read_only: bool = False,
    expires_in: clock.Duration | None = None,
    all_scopes: bool = False,
    maker: Caller | None = None,
) -> Token:
    """A token for an agent, in its scope and workspace; or with None, for the operator. It expires with its `maker`."""
    if all_scopes and (holder is None or holder.scope is not None):
        raise BadInput("a token for all scopes is one agent's, and has no scope of its own")
    if label is not None:
        secrets.refuse(required(label, "the label", limits.NAME_CHARS), "the label")
    secret, now = PREFIX + randomness.token_hex(32), clock.now()
    ends = [] if expires_in is None else [now + clock.seconds(expires_in, "expires")]
    ends += [maker.row.expires_at] if maker and maker.row.expires_at is not None else []
    row = TokenRow(
        id=ids.random("t"),
        space=holder.space if holder else api_tokens.OPERATOR,
        digest=_hash("stored", pass_of(secret)),
        read_only=read_only,
        label=label,
        workspace=holder.exact_workspace if holder else None,
        created_at=now,
        expires_at=min(ends, default=None),
        all_scopes=all_scopes,
    )
    store = holder.store if holder else store.acting_for(NOBODY)
    with store.transaction():
        api_tokens.drop_expired(store, now)
        api_tokens.TABLE.save(store, row)
        if holder and holder.scope is not None:
            agents.add_space(store, holder.agent, holder.scope)
    return (Caller(row, holder.agent, holder.scope) if holder else Caller(row)).public(secret)


def _caller(store: Store, row: TokenRow | None) -> Caller | None:
    if row is None or row.space == api_tokens.OPERATOR:
        return Caller(row) if row else None
    owner = agents.owner_of(store, row.space)
    return Caller(row, *owner) if owner else None


def identify(store: Store, its_pass: str) -> Caller | None:
    return _caller(store, api_tokens.with_digest(store, _hash("stored", its_pass), clock.now()))


def listed(store: Store) -> list[Token]:
    return [caller.public() for row in api_tokens.valid(store, clock.now()) if (caller := _caller(store, row))]


def revoke(store: Store, named: str) -> Token:
    """By its id, or by the token itself: whoever finds one that has leaked has only that."""
    store = store.acting_for(NOBODY)
    with store.transaction():
        if named.startswith(PREFIX):
            caller = identify(store, pass_of(named))
        else:
            spaces = list({row.space for row in api_tokens.valid(store, 0)}) or [api_tokens.OPERATOR]
            caller = _caller(store, api_tokens.TABLE.find(store, named, spaces))
        if caller is None:
            raise NotFound("this store has no such token")
        api_tokens.TABLE.delete(store, caller.row)
    return caller.public()


class Invitation:
    """The code in the sign-in link. It works once, so a link in an old log is worth nothing."""

    def __init__(self) -> None:
        self.code = randomness.token_urlsafe(24)
        self._unused = threading.Lock()

    def accept(self, code: str) -> bool:
        return randomness.compare_digest(pass_of(code), pass_of(self.code)) and self._unused.acquire(blocking=False)
