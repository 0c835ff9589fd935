"""Pins: hashes of the files that a command check relies on, so that nobody passes a test by editing it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from time import monotonic
from typing import Any

from perdure import system
from perdure.checks import base, reading
from perdure.checks.base import Check
from perdure.checks.reading import Place, Unreadable
from perdure.errors import BadInput
from perdure.system import globs as paths
from perdure.system import worktrees

Pins = dict[str, dict[str, str]]  # for each glob, the hash of each file that it matched

_SECONDS = 60.0


def globs(value: Any, name: str) -> list[str]:
    return [system.normal(base.text(glob, name)) for glob in (value if isinstance(value, list | tuple) else [value])]


def take(checks: Iterable[Check], place: Place, inherited: Pins | None = None) -> Pins | None:
    """Hash what the checks pin. A glob that is among the `inherited` keeps the hashes that it has there."""
    pins: Pins = {}
    for glob in dict.fromkeys(glob for check in checks for glob in check.spec.get("pins", ())):
        try:
            pins[glob] = inherited[glob] if inherited and glob in inherited else _hashes(glob, place)
        except (Unreadable, OSError) as error:
            raise BadInput(f"cannot pin {glob}: {str(error) or f'hashing took over {_SECONDS:g} seconds'}") from None
    return pins or None


def broken(check: Check, place: Place) -> str | None:
    """What happened to the first file that breaks one of the check's pins, if any does."""
    allowed = [glob.split("/") for glob in check.spec.get("allow_new", ())]
    for glob in check.spec.get("pins", ()) if place.pins else ():
        before, now = (place.pins or {}).get(glob, {}), _hashes(glob, place)
        for name in sorted(before.keys() | now.keys()):
            if name not in before:
                if not any(paths.fits(pattern, name.split("/")) for pattern in allowed):
                    return f"a new file, {name}, among those pinned"
            elif before[name] != now.get(name):
                return f"the pinned file {name} {'changed' if name in now else 'removed'}"
    return None


def _hashes(glob: str, place: Place) -> dict[str, str]:
    deadline = monotonic() + _SECONDS
    start, pattern = paths.split(glob, place.workspace)
    root = place.path(start)

    def enter(name: str) -> bool:
        fits = os.path.basename(name) not in paths.CACHES and paths.fits(pattern, name.split("/"), or_may_below=True)
        return fits and not worktrees.is_linked_root(f"{root}/{name}")

    if not os.path.isdir(root):
        return {start: _content(root, deadline)} if not pattern and os.path.lexists(root) else {}
    return {
        system.normal(os.path.join(start, name)): _content(path, deadline)
        for name, path in reading.entries(root, place, deadline, enter)
        if paths.fits(pattern, name.split("/")) and (os.path.islink(path) or not os.path.isdir(path))
    }


def _content(path: str, deadline: float) -> str:
    # A test that is a link to a file is edited through its target.
    return reading.fingerprint(os.path.realpath(path) if os.path.isfile(path) else path, deadline)
