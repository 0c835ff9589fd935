"""Versioned documents, and the two that an agent has one of: its identity and its handover."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from perdure.authority.context import Context
from perdure.documents import handovers
from perdure.errors import BadInput, NotFound, TooLarge, WrongState
from perdure.records import Document, copied
from perdure.store.tables import documents
from perdure.store.tables.documents import DocumentRow
from perdure.system import clock, git, ids, limits, secrets
from perdure.system.text import comparable, required

IDENTITY, HANDOVER, STATE = "identity", handovers.KIND, "state"
_NEXT_STEPS = 20


def public(ctx: Context, row: DocumentRow) -> Document:
    scope = ctx.scope if row.space == ctx.space else None
    return copied(Document, row, scope=scope, created_at=clock.moment(row.created_at))


def draft(ctx: Context, kind: str, name: str, value: Any, author: str | None = None) -> DocumentRow:
    return DocumentRow(
        id=ids.random("d"),
        space=ctx.space,
        kind=kind,
        name=name,
        status="pending",
        author=author or ctx.role,
        value=value,
        created_at=clock.now(),
    )


def current(ctx: Context, space: int, kind: str, name: str) -> DocumentRow | None:
    return next((row for row in documents.versions(ctx.store, space, kind, name, 1) if row.status == "current"), None)


def publish(ctx: Context, row: DocumentRow) -> Document:
    """Make `row` its document's next version."""
    with ctx.store.transaction():
        row.status, row.version = "current", 1
        for last in documents.versions(ctx.store, row.space, row.kind, row.name, 1):
            last.status, row.version = "earlier", (last.version or 0) + 1
            documents.TABLE.save(ctx.store, last, "status")
        documents.TABLE.save(ctx.store, row)
        if row.kind != IDENTITY:
            documents.drop_up_to(ctx.store, row, row.version - limits.VERSIONS_KEPT)
        ctx.journal(f"{row.kind}.written", row.id, text=f"{row.name}, version {row.version}")
    return public(ctx, row)


def history(ctx: Context, space: int, kind: str, name: str) -> list[Document]:
    return [public(ctx, row) for row in reversed(documents.versions(ctx.store, space, kind, name))]


def identity(ctx: Context, version: int | None) -> Document | None:
    if version is None:
        row = current(ctx, ctx.spaces[-1], IDENTITY, IDENTITY)
        return public(ctx, row) if row else None
    if found := [one for one in history(ctx, ctx.spaces[-1], IDENTITY, IDENTITY) if one.version == version]:
        return found[0]
    raise NotFound(f"the identity has no version {version!r:.20}")


def set_identity(ctx: Context, text: str, *, propose: bool) -> Document:
    if ctx.scope is not None:
        raise BadInput("an agent has one identity for all its scopes; change it without a scope")
    text = comparable(required(text, "the identity", limits.IDENTITY_CHARS)).strip()
    secrets.refuse(text, "the identity")
    row = draft(ctx, IDENTITY, IDENTITY, text, "agent" if propose else None)
    with ctx.store.transaction():
        statuses = ["current"] if row.author == "operator" else ["current", "pending"]
        standing = (
            one for status in statuses for one in documents.with_status(ctx.store, [ctx.space], IDENTITY, status)
        )
        if same := next((one for one in standing if one.value == text), None):
            return public(ctx, same)
        if row.author == "operator":
            return publish(ctx, row)
        documents.TABLE.save(ctx.store, row)
        ctx.journal("identity.proposed", row.id)
    return public(ctx, row)


def decide(ctx: Context, document: str | Document, *, approved: bool) -> Document:
    ctx.require_operator("approve" if approved else "deny")
    with ctx.store.transaction():
        row = documents.TABLE.find(ctx.store, document.id if isinstance(document, Document) else document, [ctx.space])
        if row.status != "pending":
            raise WrongState(f"the document {ids.short(row.id)} is {row.status}; it is not waiting for approval")
        if row.kind == documents.QUESTION and (approved or "challenge" in row.value):
            verb = "browser resume" if "challenge" in row.value else "packet answer"
            raise WrongState(f"{ids.short(row.id)} is a question; `perdure {verb}` answers it")
        if approved:
            return publish(ctx, row)
        row.status = "denied"
        documents.TABLE.save(ctx.store, row, "status")
        ctx.journal(f"{row.kind}.denied", row.id)
    return public(ctx, row)


def sleep(ctx: Context, note: str, upcoming: Sequence[str] | str) -> Document:
    steps = [upcoming] if isinstance(upcoming, str) else upcoming or []
    if not isinstance(steps, list | tuple):
        raise BadInput("`next` must be a list of texts")
    if len(steps) > _NEXT_STEPS:
        raise TooLarge(f"`next` has {len(steps):,} steps; the limit is {_NEXT_STEPS}")
    value = {
        "note": required(note, "the note", limits.MESSAGE_CHARS),
        "next": [required(step, "a next step", limits.NAME_CHARS) for step in steps],
    }
    secrets.refuse(value, "the handover")
    return publish(ctx, draft(ctx, HANDOVER, HANDOVER, value | handovers.place(git.line_of(ctx.workspace)), "agent"))
