"""What the operator is shown of the browser and of each form. A form's only record is its action."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from perdure.actions import recovery, views
from perdure.authority.context import Context
from perdure.browser import attachments, control, submission
from perdure.browser.attachments import Capture
from perdure.browser.control import Options, Question
from perdure.store import pagination
from perdure.store.tables import actions, documents
from perdure.system import clock

KEY = "browser:"
SKIPPED = "browser.skipped"


@dataclass(frozen=True, kw_only=True)
class FormReceipt:
    """`id` is the action's. `submitted` is true only if it is verified. `skipped` counts its duplicates."""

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


def listed(ctx: Context) -> list[FormReceipt]:
    recovery.settle_orphans(ctx)
    skips = pagination.times_journaled(ctx.store, ctx.agent, SKIPPED)
    found = []
    for row in sorted(actions.TABLE.mentioning(ctx.store, ctx.space, "key", KEY), key=lambda row: row.n):
        if not row.key or not row.key.startswith(KEY) or not submission.is_of_a_form(row):
            continue
        packet, _, url = row.key.removeprefix(KEY).partition(":")
        shots = documents.versions(ctx.store, ctx.space, documents.SCREENSHOT, row.key)
        found.append(
            FormReceipt(
                id=row.id,
                packet=packet,
                url=url,
                status=row.status,
                reason=views.reason_of(row),
                submitted=row.status == "verified",
                message=views.message(row),
                skipped=skips.get(row.id, 0),
                difference=row.terms.command,
                screenshots=[*map(attachments.public, reversed(shots))],
                updated_at=clock.moment(row.updated_at),
            )
        )
    return found


def status(ctx: Context) -> Status:
    forms = listed(ctx)
    last = documents.with_status(ctx.store, [ctx.space], documents.SCREENSHOT, "current", 1)
    tally = Counter(one.status for one in forms)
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
    )
