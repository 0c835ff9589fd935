"""What of an agent goes into a bundle."""

from __future__ import annotations

import base64
import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.errors import BadInput
from perdure.store.tables import actions, agents, blobs, documents, entries, goals, incarnations, journal, memories
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import Row
from perdure.system import clock
from perdure.transfer.bundles import container, markdown_pages
from perdure.transfer.bundles.container import Line

# Of this store alone, or made again from the rest.
_LOCAL = ("n", "live", "doubt", "conflict", "tried_at", "drifted_at", "restoring", "imported", "origin")


def outside_the_store(ctx: Context, path: str | os.PathLike[str]) -> Path:
    if (target := Path(os.path.realpath(container.valid_path(path)))).is_relative_to(
        os.path.realpath(ctx.store.folder)
    ):
        raise BadInput(f"{path} is inside the store")
    return target


def _spaces_to_export(ctx: Context) -> list[int]:
    ctx.require_operator("export")
    return agents.spaces_of(ctx.store, ctx.agent) if ctx.scope is None else [ctx.space]


def export(
    ctx: Context, path: str | os.PathLike[str], *, markdown: bool = False, conversations: bool = False
) -> dict[str, Any]:
    if markdown and conversations:
        raise BadInput("only a bundle can hold conversations, not Markdown")
    spaces, target, counts = _spaces_to_export(ctx), outside_the_store(ctx, path), Counter[str]()
    if markdown:
        return markdown_pages.write(ctx, spaces, target)

    def counted(lines: Iterator[Line]) -> Iterator[Line]:
        for line in lines:
            counts[line["type"]] += 1
            yield line

    header = {
        "agent": ctx.agent.id,
        "name": ctx.agent.name,
        "workspace": ctx.stored_workspace,
        "exported_at": clock.now(),
    }
    with ctx.store.transaction(write=False):
        saved = [row for space in spaces for row in stored.TABLE.in_space(ctx.store, space)]
        lines = chain(contents(ctx, {row.manifest for row in saved}), records(ctx, spaces, saved, conversations))
        digest = container.write(target, header, counted(lines))
    return {"path": str(target), "sha256": digest, "counts": dict(counts)}


def _line(kind: str, row: Row, **instead: Any) -> Line:
    cells = {field.name: getattr(row, field.name) for field in dataclasses.fields(row) if field.name not in _LOCAL}
    return {"type": kind, **{name: cell for name, cell in (cells | instead).items() if cell is not None}}


def contents(ctx: Context, manifests: set[str]) -> Iterator[Line]:
    for digest, parts, data in blobs.packed(ctx.store, checkpoints.contents_of(ctx.store, manifests)):
        yield {
            "type": "blob",
            "digest": digest,
            "parts": parts,
            "data": None if data is None else base64.b64encode(data).decode(),
        }


def records(
    ctx: Context, spaces: list[int], saved: Sequence[stored.CheckpointRow] = (), conversations: bool = False
) -> Iterator[Line]:
    store = ctx.store
    erased = journal.subjects_of(store, ctx.agent, "record.erased")
    yield from ({"type": "erased", "id": one} for one in sorted(erased) if one.startswith("d"))
    for space in spaces:
        owner = agents.owner_of(store, space)
        yield {"type": "space", "space": space, "scope": owner and owner[1], "forgotten": owner is None}
        # Tombstones come first, so that they have won before anything that they match is met.
        for row in memories.TABLE.in_space(store, space):
            if _is_withdrawn(row):
                yield _tombstone(ctx, row)
        for row in memories.TABLE.in_space(store, space):
            if row.live and not row.is_overdue() and not (row.kind == "event" and row.action):
                yield _line("memory", row)
        yield from (
            _action(row) for row in actions.TABLE.in_space(store, space) if row.attempts or row.status == "verified"
        )
        for document in documents.TABLE.in_space(store, space):
            if document.kind in documents.OF_THE_BROWSER:
                continue
            if document.status == "current" or (document.kind, document.status) == ("identity", "earlier"):
                yield _line("document", document)
        yield from (_line("goal", row, terms=row.terms.to_json()) for row in goals.TABLE.in_space(store, space))
        yield from (
            _line(
                "run",
                row,
                state={"usage": row.state.get("usage", {}), "round": row.state.get("round", 0)},
                shortfall=None,
            )
            for row in goals.unfinished_runs(store, [space])
        )
        if conversations:
            yield from (_line("entry", row, content=None) for row in entries.of_conversations(store, space))
        yield from (_line("incarnation", row) for row in incarnations.TABLE.in_space(store, space))
        yield from (
            _line("checkpoint", row, state=row.state | {"last_output": None}) for row in saved if row.space == space
        )


def _is_withdrawn(row: MemoryRow) -> bool:
    """Forgotten, retracted or denied. What only this store's world refuted may be true in another."""
    by_the_world = any(one["outcome"] == "failed" for one in row.evidence or ())
    return row.status == "forgotten" or (row.status == "refuted" and not by_the_world)


def _tombstone(ctx: Context, row: MemoryRow) -> Line:
    said_again = row.content is not None and any(one.live for one in memories.with_content(ctx.store, row.content))
    kept = {name: getattr(row, name) for name in ("id", "space", "kind", "status", "source", "created_at", "ended_at")}
    return {"type": "tombstone", **kept, "content": None if said_again else row.content}


def _action(row: ActionRow) -> Line:
    """Its key and its verdict. Its checks and its command stay behind, so another store can run neither."""
    status, reason = row.last_verdict
    names = (
        "id",
        "space",
        "key",
        "intent",
        "changed",
        "attempts",
        "free",
        "undone",
        "result",
        "memories",
        "created_at",
        "updated_at",
    )
    return {"type": "action", **{name: getattr(row, name) for name in names}, "status": status, "reason": reason}
