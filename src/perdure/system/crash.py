"""Named points at which the process kills itself, for testing recovery with a real SIGKILL.

`PERDURE_CRASH_AT=attempt.returned` dies at that point; `attempt.returned:3` dies on its third visit.
"""

import os

_target, _, _visit = os.environ.get("PERDURE_CRASH_AT", "").partition(":")
_visits_left = int(_visit) if _visit.isdecimal() else 1


def point(name: str) -> None:
    global _visits_left
    if name == _target:
        _visits_left -= 1
        if _visits_left <= 0:
            os.kill(os.getpid(), 9)
