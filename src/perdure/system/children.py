"""Child processes: each under a watchdog, in a group of its own, or on Windows in a job; and with a time limit."""

from __future__ import annotations

import contextlib
import errno
import marshal
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from perdure import system
from perdure.errors import BadInput
from perdure.system import NotStarted as NotStarted
from perdure.system import forks, ids, limits, settings
from perdure.system.database_url import without_secrets
from perdure.system.locks import polls
from perdure.system.text import legible

if TYPE_CHECKING:  # each is imported where it is used, since most processes start no child
    import selectors
    import subprocess

CommandLine = str | Sequence[str]
Sink = Callable[[bytes], None]

# Descendants inherit this, which finds them even when their watchdog was killed too.
_LINEAGE = "PERDURE_LINEAGE"
_ENDING_SECONDS = 10.0
_RELEASE = b"r"  # as watchdog.py has it
_SIGKILL = 9
# Imported, since a script is compiled anew each time. Its folder comes last, so that it hides no standard module.
_WATCHDOG = "import sys; sys.path.append(sys.argv[1]); import watchdog; watchdog.start(sys.argv[2:])"


def command_line(value: object, name: str) -> str | list[str]:
    """`value` as a command: a string for `sh`, or a list of arguments to run directly."""
    if isinstance(value, list | tuple) and all(isinstance(part, str | os.PathLike) for part in value):
        value = [os.fspath(part) for part in value]
    elif not isinstance(value, str):
        raise BadInput(f"{name} must be a string (run by sh) or a list of strings (run directly)")
    parts = [value] if isinstance(value, str) else value
    if not parts or not parts[0].strip():
        raise BadInput(f"{name} is empty")
    if any(re.search("[\0\ud800-\udc7f\udd00-\udfff]", part) for part in parts):
        raise BadInput(f"{name} holds a NUL character, or another that no program can be given")
    return value


