"""The operator's hand on the browser: the table `[browser]` of the settings, and switches and questions.

Those are kept in the store, so that any process can set them and none forgets them.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from perdure import system
from perdure.authority.context import Context
from perdure.browser import addresses
from perdure.checks import tables
from perdure.documents import versions
from perdure.errors import BadInput, Busy, WrongState
from perdure.store import pagination
from perdure.store.tables import documents, gaps, journal
from perdure.store.tables.documents import CONTROL, QUESTION, DocumentRow
from perdure.system import clock, ids, limits, settings, values
from perdure.system.locks import polls

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_VOLATILE = ("*csrf*", "*xsrf*", "*captcha*", "authenticity_token", "_token", "__requestverificationtoken")
_CLOSING_SECONDS = 30


def _has_no_screen() -> bool:
    return system.LINUX and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


@dataclass(frozen=True, kw_only=True)
class Options:
    enabled: bool = False
    chromium: str | None = None
    headless: bool = field(default_factory=_has_no_screen)
    sandbox: bool = field(default_factory=lambda: system.user_id() != 0)  # Chromium has none for root
    timeout: float = 20
    wait: float = 120
    in_flight: float = limits.IN_FLIGHT_SECONDS
    volatile: list[str] = field(default_factory=lambda: [*_VOLATILE])

    @classmethod
    def of_store(cls, folder: Path) -> Options:
        with settings.section(folder, "browser") as table:
            flags = dict.fromkeys(("enabled", "headless", "sandbox"), values.flag)
            others = {"chromium": tables.text, "timeout": clock.time_limit, "wait": clock.seconds}
            others["in_flight"] = clock.seconds
            return cls(**tables.read(table, "browser", {**flags, **others, "volatile": tables.names}))

    def program(self) -> str:
        names = [os.path.expanduser(self.chromium)] if self.chromium else _PROGRAMS
        if found := next(filter(None, map(shutil.which, names)), None):
            return found
        raise BadInput(f"there is no program `{names[0]}`; install Chromium, or name it as `chromium` under [browser]")


@dataclass(frozen=True, kw_only=True)
class Question:
    """A `fact` that the packet lacks, for the field that the page calls `label`; or a `challenge` for a person."""

    id: str
    packet: str | None
    url: str | None
    fact: str | None = None
    is_file: bool = False
    label: str | None = None
    challenge: str | None = None
    taken: bool = False
    created_at: datetime


def public(_ctx: Context, row: DocumentRow) -> Question:
    return Question(id=row.id, created_at=clock.moment(row.created_at), **row.value)


def lease_name(ctx: Context) -> str:
    """A release changes it, so that the holder loses the lease at once, even if it is slow to close its browser."""
    return ids.derived("browser", ctx.space, switches(ctx).get("released"))


def switches(ctx: Context) -> dict[str, Any]:
    row = versions.current(ctx, ctx.space, CONTROL, CONTROL)
    return row.value if row else {}


def _switch(ctx: Context, event: str, **changes: Any) -> None:
    with ctx.store.transaction():
        row = versions.current(ctx, ctx.space, CONTROL, CONTROL) or versions.draft(ctx, CONTROL, CONTROL, {})
        row.status, row.version, row.value = "current", 1, row.value | changes
        documents.TABLE.save(ctx.store, row)
        ctx.journal(f"browser.{event}", row.id)


def armed_until(ctx: Context) -> float | None:
    until: float = switches(ctx).get("armed_until", 0)
    return until if until > clock.now() else None


def arm(ctx: Context, expires_in: clock.Duration) -> None:
    ctx.require_operator("browser arm")
    _switch(ctx, "armed", armed_until=clock.now() + clock.seconds(expires_in, "expires_in"))


def disarm(ctx: Context) -> None:
    ctx.require_operator("browser disarm")
    _switch(ctx, "disarmed", armed_until=0)


def copy_mark(ctx: Context) -> str | None:
    """Another for each restore. A copy does not know which forms went since its backup, so no older approval holds."""
    ended = sum(pagination.times_journaled(ctx.store, ctx.agent, journal.CAUGHT_UP).values())
    present = [[*gap] for gap in gaps.every(ctx.store)]
    return values.digest([ended, present])[:8] if ended or present else None


def questions(ctx: Context) -> list[DocumentRow]:
    return documents.with_status(ctx.store, [ctx.space], QUESTION, "pending")


def ask(ctx: Context, packet: str | None, url: str | None, **about: Any) -> DocumentRow:
    """A question that is open is not asked twice."""
    with ctx.store.transaction():
        for row in questions(ctx):
            is_same = (row.value["packet"], row.value.get("fact")) == (packet, about.get("fact"))
            if is_same and ("fact" in about or _origin(row) == addresses.origin_of(url or "")):
                return row
        row = versions.draft(ctx, QUESTION, packet or CONTROL, {"packet": packet, "url": url, **about})
        documents.TABLE.save(ctx.store, row)
        ctx.journal("browser.asked", row.id, text=about.get("fact") or about["challenge"])
    return row


def _origin(question: DocumentRow) -> str | None:
    return addresses.origin_of(question.value["url"] or "")


def challenges(ctx: Context) -> list[DocumentRow]:
    return [row for row in questions(ctx) if "challenge" in row.value]


def handover(ctx: Context, origin: str | None = None) -> DocumentRow | None:
    """The question for which the agent must keep off this origin. One that a person has taken is about all of them."""
    waiting = challenges(ctx)
    taken = (row for row in waiting if row.value.get("taken"))
    return next(taken, None) or next((row for row in waiting if origin in (None, _origin(row))), None)


def is_taken(ctx: Context) -> bool:
    return any(row.value.get("taken") for row in challenges(ctx))


def free_origins(ctx: Context, origins: Iterable[str]) -> list[str]:
    return [one for one in origins if handover(ctx, one) is None]


def end_challenges(ctx: Context, origins: Collection[str]) -> None:
    """After a sign-in to these origins."""
    with ctx.store.transaction():
        for row in challenges(ctx):
            if _origin(row) in origins and not row.value.get("taken"):
                documents.TABLE.delete(ctx.store, row)
                ctx.journal("browser.resumed", row.id)


def hand_off(ctx: Context) -> None:
    """Only from now on may the page send anything, so its scripts gain nothing by showing a challenge."""
    ctx.require_operator("browser handoff")
    with ctx.store.transaction():
        row = handover(ctx) or ask(ctx, None, None, challenge="the operator's wish")
        row.value["taken"] = True
        documents.TABLE.save(ctx.store, row, "value")
        ctx.journal("browser.handed_off", row.id)


def resume(ctx: Context) -> None:
    ctx.require_operator("browser resume")
    with ctx.store.transaction():
        if not (waiting := challenges(ctx)):
            raise WrongState("the browser is not handed to a person")
        for row in waiting:
            documents.TABLE.delete(ctx.store, row)
            ctx.journal("browser.resumed", row.id)


def release(ctx: Context) -> None:
    """Have whoever holds the lease close the browser. A page that waited for a person is given up."""
    ctx.require_operator("browser release")
    with ctx.store.transaction():
        lease = lease_name(ctx)
        _switch(ctx, "released", released=ids.random(""))
        for row in challenges(ctx):
            documents.TABLE.delete(ctx.store, row)
    if all(ctx.store.is_leased(lease) for _ in polls(_CLOSING_SECONDS)):
        raise Busy(f"the process that has the browser has not closed it in {_CLOSING_SECONDS} seconds")
