"""Which checks from a teammate's file may run with nobody asked: those that only read a plain file of the workspace."""

from __future__ import annotations

import os
from pathlib import Path

from perdure import system
from perdure.checks.base import KINDS, Check
from perdure.system import secrets, settings

_READERS = ("file", "symbol")
_PRIVATE = (".git", settings.STORE_FOLDER)  # a remote's URL may hold a token


def why_not_plain(path: object, workspace: Path) -> str | None:
    """Why a teammate may not have this path read, as it is written or as its links now lead."""
    if not isinstance(path, str) or "\0" in path or system.is_absolute(path) or path.startswith("~"):
        return "is not a path from the workspace"
    home = os.path.realpath(workspace)
    real = Path(system.real(os.path.join(home, path)))
    if system.leads_out(system.normal(path)) or not real.is_relative_to(home):
        return "leads out of the workspace"
    names = (*Path(path).parts, *real.relative_to(home).parts)
    if any(name.lower() in _PRIVATE or secrets.is_secret_file(name) for name in names):
        return "may hold credentials"
    return None


def why_it_waits(check: Check, workspace: Path) -> str | None:
    if check.kind not in _READERS or check.kind not in KINDS:
        return f"it is a {check.kind} check"
    if check.env_names:
        return "it reads the environment"
    reasons = (why_not_plain(path, workspace) for path in (check.target, *check.paths))
    return next((f"its file {why}" for why in reasons if why), None)
