"""The filtered checkpoint: a snapshot of the workspace, less the files that must not leave this machine."""

from __future__ import annotations

import os
from collections.abc import Sequence

from perdure.authority.context import Context
from perdure.checkpoints.scan import Caps, Scan
from perdure.checkpoints.snapshot import Entry, Snapshot, encode, is_within
from perdure.errors import BadInput
from perdure.store.tables import blobs
from perdure.system import secrets
from perdure.system.text import decode
from perdure.transfer.bundles import container
from perdure.transfer.handoff import invitations
from perdure.transfer.handoff.paths import LocalPaths

_EXCLUDED = "excluded"
FLAGGED = _CREDENTIAL, _LOCAL_PATH = "holds what looks like a credential", "holds a local path"
_OVERLAP_BYTES = 4096  # so that nothing hides across two parts of a large file


def filtered(ctx: Context, caps: Caps, include: Sequence[str], exclude: Sequence[str]) -> Snapshot:
    """What is left out is in `skipped`, so a restore leaves it alone. The caller has the turn on contents."""
    store, writer, local = ctx.store, blobs.Writer(ctx.store), LocalPaths(ctx)
    scan = Scan(store, ctx.workspace, caps, writer)
    with store.transaction():
        writer.flush()
        scan.save()
    whole = scan.snapshot
    for path in include:
        if reason := whole.reason_skipped(path):
            raise BadInput(f"{path} cannot be included, since no checkpoint holds it ({reason})")
    skipped = {path: local.masked(why) for path, why in whole.skipped.items() if not _is_in(path, exclude)}
    skipped |= {path + "/" * (path + "/" in whole.folders): _EXCLUDED for path in exclude}
    kept = Snapshot(store, skipped=skipped)
    for folder in (folder for folder in whole.folders if not _is_in(folder, exclude)):
        listing = {}
        for path, entry in whole.listing(folder).items():
            if _is_in(path, exclude):
                continue
            size, reason = _screen(ctx, local, path, entry, vouched=_is_in(path, include))
            if reason:
                kept.skipped[path] = reason
            else:
                listing[path.removeprefix(folder)] = entry
                kept.files, kept.bytes = kept.files + 1, kept.bytes + size
        kept.folders[folder] = [whole.folders[folder][0], writer.add(encode(listing).encode())]
    writer.flush()
    return kept


def _is_in(path: str, chosen: Sequence[str]) -> bool:
    return bool(chosen) and is_within(path, chosen)


def _screen(ctx: Context, local: LocalPaths, path: str, entry: Entry, *, vouched: bool) -> tuple[int, str | None]:
    """Its size, and why it stays if it does."""
    if entry.kind == "link":
        target = os.path.normpath(os.path.join(os.path.dirname(path), entry.content))
        return 0, "a link out of the workspace" if target.split("/")[0] in ("", "..") and not vouched else None
    size, before = 0, b""
    for part in blobs.read(ctx.store, entry.content):
        if not size and part.startswith((container.OPENING, invitations.OPENING)):
            return 0, "a bundle, an envelope or an invitation"
        if not vouched:
            text = decode(data := before + part)
            if text and secrets.mask(text) != text:
                return 0, _CREDENTIAL
            if local.are_in_file(text or data.decode(errors="replace")):
                return 0, _LOCAL_PATH
        size, before = size + len(part), part[-_OVERLAP_BYTES:]
    return size, None
