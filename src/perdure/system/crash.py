"""Named points at which the process kills itself, for testing recovery with a real SIGKILL.

`PERDURE_CRASH_AT=attempt.returned` dies at that point; `attempt.returned:3` dies on its third visit. With a file in
`PERDURE_CRASH_LOG`, each visit adds its name there, and visits are counted over all the processes that share the file.
"""

import os

_target, _, _visit = os.environ.get("PERDURE_CRASH_AT", "").partition(":")
_fatal_visit = int(_visit) if _visit.isdecimal() else 1
_visits = 0
_log = os.environ.get("PERDURE_CRASH_LOG")


def point(name: str) -> None:
    global _visits
    if _log:
        if _logged_visit(_log, name) == _fatal_visit and name == _target:
            os.kill(os.getpid(), 9)
    elif name == _target:
        _visits += 1
        if _visits >= _fatal_visit:
            os.kill(os.getpid(), 9)


def _logged_visit(log: str, name: str) -> int:
    try:
        with open(log, "a+b", buffering=0) as file:
            file.write(f"{name}\n".encode())
            end = file.tell()
            file.seek(0)
            return file.read(end).split().count(name.encode())
    except OSError:  # from inside a sandbox
        return 0
