"""`share`: writing memories to the folder that a team commits."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.errors import BadInput, WrongState
from perdure.memory import current, memory_file, writes
from perdure.records import Memory
from perdure.sharing import files, intake
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.system import durable, git, ids, values
from perdure.system.text import os_faults

Chosen = str | Memory | Iterable[str | Memory] | None


class Shared(NamedTuple):
    memory: str
    path: Path | None
    change: str  # created, changed, unchanged or skipped
    why: str | None = None
    data: bytes = b""


def share(ctx: Context, chosen: Chosen, *, dry_run: bool = False) -> list[Shared]:
    """If a memory that was named cannot be shared, nothing is written. With none named, such a one is skipped."""
    ctx.require_operator("share")
    if ctx.scope is not None:
        raise BadInput("every scope reads a shared memory, so a scope's own cannot be shared; leave the scope out")
    if (folder := files.folder_of(ctx)).is_symlink():
        raise BadInput(f"{folder} is a link, and no clone would read it; make it a folder")
    if not values.flag(dry_run, "dry_run"):
        intake.take_in(ctx)  # so that a teammate's edit is not written over unseen
    if chosen is not None and not isinstance(chosen, Iterable | Memory):
        raise BadInput(f"give the ids of memories, not {type(chosen).__name__}")
    named = [chosen] if isinstance(chosen, str | Memory) else chosen
    rows = _of_the_project(ctx) if named is None else [writes.own(ctx, one) for one in named]
    current.look(ctx, rows, writes=not dry_run)
    names, planned = intake.file_names(ctx), []
    for row in memories.TABLE.numbered(ctx.store, [*dict.fromkeys(row.n for row in rows)]):
        try:
            planned.append(_plan(ctx, row, names))
        except (BadInput, WrongState) as error:
            if named is not None:
                raise type(error)(f"the memory {ids.short(row.id)} cannot be shared: {error}") from None
            planned.append(Shared(row.id, None, "skipped", str(error)))
    if news := [(one.path, one.data) for one in planned if one.path and one.change != "unchanged"]:
        _require_not_ignored(ctx, news[0][0])
    if news and not dry_run:
        with os_faults(f"cannot write in {folder}"):
            durable.make_folders(folder)
            for path, data in news:
                with durable.replacing(path) as file:
                    file.write(data)
        intake.take_in(ctx)
    return planned


def paths(ctx: Context, chosen: Chosen, *, dry_run: bool) -> list[Path]:
    return [one.path for one in share(ctx, chosen, dry_run=dry_run) if one.path]


def _of_the_project(ctx: Context) -> list[MemoryRow]:
    """What a check or an anchor ties to the project, and what the user has told it."""
    rows = memories.TABLE.stream(ctx.store, *Filter(spaces=[ctx.space], kinds=files.KINDS).sql())
    return [
        row
        for row in rows
        if (row.proof or row.anchors or row.status == "stated")
        and not row.expires_at
        and not (row.thread or row.quote or row.source in ("import", "external") or files.came_from_a_file(row))
    ]


def _plan(ctx: Context, row: MemoryRow, names: dict[str, str]) -> Shared:
    if not row.live or row.doubt:
        raise WrongState(f"it is {'in doubt' if row.live else row.status}")
    if row.expires_at:
        raise WrongState("it expires, and a shared file would outlast it")
    if row.quote:
        raise BadInput("it is a model's reading of a chat, which a file would show without its quote; `tell` it first")
    if row.kind not in files.KINDS:
        raise BadInput(f"it is of the kind `{row.kind}`, which tells of this agent's own work")
    known = names.get(row.id) or (row.key is not None and names.get(f"key {row.key}"))
    path = files.folder_of(ctx) / (known or memory_file.name_for(row.text, row.key))
    data = memory_file.spelled(files.fields_of(ctx, row))
    files.draft(ctx, path.name, fields := memory_file.parse(data))  # what no clone would take in is refused here
    if not path.exists():
        return Shared(row.id, path, "created", data=data)
    try:
        is_same = memory_file.read(path) == fields
    except BadInput as error:
        raise BadInput(f"{files.FOLDER}/{path.name} must be mended or removed first, since {error}") from None
    return Shared(row.id, path, "unchanged" if is_same else "changed", data=data)


def _require_not_ignored(ctx: Context, path: Path) -> None:
    inside = path.relative_to(ctx.workspace).as_posix()
    if git.line_of(ctx.workspace) and git.run(ctx.workspace, "--no-literal-pathspecs", "check-ignore", inside):
        raise BadInput(f"git ignores {inside}, so nobody would get it; add `!{files.FOLDER}/` to .gitignore")
