"""Bytes that stay in the store until the operator saves them: a packet's contents, screenshots and downloads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.documents import versions
from perdure.errors import BadInput
from perdure.store.tables import blobs, documents
from perdure.store.tables.documents import DOWNLOAD, SCREENSHOT, DocumentRow
from perdure.system import clock, ids
from perdure.system.text import os_faults


@contextmanager
def adding(ctx: Context) -> Iterator[None]:
    """A transaction during which no unused content is dropped, so that a content and its document land together."""
    with checkpoints.turn(ctx.store, ctx.workspace), ctx.store.transaction():
        yield


def add(ctx: Context, data: bytes) -> str:
    """Returns the SHA-256, which the document must list under `contents`."""
    writer = blobs.Writer(ctx.store)
    digest = writer.add_parts(data[at : at + blobs.PART_BYTES] for at in range(0, len(data), blobs.PART_BYTES))
    writer.flush()
    return digest


@dataclass(frozen=True, kw_only=True)
class Capture:
    """`what` is the act that a screenshot shows, or the name that a site gave its download."""

    id: str
    kind: str
    what: str
    url: str
    sha256: str
    bytes: int
    created_at: datetime


def public(row: DocumentRow) -> Capture:
    told: dict[str, Any] = {name: row.value[name] for name in ("what", "url", "bytes")}
    return Capture(
        id=row.id, kind=row.kind, sha256=row.value["contents"][0], created_at=clock.moment(row.created_at), **told
    )


def keep(
    ctx: Context, kind: str, name: str, data: bytes, *, packet: str, url: str, what: str, **more: str
) -> DocumentRow:
    """Those of one `name` are versions of one document, of which the store keeps the last."""
    with adding(ctx):
        value = {
            "packet": packet,
            "url": url,
            "what": what,
            "bytes": len(data),
            "contents": [add(ctx, data)],
            **more,
        }
        versions.publish(ctx, row := versions.draft(ctx, kind, name, value))
    return row


def save(ctx: Context, record_id: str, target: Path) -> Capture:
    ctx.require_operator("browser save")
    row = documents.TABLE.find(ctx.store, record_id, [ctx.space])
    if row.kind not in (SCREENSHOT, DOWNLOAD):
        raise BadInput(f"{ids.short(row.id)} is neither a screenshot nor a download")
    data = blobs.whole(ctx.store, row.value["contents"][0])
    with os_faults(f"cannot write {target}"), target.open("xb") as file:
        file.write(data)
    return public(row)
