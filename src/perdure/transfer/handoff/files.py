"""What must not leave this machine: its paths in text, and the files that a handoff's checkpoint leaves out.

The workspace's path is carried as a mark. Finding the other paths is a heuristic.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from perdure import system
from perdure.authority.context import Context
from perdure.checkpoints.scan import Caps, Scan
from perdure.checkpoints.snapshot import Entry, Snapshot, encode, is_within
from perdure.errors import BadInput
from perdure.store.tables import blobs
from perdure.system import secrets
from perdure.system.text import legible
from perdure.transfer.bundles import container
from perdure.transfer.handoff import history

WORKSPACE = "{perdure.workspace}"
MASK = "[local path]"

_START = r"(?:(?<=file://)|(?<![\w.~/}\]-]))"
_END = r"(?![\w-]|\.\w)"
_REST = r"""(?:[^\s"'`<>|;,)]*[^\s"'`<>|;,).:])?"""
_HOMES = _START + r"(?:/home/|/Users/|[A-Za-z]:\\+Users\\)\w"
_ELSEWHERE = _START + r"(?:~|/(?:root|tmp|dev/shm|var|opt|srv|mnt|media|run|private|Volumes))/[\w.]"
_EXCLUDED = "excluded"
FLAGGED = _CREDENTIAL, _LOCAL_PATH = "holds what looks like a credential", "holds a local path"
_OVERLAP_BYTES = 4096  # so that nothing hides across two parts of a large file


def _spellings(*folders: str | os.PathLike[str]) -> str:
    found = {spell(folder) for folder in folders for spell in (os.path.abspath, os.path.realpath)} - {"/"}
    found |= {*map(system.slashed, found)}
    # `/app` is also the end of many a URL, and `/home/ada/app` is not.
    each = (_START * (one.count("/") < 2) + re.escape(one) + _END for one in sorted(found, key=len, reverse=True))
    return "|".join(each) or "(?!)"


def in_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(name): in_strings(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [in_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class LocalPaths:
    def __init__(self, ctx: Context) -> None:
        own = _spellings(ctx.workspace, ctx.store.folder.parent, os.path.expanduser("~"))
        self._workspace = re.compile(_spellings(ctx.workspace))
        self._personal = re.compile(f"{own}|{_HOMES}")
        self._any = re.compile(f"(?:{own}|{_HOMES}|{_ELSEWHERE}){_REST}")

    def portable(self, value: Any) -> Any:
        return in_strings(
            value, lambda text: self._workspace.sub(WORKSPACE, text) if "/" in system.slashed(text) else text
        )

    def masked(self, value: Any) -> Any:
        return in_strings(value, lambda text: self._any.sub(MASK, text) if "/" in text or "\\" in text else text)

    def are_in_file(self, text: str) -> bool:
        """Only those that say whose machine it is: code names /tmp and /var wherever it runs."""
        return self._personal.search(text) is not None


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
        target = system.normal(os.path.join(os.path.dirname(path), entry.content))
        return 0, "a link out of the workspace" if system.leads_out(target) and not vouched else None
    size, before = 0, b""
    for part in blobs.read(ctx.store, entry.content):
        if not size and part.startswith((container.OPENING, history.OPENING)):
            return 0, "a bundle, an envelope or an invitation"
        if not vouched:
            text = legible(data := before + part)
            if text and secrets.mask(text) != text:
                return 0, _CREDENTIAL
            if local.are_in_file(text or data.decode(errors="replace")):
                return 0, _LOCAL_PATH
        size, before = size + len(part), part[-_OVERLAP_BYTES:]
    return size, None
