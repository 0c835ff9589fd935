"""How a file differs from its copy in a checkpoint, line by line: now, or in a later checkpoint."""

from __future__ import annotations

import difflib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from perdure import system
from perdure.authority.context import Context
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints.snapshot import Snapshot
from perdure.records import Change
from perdure.store.base import Store
from perdure.store.tables import blobs
from perdure.system import limits, secrets
from perdure.system.text import legible

_BYTES = 256 * limits.KIB
_COMPARED_LINES = 2_000  # difflib's time grows with the square of what differs
_SHOWN_LINES = 400
_CONTEXT = 3


@dataclass(frozen=True, kw_only=True)
class Patch:
    """`lines` go from the checkpoint to now, as in a unified diff, and are masked. `note` says why any are left out."""

    path: str
    change: str
    lines: list[str]
    note: str | None = None


def _now(root: Path, path: str) -> bytes | None:
    """None unless it is a plain file: a link that has taken its place is not followed."""
    whole = os.path.join(os.path.realpath(root), path)
    if not os.path.lexists(whole):
        return b""
    try:
        if os.path.realpath(whole) != os.path.normpath(whole):
            return None
        with open(system.open_to_read(whole, follow_link=False), "rb") as file:
            return file.read(_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else None
    except OSError:
        return None


def _shared(old: list[str], new: list[str]) -> int:
    """How many lines both start with."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((place for place, (left, right) in pairs if left != right), min(len(old), len(new)))


def compare(before: str, after: str) -> tuple[list[str], str | None]:
    old, new = before.splitlines(), after.splitlines()
    same_start = max(0, _shared(old, new) - _CONTEXT)
    same_end = max(0, _shared(old[same_start:][::-1], new[same_start:][::-1]) - _CONTEXT)
    old, new = old[same_start : len(old) - same_end], new[same_start : len(new) - same_end]
    if min(len(old), len(new)) > _COMPARED_LINES:
        return [], "too much of it differs to compare"
    lines = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        spans = [
            f"{same_start + start + (end > start)},{end - start}"
            for start, end in ((old_start, old_end), (new_start, new_end))
        ]
        lines.append(f"@@ -{spans[0]} +{spans[1]} @@")
        for tag, old_from, old_to, new_from, new_to in group:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_from:old_to]]
            lines += ["+" + line for line in new[new_from:new_to] if tag != "equal"]
    if not lines:
        return [], "only its mode, its line ends or something masked differs"
    return lines[:_SHOWN_LINES], f"{len(lines) - _SHOWN_LINES:,} more lines" if len(lines) > _SHOWN_LINES else None


def _kept(store: Store, snapshot: Snapshot, path: str) -> bytes | None:
    """As `_now`, in a checkpoint."""
    entry = snapshot.listing(path[: path.rfind("/") + 1]).get(path)
    return b"" if entry is None else next(blobs.read(store, entry.content), b"") if entry.kind == "file" else None


def _patch(one: Change, kept: bytes | None, now: bytes | None) -> Patch:
    def without_lines(why: str) -> Patch:
        return Patch(path=one.path, change=one.change, lines=[], note=why)

    if one.path.endswith("/"):
        return without_lines("a folder")
    if now is None or kept is None:
        return without_lines("a link, or a file that cannot be read")
    if max(len(kept), len(now)) > _BYTES:
        return without_lines(f"larger than {_BYTES // limits.KIB} KiB")
    if (before := legible(kept)) is None or (after := legible(now)) is None:
        return without_lines("not text")
    lines, note = compare(secrets.mask(before), secrets.mask(after)) if kept or now else ([], "an empty file")
    return Patch(path=one.path, change=one.change, lines=lines, note=note)


def patches(ctx: Context, checkpoint: str, changed: list[Change], *, until: str | None = None) -> list[Patch]:
    row = checkpoints.find(ctx, checkpoint)
    then, root = Snapshot.load(ctx.store, row.manifest), ctx.exact_path(row.workspace)
    later = Snapshot.load(ctx.store, checkpoints.find(ctx, until).manifest) if until else None
    return [
        _patch(
            one, _kept(ctx.store, then, one.path), _kept(ctx.store, later, one.path) if later else _now(root, one.path)
        )
        for one in changed
    ]
