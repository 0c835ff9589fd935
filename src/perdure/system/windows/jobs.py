"""A command's tree on Windows: a job object, which no descendant can leave, and which Windows ends with its owner."""

from __future__ import annotations

import _winapi
import ctypes
import errno
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from perdure.system import NotStarted
from perdure.system.locks import polls
from perdure.system.windows import api, paths, pipes, processes

assert sys.platform == "win32"

Sink = Callable[[bytes], None]
_ACCOUNTING, _LIMITS, _KILL_ON_CLOSE, _QUERY_AND_END = 1, 9, 0x2000, 0x4 | 0x8
_LIMITS_WORDS = 36 if sys.maxsize > 2**32 else 28
_EVER, _ACTIVE = 9, 10  # places in its accounting, of the processes that it has had and has
_KILLED, _CRASHED = 9, 0xC0000000
_ENDING_SECONDS = 10.0
# With no reader, the next write of a released process would fail. This one outlives perdure, and ends with the pipes.
_DRAIN = """
import _winapi, sys, threading
def drain(handle):
    while True:
        _winapi.ReadFile(int(handle), 65536, overlapped=True)[0].GetOverlappedResult(True)
for handle in sys.argv[1:]:
    threading.Thread(target=drain, args=[handle]).start()
"""


def _name(mark: str) -> str:
    return f"Global\\perdure-{mark}"


def _end_on_close(job: int, wanted: bool) -> None:
    limits = (ctypes.c_uint32 * _LIMITS_WORDS)(0, 0, 0, 0, _KILL_ON_CLOSE * wanted)
    api.set_job(job, _LIMITS, limits, ctypes.sizeof(limits))


def _count(job: int, which: int) -> int:
    counts = (ctypes.c_uint32 * 12)()
    api.query_job(job, _ACCOUNTING, counts, ctypes.sizeof(counts), None)
    return int(counts[which])


def _is_empty(job: int, seconds: float) -> bool:
    return any(not _count(job, _ACTIVE) for _ in polls(seconds))


def _end(job: int) -> bool:
    api.end_job(job, _KILLED)
    return _is_empty(job, _ENDING_SECONDS)


def end_marked(mark: str) -> bool:
    """A job loses its name with its last handle, by when Windows has told all its processes to end."""
    try:
        job = api.open_job(_QUERY_AND_END, False, _name(mark))
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    try:
        return _end(job)
    finally:
        _winapi.CloseHandle(job)


def _command_line(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
    if (program := paths.find_program(argv[0], cwd, env.get("PATH", ""))) is None:
        raise NotStarted(errno.ENOENT, os.strerror(errno.ENOENT))
    if program.lower().endswith((".cmd", ".bat")):  # cmd.exe reads its arguments, and has no way to quote these
        if any(re.search('["%\r\n]', word) for word in argv[1:]):
            raise NotStarted(errno.EINVAL, "a batch file cannot be given a quote, a % or a line break")
        # The program that it hands them to would take a last backslash for an escape of the closing quote.
        doubled = (re.sub(r"\\+$", r"\g<0>\g<0>", word) for word in argv[1:])
        words = " ".join(word if re.fullmatch(r"[\w./:@+-]+", word) else f'"{word}"' for word in doubled)
        return f'"{os.environ["SYSTEMROOT"]}\\System32\\cmd.exe" /d /v:off /s /c ""{program}" {words}"'
    # Git's programs expand globs, single quotes and `@file` in an argument that has no double quotes round it.
    quoted = ((subprocess.list2cmdline([word]), word) for word in (program, *argv[1:]))
    return " ".join(
        subprocess.list2cmdline([f" {word}"]).replace(" ", "", 1) if re.search(r"""[*?\[{'"~@\n]""", word) else plain
        for plain, word in quoted
    )


class Job:
    """As `children.Child`. The command is never outside the job, so it needs no watchdog and no fence."""

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], mark: str, stdin: int | None) -> None:
        self.left_processes = True
        self._failure: OSError | None = None
        self._process: processes.Process | None = None
        self._closing = ExitStack()
        self._job = api.create_job(None, _name(mark))
        self._closing.callback(_winapi.CloseHandle, self._job)
        self._outputs = out, err = pipes.Output(), pipes.Output()
        for output in self._outputs:
            self._closing.callback(output.close)
        try:
            _end_on_close(self._job, True)
            with open(os.devnull, "rb") as nothing:
                streams = (nothing.fileno() if stdin is None else stdin, out.theirs, err.theirs)
                self._process = processes.Process(_command_line(argv, cwd, env), cwd, env, streams, self._job)
        except BaseException as error:
            # A signal's handler can raise anything, even after the start. So the job says whether there was one.
            has_started, self.left_processes = _count(self._job, _EVER), not _end(self._job)
            self.end()
            if not isinstance(error, OSError):
                raise
            self._failure = error if has_started else NotStarted(error.errno, error.strerror or str(error))
        finally:
            out.close_theirs()
            err.close_theirs()

    def wait(self, timeout: float, stdout: Sink, stderr: Sink, stop: Callable[[], bool] = bool) -> int:
        if self._failure or (process := self._process) is None:
            raise self._failure or InterruptedError
        deadline = time.monotonic() + timeout
        while (code := process.wait(0)) is None:
            if stop():
                raise InterruptedError
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            events = [output.pending.event for output in self._outputs if output.pending]
            _winapi.WaitForMultipleObjects([process.handle, *events], False, int(min(left, 0.1) * 1000))
            self._pump(stdout, stderr)
        # What the command printed before it exited is in the pipes already. A survivor may never stop.
        for _ in range(32):
            self._pump(stdout, stderr)
        self.left_processes = not _is_empty(self._job, 0.05)
        return code - 2**32 if code >= _CRASHED else code  # negative, as for a signal: a crash is no answer

    def _pump(self, *sinks: Sink) -> None:
        for output, sink in zip(self._outputs, sinks, strict=True):
            if data := output.take():
                sink(data)

    def end(self) -> None:
        process, self._process = self._process, None
        with self._closing:
            if process is not None:
                _end(self._job)
                process.wait(_ENDING_SECONDS)

    def release(self) -> None:
        if self.left_processes and self._process is not None:
            self._start_drain()
            _end_on_close(self._job, False)
            self._process = None
        self.end()

    def _start_drain(self) -> None:
        for output in self._outputs:
            output.cancel()
            os.set_handle_inheritable(output.handle, True)
        handles = [output.handle for output in self._outputs]
        drain = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _DRAIN, *map(str, handles)],
            cwd=os.environ["SYSTEMROOT"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            creationflags=subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
        )
        threading.Thread(target=drain.wait, daemon=True).start()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
