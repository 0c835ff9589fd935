"""Running checks in a new process, which nothing that this one has loaded or patched can sway."""

from __future__ import annotations

import json
import os
import site
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from perdure import system
from perdure.checks import base, runner
from perdure.checks.base import Check
from perdure.checks.reading import Place
from perdure.checks.runner import Finding
from perdure.system import children, values

_START_SECONDS = 60


def run_all(checks: Sequence[Check], place: Place) -> list[Finding]:
    # A command is a process anyway.
    if all(check.kind == "command" for check in checks) or any(_is_only_here(check, place) for check in checks):
        return runner.run_all(checks, place)
    where = {"workspace": str(place.workspace), "store": str(place.store), "pins": place.pins, "env": place.env}
    seconds = _START_SECONDS + sum(check.within + 3 * check.timeout for check in checks)
    # Isolated, so that no module in the workspace or on PYTHONPATH stands in for one of perdure's.
    start = "import sys; sys.path[:0] = sys.argv[1:]; from perdure.checks import isolation; isolation.main()"
    trusted = [one for one in sys.path if one.endswith("-packages")]
    # A plugin may be anywhere on this process's path. Those folders come last, so that they hide nothing.
    has_plugin = any(check.kind not in base.KINDS for check in checks)
    others = [one for one in sys.path if has_plugin and os.path.isabs(one) and not _is_editable(one, place)]
    command = [sys.executable, "-I", "-c", start, str(Path(__file__).parents[2]), *trusted]
    with tempfile.TemporaryFile() as request:
        request.write(json.dumps([[check.spec for check in checks], where, others]).encode())
        request.seek(0)
        try:
            done = children.capture(command, cwd=place.workspace, env={}, timeout=seconds, stdin=request.fileno())
        except OSError as error:
            return [runner.not_run(check, f"the checking process failed: {error!r}") for check in checks]
    if done.code or not done.stdout:
        return [runner.not_run(check, f"the checking process failed: {done.last_words()[:200]}") for check in checks]
    return [Finding(check, *found) for check, found in zip(checks, json.loads(done.stdout), strict=True)]


def _is_only_here(check: Check, place: Place) -> bool:
    """Whether a new process would lack the check's code, or would load it afresh from where the proposer writes."""
    if check.kind in base.KINDS:
        return check.kind == "custom"
    if check.why_unavailable() or check.kind not in base.INSTALLED.names():
        return True
    return _is_editable(getattr(sys.modules.get(type(check).__module__), "__file__", None) or place.workspace, place)


def _is_editable(path: str | Path, place: Place) -> bool:
    """A virtual environment in the workspace does not count, since perdure itself is loaded from it."""
    inside = system.below(os.path.realpath(place.workspace), os.path.realpath(path))
    return inside is not None and not any(part.endswith("-packages") for part in inside.split("/"))


def main() -> None:
    specs, where, others = json.load(sys.stdin)
    if site.getusersitepackages() in others:  # for the editable installs there, which -I left out
        site.addsitedir(site.getusersitepackages())
    sys.path += others
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a plugin prints is no part of the reply
    place = Place(Path(where["workspace"]), Path(where["store"]), where["pins"], where["env"])
    findings = runner.run_all([Check.stored(spec) for spec in specs], place)
    with reply:
        reply.write(values.dumps([[found.evidence, found.value] for found in findings]).encode())
