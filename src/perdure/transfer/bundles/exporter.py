"""What of an agent goes into a bundle; and its memory as Markdown files that a person can read."""

from __future__ import annotations

import base64
import dataclasses
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.documents import versions
from perdure.errors import BadInput
from perdure.memory import display, reads
from perdure.records import Memory
from perdure.store.tables import actions, agents, blobs, documents, entries, goals, incarnations, journal, memories
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import Row
from perdure.system import clock, ids, values
from perdure.system.text import one_line, os_faults
from perdure.transfer.bundles import container
from perdure.transfer.bundles.container import Line

# Of this store alone, or made again from the rest.
_LOCAL = ("n", "live", "doubt", "conflict", "tried_at", "drifted_at", "restoring", "imported", "origin")


def outside_the_store(ctx: Context, path: str | os.PathLike[str]) -> Path:
    if (target := Path(os.path.realpath(container.valid_path(path)))).is_relative_to(
        os.path.realpath(ctx.store.folder)
    ):
        raise BadInput(f"{path} is inside the store")
    return target


def spaces_to_export(ctx: Context) -> list[int]:
    ctx.require_operator("export")
    return agents.spaces_of(ctx.store, ctx.agent) if ctx.scope is None else [ctx.space]


def export(
    ctx: Context, path: str | os.PathLike[str], *, markdown: bool = False, conversations: bool = False
) -> dict[str, Any]:
    if markdown and conversations:
        raise BadInput("only a bundle can hold conversations, not Markdown")
    if markdown:
        return export_markdown(ctx, path)
    spaces, target, counts = spaces_to_export(ctx), outside_the_store(ctx, path), Counter[str]()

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


def export_markdown(ctx: Context, path: str | os.PathLike[str]) -> dict[str, Any]:
    spaces, folder = spaces_to_export(ctx), outside_the_store(ctx, path)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"Markdown goes into a new or empty folder, and {path} is not one")
    with ctx.store.transaction(write=False):
        files = {"identity.md": identity.value + "\n"} if (identity := versions.identity(ctx, None)) else {}
        for owner in filter(None, (agents.owner_of(ctx.store, space) for space in spaces)):
            files[_file_name(owner[1])] = "\n".join(_page(ctx.scoped(owner[1]))) + "\n"
    with os_faults(f"cannot write {path}"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    return {"path": str(folder), "counts": {"file": len(files)}}


def _file_name(scope: str | None) -> str:
    """The hash keeps apart scopes that differ only in what a file name cannot have."""
    if scope is None:
        return "memories.md"
    return f"scope-{re.sub(r'[^A-Za-z0-9]+', '-', scope)[:40]}-{ids.derived('', scope)[:8]}.md"


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#|&~])", r"\\\1", one_line(" ".join(text.split())))


def _page(ctx: Context) -> Iterator[str]:
    yield f"# Memories of {_text(ctx.agent.name)}" + (f", scope {_text(ctx.scope)}" if ctx.scope else "")
    for kind in memories.KINDS:
        own = [
            one
            for one in reads.every(ctx, reads.filter_of(ctx, kind=kind))
            if (one.agent, one.scope) == (ctx.agent.name, ctx.scope)
        ]
        if own:
            yield from ("", f"## {kind.capitalize()}", "", *map(_item, own))


def _item(one: Memory) -> str:
    value = None if one.value is None else values.as_text(one.value)
    shown = display.describe(one)
    grounds = {"the agent's reading of it": shown.reading, "proof": shown.proof, "in doubt": shown.doubt}
    grounds["outdated"] = shown.outdated
    details = {"key": one.key, "value": value, "said by": one.speaker, **grounds}
    below = "".join(f"\n  - {name}: {_text(detail)}" for name, detail in details.items() if detail)
    below += _exact(one, shown.headline)
    return f"- **{one.status}**, {one.created_at:%Y-%m-%d}: {_text(shown.headline)} (`{ids.short(one.id)}`){below}"


def _exact(one: Memory, headline: str) -> str:
    """What the page does not show as it is stored, in a comment that `perdure import` reads."""
    exact = {
        "text": None if one.text == one_line(" ".join(headline.split())) else one.text,
        "quote": one.quote,
        "value": one.value,
        "occurred": one.occurred and one.occurred.isoformat(),
        "thread": one.thread,
        "meta": one.meta or None,
    }
    if not (given := {name: value for name, value in exact.items() if value is not None}):
        return ""
    # Escaped, so that no text can end the comment or be taken for markup.
    spelled = re.sub(r"[<>`*]|\](?=\()", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(given, default=dict))
    return f"\n  <!-- {spelled} -->"