def _encoded(text: str) -> bytes:
    """In the locale's encoding, or in UTF-8 where that cannot spell it."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape")


def shown(command: CommandLine) -> str:
    import shlex

    return command if isinstance(command, str) else shlex.join(command)


def exit_text(code: int) -> str:
    import signal

    if code >= 0:
        return f"exit {code}"
    if system.WINDOWS:
        return f"crashed with status {code + 2**32:#x}"
    return f"killed by signal {-code} ({signal.strsignal(-code)})"


def find_program(name: str, folder: system.AnyPath = ".") -> str | None:
    """Where the program is that a command run in `folder` would start."""
    if sys.platform == "win32":
        from perdure.system.windows import paths

        return paths.find_shell() if name == "sh" else paths.find_program(name, folder, os.environ.get("PATH", ""))
    import shutil

    return shutil.which(os.path.join(folder, name) if "/" in name else name)


def by_shell(line: str) -> list[str]:
    """A string means the same on every system. cmd.exe would misread it, and often exit with 0."""
    if (shell := find_program("sh") if system.WINDOWS else "/bin/sh") is None:
        raise NotStarted(
            errno.ENOEXEC, 'a string is run by sh; install Git for Windows, or give a list: ["cmd", "/c", …]'
        )
    if system.WINDOWS:
        # Git's sh halves a row of backslashes, though only one before a quote or at the end will have been doubled for
        # it. In an argument that starts with a drive it would not even understand that.
        line = " " + re.sub(r'\\{2,}(?![\\"]|\Z)', r"\g<0>\g<0>", line)
    return [shell, "-c", line]


def start(
    command: CommandLine,
    *,
    cwd: Path,
    env: Mapping[str, str | None],
    mark: str | None = None,
    fence: int = -1,
    stdin: int | None = None,
) -> Child:
    """A None in `env` removes that variable. `fence` stays locked while the tree lives."""
    mark = mark or ids.random("c")
    own = {name.upper(): value for name, value in env.items()} if system.WINDOWS else env
    merged = {**os.environ, "PWD": str(cwd), **own, "PERDURE_ROLE": "agent", "PERDURE_CRASH_AT": None}
    if settings.is_database_url(store := merged.get("PERDURE_STORE")):
        merged["PERDURE_STORE"] = without_secrets(str(store))
    merged[_LINEAGE] = f"{os.environ.get(_LINEAGE, '')} {mark}".strip()
    environment = {name: value for name, value in merged.items() if value is not None}
    argv = by_shell(command) if isinstance(command, str) else command
    if sys.platform == "win32":
        from perdure.system.windows.jobs import Job

        return Job(argv, cwd, environment, mark, stdin)
    return Child(argv, cwd, environment, mark, fence, stdin)


class Child:
    """A started command. Leaving the `with` block ends its whole tree, unless it was released.

    A forked copy of this process cannot end it, release it, or keep it alive past this process's death.
    """

    def __init__(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], mark: str, fence: int, stdin: int | None
    ) -> None:
        import socket
        import subprocess

        self._mark = mark
        self._group: int | None = None
        self._open, self._owner = True, os.getpid()
        self.left_processes = True
        environment = {_encoded(name): _encoded(value) for name, value in env.items()}
        request = marshal.dumps(([*map(_encoded, argv)], environment))

        with forks.postponed:
            self._control, theirs = socket.socketpair()
            (out, out_end), (err, err_end) = os.pipe(), os.pipe()
            forks.make_private(self._control.fileno(), theirs.fileno(), out, out_end, err, err_end)
        self._outputs = (out, err)
        inherited = (theirs.fileno(), fence, out, err)
        try:
            self._watchdog = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-S",
                    "-c",
                    _WATCHDOG,
                    os.path.dirname(__file__),
                    *map(str, (int(system.LINUX), *inherited)),
                ],
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=out_end,
                stderr=err_end,
                pass_fds=[descriptor for descriptor in inherited if descriptor >= 0],
                start_new_session=True,
            )
        except BaseException:
            self._close()
            raise
        finally:
            for descriptor in (theirs.detach(), out_end, err_end):
                forks.close(descriptor)
        with contextlib.suppress(OSError):  # `wait` reports a watchdog that died
            self._control.sendall(len(request).to_bytes(4) + request)

    def wait(self, timeout: float, stdout: Sink, stderr: Sink, stop: Callable[[], bool] = bool) -> int:
        """Feed the sinks until the command exits, and return its status (negative for a signal).

        Raises NotStarted, TimeoutError past `timeout`, or InterruptedError once `stop` is true.
        """
        import selectors

        deadline = time.monotonic() + timeout
        heard = b""
        with selectors.DefaultSelector() as selector:
            selector.register(self._control, selectors.EVENT_READ)
            for descriptor, sink in zip(self._outputs, (stdout, stderr), strict=True):
                selector.register(descriptor, selectors.EVENT_READ, sink)
            while True:
                if stop():
                    raise InterruptedError
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                if not self._pump(selector, min(left, 0.1)):
                    continue
                try:
                    message = self._control.recv(256)
                except ConnectionError:
                    message = b""
                heard += message
                if (code := self._status(heard) if message else -_SIGKILL) is not None:
                    selector.unregister(self._control)
                    # What the command printed before it exited is in the pipes already. A survivor may never stop.
                    for _ in range(32):
                        self._pump(selector, 0)
                    return code

    def _pump(self, selector: selectors.BaseSelector, seconds: float) -> bool:
        """Move ready output to its sink. True if the watchdog has something to say."""
        spoke = False
        for key, _ in selector.select(seconds):
            if key.data is None:
                spoke = True
            elif data := os.read(key.fd, 65536):
                key.data(data)
            else:
                selector.unregister(key.fd)
        return spoke

    def _status(self, heard: bytes) -> int | None:
        for word, number, *rest in (line.split() for line in heard.split(b"\n")[:-1]):
            if word == b"pid":
                self._group = int(number)
            elif word == b"error":
                self.left_processes = False
                raise NotStarted(int(number), os.strerror(int(number)))
            else:
                self.left_processes = rest == [b"1"] or (not system.LINUX and self._has_strays())
                return int(number)
        return None

    def _has_strays(self) -> bool:
        from perdure.system import processes

        return bool({*processes.marked(_LINEAGE, self._mark)} - {self._watchdog.pid})

    def end(self) -> None:
        """End the command and all its descendants, and wait until they are gone."""
        import subprocess

        if not self._is_ours():
            return
        self._close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._watchdog.wait(_ENDING_SECONDS) == 0:
                if not system.LINUX:  # where the watchdog does not adopt those that left its group
                    end_marked(self._mark)
                return
        if self._group is not None:
            with contextlib.suppress(OSError):
                os.killpg(self._group, _SIGKILL)
        self._watchdog.kill()
        self._watchdog.wait()
        end_marked(self._mark)

    def release(self) -> None:
        """Let what the command left running live on, as a server that it started should."""
        if not self.left_processes:
            self.end()
        elif self._is_ours():
            with contextlib.suppress(OSError):
                self._control.sendall(_RELEASE)
            self._close()
            threading.Thread(target=self._watchdog.wait, daemon=True).start()

    def _is_ours(self) -> bool:
        return self._open and self._owner == os.getpid()

    def _close(self) -> None:
        import socket

        self._open = False
        # A shutdown reaches the watchdog even if a fork that Python did not see has copied the socket.
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        for descriptor in (self._control.detach(), *self._outputs):
            forks.close(descriptor)

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


def end_marked(mark: str) -> bool:
    """Kill every process that descends from the command with this mark. True once none is left."""
    if sys.platform == "win32":
        from perdure.system.windows import jobs

        return jobs.end_marked(mark)
    from perdure.system import processes

    for _ in polls(_ENDING_SECONDS):
        if not (pids := processes.marked(_LINEAGE, mark)):
            return True
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, _SIGKILL)
    return False


def own_group() -> dict[str, Any]:
    """Options of `subprocess.Popen` for a process that `end_group` is to end."""
    return {} if system.WINDOWS else {"start_new_session": True}


def end_group(process: subprocess.Popen[bytes]) -> None:
    """On Windows only the process itself, whose commands end with it."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        process.kill() if system.WINDOWS else os.killpg(process.pid, _SIGKILL)
    process.wait()


