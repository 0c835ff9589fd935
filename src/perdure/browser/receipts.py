"""What the operator is shown of the browser and of each form. A form's only record is its action."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from perdure.actions import recovery, views
from perdure.authority.context import Context
from perdure.browser import attachments, control, keys, packets, rows, sign_ins
from perdure.browser.attachments import Capture
from perdure.browser.control import Options, Question
from perdure.browser.sign_ins import SignIn
from perdure.store import pagination
from perdure.store.tables import documents
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import DocumentRow
from perdure.system import clock

SKIPPED = "browser.skipped"


@dataclass(frozen=True, kw_only=True)
class FormReceipt:
    """`id` is the action's. Only a verified one that is no `step` is `submitted`. `skipped` counts its duplicates."""

    id: str
    packet: str
    url: str
    status: str
    reason: str | None
    submitted: bool
    message: str
    skipped: int
    difference: str | None
    screenshots: list[Capture]
    updated_at: datetime
    row: int | None
    step: bool
    errors: list[str]  # the site's, if it sent the form back
    batch: str | None  # what `approve-rows` takes, while the form waits for approval


@dataclass(frozen=True, kw_only=True)
class Progress:
    """`states` has a word for each row, by its number."""

    packet: str
    origin: str
    states: dict[int, str]


@dataclass(frozen=True, kw_only=True)
class Status:
    enabled: bool
    armed_until: datetime | None
    leased: bool
    handed_over: bool
    last_screenshot: Capture | None
    questions: list[Question]
    downloads: list[Capture]
    forms: dict[str, int]
    sessions: list[SignIn]
    rows: list[Progress]


def listed(ctx: Context) -> list[FormReceipt]:
    recovery.settle_orphans(ctx)
    skips = pagination.times_journaled(ctx.store, ctx.agent, SKIPPED)
    found = []
    for row in keys.mentioning(ctx, keys.KEY):
        if not row.key or not row.key.startswith(keys.KEY):
            continue
        packet, _, url = row.key.removeprefix(keys.KEY).partition(" ")[0].partition(":")
        shots, is_row = _screenshots(ctx, row), " row " in row.key
        number = re.search(r"\brow (\d+) of ", row.intent) if is_row else None
        forms = [one.value["url"] for one in shots if "action" in one.value]
        found.append(
            FormReceipt(
                id=row.id,
                packet=packet,
                url=forms[0] if is_row and forms else url,
                status=row.status,
                reason=views.reason_of(row),
                submitted=row.status == "verified" and not keys.is_step(row),
                message=views.message(row),
                skipped=skips.get(row.id, 0),
                difference=row.terms.command,
                screenshots=[*map(attachments.public, shots)],
                updated_at=clock.moment(row.updated_at),
                row=int(number[1]) if number else None,
                step=keys.is_step(row),
                errors=keys.result_of(row).get("errors", []) if row.status != "verified" else [],
                batch=rows.offered_with(row) if row.status == "blocked" else None,
            )
        )
    return found


def _screenshots(ctx: Context, row: ActionRow) -> list[DocumentRow]:
    """Those of an address lead up to one submission after another, and each of those is named by its last ones."""
    own, owner = [], None
    for shot in documents.versions(ctx.store, ctx.space, documents.SCREENSHOT, keys.start_of(row)):
        owner = shot.value.get("action", owner)
        if owner == row.id or (owner is None and not (row.terms.web_form and row.terms.command)):
            own.append(shot)
    return own[::-1]


def progress(ctx: Context) -> list[Progress]:
    found = []
    for packet in packets.every_approved(ctx):
        every = packets.rows_of(ctx, packet.value)
        for origin in packet.value["origins"] if every else ():
            attempts = rows.attempts_of(ctx, packet.name, origin, every)
            if any(attempts.values()) or len(packet.value["origins"]) == 1:
                states = {one.number: "bad" if one.fault else rows.state(attempts[one.number]) for one in every}
                found.append(Progress(packet=packet.name, origin=origin, states=states))
    return found


def status(ctx: Context) -> Status:
    forms = listed(ctx)
    last = documents.with_status(ctx.store, [ctx.space], documents.SCREENSHOT, "current", 1)
    tally = Counter(one.status for one in forms if not (one.step and one.status == "verified"))
    return Status(
        enabled=Options.of_store(ctx.store.folder).enabled,
        armed_until=clock.maybe_moment(control.armed_until(ctx)),
        leased=ctx.store.is_leased(control.lease_name(ctx)),
        handed_over=control.handover(ctx) is not None,
        last_screenshot=attachments.public(last[0]) if last else None,
        questions=[control.public(ctx, row) for row in control.questions(ctx)],
        downloads=[*map(attachments.public, documents.of_kind(ctx.store, ctx.space, documents.DOWNLOAD))],
        forms={name: tally[name] for name in ("verified", "unknown", "blocked", "refuted", "running")}
        | {"skipped": sum(one.skipped for one in forms)},
        sessions=[*map(sign_ins.public, sign_ins.listed(ctx))],
        rows=progress(ctx),
    )
