"""Running checks in a new process, which nothing that this one has loaded or patched can sway."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from perdure.checks import runner
from perdure.checks.base import Check
from perdure.checks.reading import Place
from perdure.checks.runner import Finding
from perdure.system import children, values

_START_SECONDS = 60


def run_all(checks: Sequence[Check], place: Place) -> list[Finding]:
    kinds = {check.kind for check in checks}
    if "custom" in kinds or kinds <= {"command"}:  # the one is registered only here, and the other is a process anyway
        return runner.run_all(checks, place)
    where = {"workspace": str(place.workspace), "store": str(place.store), "pins": place.pins, "env": place.env}
    seconds = _START_SECONDS + sum(check.within + 3 * check.timeout for check in checks)
    # Isolated, so that no module in the workspace or on PYTHONPATH stands in for one of perdure's.
    start = "import sys; sys.path[:0] = sys.argv[1:]; from perdure.checks import isolation; isolation.main()"
    trusted = [one for one in sys.path if one.endswith("-packages")]
    command = [sys.executable, "-I", "-c", start, str(Path(__file__).parents[2]), *trusted]
    with tempfile.TemporaryFile() as request:
        request.write(json.dumps([[check.spec for check in checks], where]).encode())
        request.seek(0)
        try:
            done = children.capture(command, cwd=place.workspace, env={}, timeout=seconds, stdin=request.fileno())
        except OSError as error:
            return [runner.not_run(check, f"the checking process failed: {error!r}") for check in checks]
    if done.code:
        return [runner.not_run(check, f"the checking process failed: {done.last_words()[:200]}") for check in checks]
    return [Finding(check, *found) for check, found in zip(checks, json.loads(done.stdout), strict=True)]


def main() -> None:
    specs, where = json.load(sys.stdin)
    place = Place(Path(where["workspace"]), Path(where["store"]), where["pins"], where["env"])
    findings = runner.run_all([Check.stored(spec) for spec in specs], place)
    sys.stdout.buffer.write(values.dumps([[found.evidence, found.value] for found in findings]).encode())