class Captured(NamedTuple):
    code: int
    stdout: bytes
    stderr: bytes
    overflowed: bool

    def last_words(self) -> str:
        """The last line that the command printed, which usually says why it failed."""
        printed = (legible(self.stderr) or "").strip() or (legible(self.stdout[-4096:]) or "").strip()
        return printed.rpartition("\n")[2].strip()


def capture(
    command: CommandLine,
    *,
    cwd: Path,
    env: Mapping[str, str | None],
    timeout: float,
    stdin: int | None = None,
    until_full: bool = False,
) -> Captured:
    """Run a command that only reads, and end its tree. Keeps the start of its output and the end of its errors.

    With `until_full`, more output than is kept raises InterruptedError.
    """
    stdout, stderr = bytearray(), bytearray()

    def keep_start(data: bytes) -> None:
        stdout.extend(data[: limits.READ_BYTES + 1 - len(stdout)])

    def keep_end(data: bytes) -> None:
        stderr.extend(data)
        del stderr[: -limits.RESULT_OUTPUT_BYTES]

    with start(command, cwd=cwd, env=env, stdin=stdin) as child:
        code = child.wait(timeout, keep_start, keep_end, lambda: until_full and len(stdout) > limits.READ_BYTES)
    return Captured(code, bytes(stdout), bytes(stderr), len(stdout) > limits.READ_BYTES)


def is_the_shells(pid: int, seconds: float) -> bool:
    """On Windows, Git's sh has numbers of its own for `$!` and `$$`. Whether this is that of a process that runs."""
    if not (system.WINDOWS and find_program("sh")):
        return False
    line = f"test {pid} != $$ && test -e /proc/{pid}"
    return capture(line, cwd=Path(os.environ["SYSTEMROOT"]), env={}, timeout=seconds).code == 0
