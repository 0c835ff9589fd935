"""Keeping an agent's memories in step with the shared files of its workspace.

An index holds each file's size and times, a digest of what it says, and the memory that stands for it. So a wake at
which nothing has changed opens no file and writes nothing.
"""

from __future__ import annotations

import os
import time
from typing import Any, Final, NamedTuple

from perdure import system
from perdure.authority.context import Context
from perdure.checks import matchers, stamps
from perdure.errors import BadInput, Forbidden
from perdure.memory import admission, anchors, embeddings, ledger, memory_file
from perdure.sharing import files
from perdure.store.tables import documents, memories
from perdure.store.tables.documents import DocumentRow
from perdure.store.tables.memories import MemoryRow
from perdure.system import clock, git, ids, secrets, values
from perdure.system.text import count, defused, one_line, storable

Entry = dict[str, Any]  # any of stamp, digest, memory, behind, note, dispute, waits and branches
_INDEX, _NOTES = "shared files", "shared notes"
_STATUS: Final = "earlier"  # only current documents travel in bundles, and these are of no use elsewhere
_MOST_FILES = 10_000
_BATCH = 200  # to a transaction, since hooks wait for the store
_MOST_NOTES = 5
_MOST_BRANCHES = 5


class _File(NamedTuple):
    slot: str
    name: str
    stamp: str | None
    digest: str | None = None
    row: MemoryRow | None = None  # None if it says what it said before, or has a fault
    fault: str | None = None
    branch: str | None = None


def _load(ctx: Context, kind: str) -> DocumentRow | None:
    return next(iter(documents.versions(ctx.store, ctx.spaces[-1], kind, ctx.stored_workspace, 1)), None)


def _value(ctx: Context, kind: str) -> dict[str, Any]:
    return (row.value if (row := _load(ctx, kind)) else None) or {}


def _save(ctx: Context, kind: str, value: dict[str, Any]) -> None:
    row = _load(ctx, kind) or DocumentRow(
        id=ids.random("d"),
        space=ctx.space,
        kind=kind,
        name=ctx.stored_workspace,
        version=1,
        status=_STATUS,
        author=ctx.role,
        value={},
        created_at=clock.now(),
    )
    if row.value != value:
        row.value = value
        (documents.TABLE.save if value else documents.TABLE.delete)(ctx.store, row)


def _slot(name: str) -> str:
    """Not the name, which has words of a memory that may later be forgotten."""
    return ids.derived("", storable(name))[:16]


