"""Bytes that a document holds: a packet's files and sensitive values, screenshots and downloads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.store.tables import blobs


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
