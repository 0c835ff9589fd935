"""The tokens of the HTTP API. Only a digest of each is kept."""

from __future__ import annotations

from perdure.store.base import Store
from perdure.store.tables.table import Row, Table, plain

OPERATOR = 0  # the `space` of a token that is no agent's


class TokenRow(Row):
    digest: str
    read_only: bool
    label: str | None
    workspace: str | None
    created_at: float
    expires_at: float | None
    all_scopes: bool = False  # an agent's token that may choose any of its scopes


TABLE = Table("access_tokens", "token", TokenRow, as_json=plain())
_VALID = "(expires_at IS NULL OR expires_at > ?)"


def with_digest(store: Store, digest: str, now: float) -> TokenRow | None:
    return TABLE.first(store, f"digest = ? AND {_VALID}", (digest, now))


def valid(store: Store, now: float) -> list[TokenRow]:
    return TABLE.where(store, f"{_VALID} ORDER BY n", (now,))


def drop_expired(store: Store, now: float) -> None:
    store.query("DELETE FROM access_tokens WHERE expires_at <= ?", (now,))