def _entries(ctx: Context) -> list[os.DirEntry[str]]:
    if os.path.islink(folder := files.folder_of(ctx)):
        raise BadInput("it is a link")
    try:
        entries = memory_file.listed(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise BadInput(f"it cannot be read ({error.strerror})") from None
    if len(entries) > _MOST_FILES:
        raise BadInput(f"it has more than {_MOST_FILES:,} files")
    return entries


def take_in(ctx: Context) -> None:
    """Runs no check. The rechecks that follow do, in the time that they have."""
    ctx, index = ctx.scoped(None) if ctx.scope else ctx, _value(ctx, _INDEX)
    try:
        present = {_slot(entry.name): entry for entry in _entries(ctx)}
    except BadInput as error:
        with ctx.store.transaction():
            _save(ctx, _NOTES, {"folder": f"The folder {files.FOLDER} was not read: {error}."})
        return
    line = git.line_of(ctx.workspace) if present or index else None
    branch = _slot(line.branch)[:6] if line and line.branch and not line.under_way else None
    read = (_read(ctx, slot, entry, index.get(slot, {}), branch) for slot, entry in present.items())
    changed, gone = [one for one in read if one], index.keys() - present.keys()
    if gone and (not ctx.workspace.is_dir() or (line and line.under_way)):
        gone = set()  # in the middle of a rebase, a file may only be missing for now
    if not (changed or gone or "folder" in _value(ctx, _NOTES)):
        return
    meaning = embeddings.of(ctx) if any(one.row for one in changed) else None
    for start in range(0, len(changed) or 1, _BATCH):
        batch = changed[start : start + _BATCH]
        rows = [one.row for one in batch if one.row]
        vectors = meaning.embed(rows) if meaning and rows else []
        with ctx.store.transaction():
            index = _value(ctx, _INDEX)  # another wake may have been first
            for slot in gone & index.keys():  # first, so that a file that was renamed finds its key free
                if (row := _standing(ctx, index.pop(slot))) and files.came_from_a_file(row):
                    _end(ctx, row, "its shared file was removed")
            for one in batch:
                known = index.get(one.slot, {})
                entry = index[one.slot] = _apply(ctx, one, known)
                if one.branch and "memory" in entry:
                    tried = known.get("branches", []) if entry.get("digest") == known.get("digest") else []
                    entry["branches"] = [*dict.fromkeys([one.branch, *tried])][:_MOST_BRANCHES]
            for row, vector in zip(rows, vectors, strict=False):
                if meaning and row.n:
                    meaning.keep(row, vector)
            _save(ctx, _INDEX, index)
            _save(ctx, _NOTES, _summary(index))


def _read(ctx: Context, slot: str, entry: os.DirEntry[str], known: Entry, branch: str | None) -> _File | None:
    """None if the index has all there is to know of it."""
    name, stamp = storable(entry.name), None
    try:
        status, now = system.lstat(entry.path), time.time_ns()
        if stamps.is_settled(status.st_ctime_ns, now):
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            if stamp == known.get("stamp") and not _is_due(ctx, known, branch):
                return _File(slot, name, stamp, branch=branch) if _is_new(branch, known) else None
        fields = memory_file.read(entry.path)
        digest = values.digest(values.plain(fields, "it"))[:16]
        if digest == known.get("digest") and not _is_due(ctx, known, branch):
            return _File(slot, name, stamp, digest, branch=branch)
        return _File(slot, name, stamp, digest, files.draft(ctx, name, fields), branch=branch)
    except (BadInput, Forbidden, OSError, RecursionError) as error:
        return _File(slot, name, stamp, fault=str(error))


def _is_new(branch: str | None, known: Entry) -> bool:
    return branch is not None and "memory" in known and "note" not in known and branch not in known.get("branches", ())


def _is_due(ctx: Context, known: Entry, branch: str | None) -> bool:
    """Whether a file that says what it said should be taken in again. What failed on one branch may hold on another."""
    row = memories.TABLE.get(ctx.store, known["memory"]) if _is_new(branch, known) else None
    return bool(row and _failed_its_check(row) and files.came_from_a_file(row)) or _has_room_now(ctx, known)


def _has_room_now(ctx: Context, known: Entry) -> bool:
    """Whether the memory that kept this file out has ended."""
    return "behind" in known and not ((row := memories.TABLE.get(ctx.store, known["behind"])) and row.live)


def _note(name: str, why: str) -> str:
    return one_line(defused(secrets.mask(f"The shared file {files.FOLDER}/{name[:80]} was left out: {why}."), 400))


def _apply(ctx: Context, file: _File, known: Entry) -> Entry:
    if file.fault:  # what it said before still stands
        return known | {"stamp": file.stamp, "note": _note(file.name, file.fault)}
    if file.row is None or (file.digest == known.get("digest") and not _is_due(ctx, known, file.branch)):
        return {name: value for name, value in known.items() if name != "note"} | {"stamp": file.stamp}
    row, entry = file.row, {"stamp": file.stamp, "digest": file.digest}
    earlier = _standing(ctx, known)
    if earlier and not files.came_from_a_file(earlier) and _says_the_same(earlier, row):
        if row.anchors and row.anchors["items"] != (earlier.anchors or {}).get("items"):
            anchors.renew(ctx, earlier, row.anchors)  # a teammate has said it again, of the code as it now is
        return entry | {"memory": earlier.id}
    if earlier:
        _end(ctx, earlier, "its shared file was edited")
    twins = [one for one in memories.like(ctx.store, row, any_key=False) if admission.may_be_the_same(one, row)]
    if twin := next((one for one in twins if one.live), None):
        is_another_files = files.came_from_a_file(twin) and twin.meta != row.meta
        return entry | {"behind" if is_another_files else "memory": twin.id}
    if any(_was_withdrawn(one, row) for one in memories.withdrawn(ctx.store, row.content or "")):
        return entry
    if row.key is not None and (rival := memories.live_for_key(ctx.store, ctx.space, row.key)):
        entry["behind"] = rival.id
        if row.value is None or not matchers.same(rival.value, row.value):
            entry["dispute"] = _note(file.name, f"the memory {ids.short(rival.id)} has its key")
        return entry
    ledger.add(ctx, row)
    return entry | {"memory": row.id} | ({"waits": row.id} if "unapproved" in (row.proof or {}) else {})


def _says_the_same(own: MemoryRow, row: MemoryRow) -> bool:
    return ledger.wording_of(own.text) == ledger.wording_of(row.text) and admission.may_be_the_same(own, row)


def _was_withdrawn(old: MemoryRow, row: MemoryRow) -> bool:
    """By a person or an agent. One that only its check refuted may hold by now."""
    return not _failed_its_check(old) and admission.may_be_the_same(old, row)


def _failed_its_check(row: MemoryRow) -> bool:
    return row.status == "refuted" and bool(row.evidence) and (row.evidence or [])[0]["outcome"] == "failed"


def _standing(ctx: Context, known: Entry) -> MemoryRow | None:
    """The live memory that stands for a file: the one that it gave, or the value that its check has read since."""
    row = memories.TABLE.get(ctx.store, known["memory"]) if "memory" in known else None
    if row and not row.live and row.key is not None:
        later = memories.live_for_key(ctx.store, row.space, row.key)
        return later if later and files.came_from_a_file(later) else None
    return row if row and row.live else None


def _end(ctx: Context, row: MemoryRow, why: str) -> None:
    if row.status != "stated":  # no file takes back the user's own word
        ledger.retire(ctx, row, "superseded", why)


def _summary(index: dict[str, Entry]) -> dict[str, Any]:
    """Kept apart from the index, which every rendering of a briefing would otherwise have to load."""
    faults = [entry[name] for entry in index.values() for name in ("note", "dispute") if name in entry]
    waiting = [entry["waits"] for entry in index.values() if "waits" in entry]
    return {name: found for name, found in (("faults", faults), ("waiting", waiting)) if found}


def notes(ctx: Context) -> list[str]:
    """What the last intake left for a person to look at."""
    found = _value(ctx, _NOTES)
    faults = [found["folder"]] if "folder" in found else found.get("faults", [])
    told = faults[:_MOST_NOTES]
    if len(faults) > _MOST_NOTES:
        told.append(f"{count(len(faults) - _MOST_NOTES, 'more shared file')} left out.")
    rows = (memories.TABLE.get(ctx.store, one) for one in found.get("waiting", ()))
    if waiting := [ids.short(row.id) for row in rows if row and row.live and "unapproved" in (row.proof or {})]:
        listed = " ".join(waiting[:_MOST_NOTES]) + " …" * (len(waiting) > _MOST_NOTES)
        told.append(f"Shared memories whose checks are not run until the operator approves them: {listed}.")
    return told


def file_names(ctx: Context) -> dict[str, str]:
    """For each live memory that stands for a file, and for each such memory's key, that file's name."""
    index, names = _value(ctx, _INDEX), {}
    for entry in _entries(ctx):
        if "memory" in (known := index.get(_slot(entry.name), {})):
            names[known["memory"]] = entry.name
            if (row := memories.TABLE.get(ctx.store, known["memory"])) and row.key is not None:
                names[f"key {row.key}"] = entry.name
    return names
