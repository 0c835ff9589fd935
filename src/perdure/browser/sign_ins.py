"""Saved sessions of sites. Each is a private file, and a document with its origins; it counts while both are there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from perdure.authority.context import Context
from perdure.browser import addresses, private
from perdure.documents import versions
from perdure.errors import BadInput, NotFound
from perdure.store.tables import documents
from perdure.store.tables.documents import CONTROL, DocumentRow
from perdure.system import clock

_NAME = "sign-in"
_COOKIE = {"name": str, "value": str, "domain": str, "path": str}
_MAY_HAVE = {"expires": int | float, "httpOnly": bool, "secure": bool}

State = dict[str, Any]  # Playwright's `storage_state`


@dataclass(frozen=True, kw_only=True)
class SignIn:
    id: str
    origins: list[str]
    created_at: datetime


def public(row: DocumentRow) -> SignIn:
    return SignIn(id=row.id, origins=row.value["origins"], created_at=clock.moment(row.created_at))


def _rows(ctx: Context) -> list[DocumentRow]:
    return [
        row for row in documents.with_status(ctx.store, [ctx.space], CONTROL, "current") if row.name.startswith(_NAME)
    ]


def listed(ctx: Context) -> list[DocumentRow]:
    return [row for row in _rows(ctx) if private.has(ctx, row)]


def of_origin(ctx: Context, origin: str | None) -> DocumentRow | None:
    return next((row for row in listed(ctx) if origin in row.value["origins"]), None)


def state_of(ctx: Context, row: DocumentRow) -> State:
    return private.read(ctx, row)


def credentials(state: State) -> list[str]:
    stored = [item for one in state["origins"] for item in one["localStorage"]]
    return [one["value"] for one in (*state["cookies"], *stored)]


def _goes_to(cookie: dict[str, Any], origin: str) -> bool:
    host, domain = (addresses.endpoint(origin) or ("", ""))[1], cookie["domain"].lower().strip("[]")
    return bool(host == domain.lstrip(".") or (domain.startswith(".") and host.endswith(domain)))


def neighbours(row: DocumentRow, state: State, origins: Sequence[str]) -> list[str]:
    """The origins that are not the session's and would get its cookies, which know no port or scheme."""
    others = [one for one in origins if one not in row.value["origins"]]
    return [one for one in others if any(_goes_to(cookie, one) for cookie in state["cookies"])]


def _cookie(given: Any) -> dict[str, Any]:
    if not all(isinstance(given[name], kind) for name, kind in _COOKIE.items()):
        raise TypeError
    kept = {name: given[name] for name, kind in (_COOKIE | _MAY_HAVE).items() if isinstance(given.get(name), kind)}
    return kept | ({"sameSite": given["sameSite"]} if given.get("sameSite") in ("Strict", "Lax", "None") else {})


def _bound(state: Any, origins: Sequence[str]) -> State:
    """Only what belongs to these origins. A browser's state also has the identity provider's cookies, and others."""
    try:
        cookies = [one for one in map(_cookie, state["cookies"]) if any(_goes_to(one, origin) for origin in origins)]
        stored = [
            {
                "origin": one["origin"],
                "localStorage": [{n: str(item[n]) for n in ("name", "value")} for item in one["localStorage"]],
            }
            for one in state.get("origins", ())
            if addresses.origin_of(one["origin"]) in origins
        ]
    except (LookupError, TypeError, AttributeError):
        raise BadInput("that is no `storage_state` of Playwright, which has a list `cookies` of their tables") from None
    return {"cookies": cookies, "origins": stored}


def save(ctx: Context, origins: Sequence[str], state: Any) -> SignIn:
    """It replaces each session that has one of the origins."""
    ctx.require_operator("browser login")
    origins = sorted({*map(addresses.valid_origin, origins)})
    kept = _bound(state, origins)
    if not kept["cookies"] and not any(one["localStorage"] for one in kept["origins"]):
        raise BadInput(f"there is no cookie or stored value of {', '.join(origins)}, so nothing was saved")
    row = versions.draft(ctx, CONTROL, f"{_NAME} {origins[0]}", {"origins": origins})
    row.status, row.version = "current", 1
    with ctx.store.transaction():
        for old in _rows(ctx):
            if {*old.value["origins"]} & {*origins}:
                documents.TABLE.delete(ctx.store, old)
        documents.TABLE.save(ctx.store, row)
        ctx.journal("browser.signed_in", row.id, text=", ".join(origins))
    private.write(ctx, row, kept)
    return public(row)


def refresh(ctx: Context, row: DocumentRow, state: State) -> None:
    """A site may replace its cookies as they are used, and refuse the old ones."""
    if (saved := state_of(ctx, row)) and (kept := _bound(state, row.value["origins"])) != saved:
        private.write(ctx, row, kept)


def revoke(ctx: Context, origin: str) -> SignIn:
    ctx.require_operator("browser logout")
    origin = addresses.origin_of(origin) or addresses.valid_origin(origin)
    with ctx.store.transaction():
        if (row := next((row for row in _rows(ctx) if origin in row.value["origins"]), None)) is None:
            raise NotFound(f"no session is saved for {origin}")
        documents.TABLE.delete(ctx.store, row)
        ctx.journal("browser.signed_out", row.id, text=", ".join(row.value["origins"]))
    private.sweep(ctx)
    return public(row)
