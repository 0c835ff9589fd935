"""Real processes that skip Python's start: each is a fork of a server that has done the importing already.

Starting Python and importing perdure takes a third of a second, and an agent framework takes two. A fork takes a
hundredth. It has its own memory, descriptors, locks and signals, so it can be killed like any other process.

There are two servers, which all of a run's workers share. One holds perdure. The other holds only the libraries that
callers name, so its forks import perdure as a user's program does. Neither ever runs a test's code itself.
"""

import atexit
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import types
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_FOLDER = "TEST_FORK_SERVERS"
JUDGE = "TEST_JUDGE"  # what a fork starts in place of Python, to judge a goal
# The packages that need no extra. The rest load in the fork that asks for them.
_PACKAGES = "actions briefing checkpoints checks documents goals memory review saved_agents store.sqlite system"
_MODULES = "perdure.agent perdure.cli.app perdure.loop.runner perdure.integrations.hosts.hook"


def _read_at_start(environment):
    """The variables that an interpreter reads only as it starts."""
    return {
        name: environment[name] for name in environment if name.startswith(("PYTHON", "LC_", "LD_")) or name == "LANG"
    }


_AT_START = {}


def starts_as_usual(environment, *, can_fork=True):
    """Whether a new interpreter with this environment would be like the ones that run already."""
    return (_FOLDER in os.environ or not can_fork) and _read_at_start(environment) == _AT_START


@contextmanager
def servers(env=None):
    """Starts them, unless the process that started this one has."""
    _AT_START.update(_read_at_start(os.environ))
    with ExitStack() as stack:
        if hasattr(os, "fork") and "PYTEST_XDIST_WORKER" not in os.environ:
            folder = os.environ[_FOLDER] = stack.enter_context(tempfile.TemporaryDirectory(prefix="forks-"))
            clean = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}
            clean |= {"OPENBLAS_NUM_THREADS": "1", **(env or {})}  # or importing numpy starts threads
            for name in ("perdure", "libraries"):
                with socket.socket(socket.AF_UNIX) as listener:
                    listener.bind(f"{folder}/{name}")
                    listener.listen(128)
                    command = [sys.executable, "-P", __file__, name, str(listener.fileno())]
                    options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()], "start_new_session": True}
                    stack.enter_context(subprocess.Popen(command, env=clean, **options))
        yield


def start(command, *, libraries=None, **options):
    """`subprocess.Popen`, by a fork where that gives the same: for Python with a script, `-c` or `-m`.

    With `libraries`, the fork has those modules loaded and nothing of perdure.
    """
    command = [*map(str, command)]
    is_python = command[0] == sys.executable and (command[1] in ("-c", "-m") or not command[1].startswith("-"))
    is_about_imports = any("sys.modules" in word for word in command)
    if is_python and not is_about_imports and starts_as_usual(options.get("env") or os.environ):
        return _Fork(command, libraries, **options)
    return subprocess.Popen(command, **options)


def python(*libraries):
    """A program to name in place of Python, where a shell or perdure does the starting.

    The fork gets its arguments, streams, folder and environment, and it ends as the fork does. But the fork is
    not its child and hears none of its signals, so this is not for tests of those or of a process tree.
    """
    if (folder := os.environ.get(_FOLDER)) is None:
        return sys.executable
    server = f"{folder}/{'libraries' if libraries else 'perdure'}"
    relay = [sys.executable, "-IS", str(Path(__file__).with_name("fork_relay.py")), server, " ".join(libraries)]
    program = Path(folder, "-".join(["python", str(os.getpid()), *libraries]))
    if not program.exists():
        program.write_text(f'#!/bin/sh\nexec {shlex.join(relay)} "$@"\n')
        program.chmod(0o700)
    return str(program)


def perdure_folder():
    """A folder for PATH, whose `perdure` runs through `python()`."""
    program = Path(os.environ[_FOLDER], f"bin-{os.getpid()}", "perdure")
    if not program.exists():
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec {python()} -m perdure "$@"\n')
        program.chmod(0o700)
    return program.parent


class SysWith(types.SimpleNamespace):
    def __getattr__(self, name):
        return getattr(sys, name)


class _Fork(subprocess.Popen):
    """The server is its parent, and says its pid and later its exit status."""

    def __init__(self, command, libraries, *, cwd=None, env=None, stdin=None, stdout=None, stderr=None, text=None):
        self._server = "perdure" if libraries is None else "libraries"
        self._request = {
            "words": command[1:],
            "cwd": os.path.abspath(cwd or "."),
            "env": {name: os.fspath(value) for name, value in (env or os.environ).items()},
            "libraries": libraries or [],
        }
        super().__init__(command, stdin=stdin, stdout=stdout, stderr=stderr, text=text)

    def _execute_child(self, *arguments):
        ends = arguments[10:16]  # of the three pipes, as Popen has made them
        streams = [own if given == -1 else given for own, given in enumerate((ends[0], ends[3], ends[5]))]
        self._line = socket.socket(socket.AF_UNIX)
        self._line.connect(f"{os.environ[_FOLDER]}/{self._server}")
        request = marshal.dumps(self._request)
        socket.send_fds(self._line, [len(request).to_bytes(4)], streams)
        self._line.sendall(request)
        self._close_pipe_fds(*ends)
        self.pid = self._hear()

    def _hear(self):
        said = self._line.recv(4, socket.MSG_WAITALL)
        assert said, "the fork server has died"
        return int.from_bytes(said, signed=True)

    def wait(self, timeout=None):
        with self._waitpid_lock:
            if self.returncode is None:
                waiting = select.poll()
                waiting.register(self._line, select.POLLIN)
                if not waiting.poll(None if timeout is None else max(0, timeout) * 1000):
                    raise subprocess.TimeoutExpired(self.args, timeout)
                with self._line:
                    self.returncode = self._hear()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.returncode if self._waitpid_lock.locked() else self.wait(0)


def _load_perdure():
    for name in _MODULES.split():
        importlib.import_module(name)
    for name in _PACKAGES.split():
        package = importlib.import_module(f"perdure.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"perdure.{name}."):
            with suppress(ImportError):
                importlib.import_module(module.name)
    sys.modules["perdure.cli.app"].tree()


def _serve(name, listener):
    """Returns only in a fork, with what it is to run. Ends, with its forks, when standard input does."""
    gc.disable()
    ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    lines, is_loaded = {}, name != "perdure"
    while 0 not in (ready := select.select([0, ended, listener, *lines.values()], [], [])[0]):
        for pid in [pid for pid, line in lines.items() if line in ready]:  # its caller has gone
            os.kill(pid, signal.SIGKILL)
        if ended in ready:
            os.read(ended, 4096)
            for pid in [*lines]:
                if (waited := os.waitpid(pid, os.WNOHANG))[0]:
                    with lines.pop(pid) as line, suppress(OSError):
                        line.sendall(os.waitstatus_to_exitcode(waited[1]).to_bytes(4, signed=True))
        if listener not in ready:
            continue
        line = listener.accept()[0]
        size, streams, *_ = socket.recv_fds(line, 4, 3)
        with line.makefile("rb") as reader:
            request = marshal.loads(reader.read(int.from_bytes(size)))
        with suppress(Exception):  # the fork meets the same error, and shows it to the test
            is_loaded = is_loaded or _load_perdure() or True
            for library in request["libraries"]:
                importlib.import_module(library)
        gc.freeze()  # so that a fork's collections copy none of these pages
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            for one in (listener, line, *lines.values()):
                one.close()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            for descriptor in (ended, wake, *streams):
                os.close(descriptor)
            return request
        lines[pid] = line
        for stream in streams:
            os.close(stream)
        with suppress(OSError):
            line.sendall(pid.to_bytes(4))
    for pid in lines:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _become(words, cwd, env):
    """Does what Python does with these words."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    if crash := sys.modules.get("perdure.system.crash"):
        importlib.reload(crash)  # it reads PERDURE_CRASH_AT as it loads
    if JUDGE in env and (isolation := sys.modules.get("perdure.checks.isolation")):
        isolation.sys = SysWith(executable=env[JUDGE])
    for name in ("stdin", "stdout", "stderr"):  # the server's know its own descriptors' kinds and positions
        old, number = getattr(sys, name), ("stdin", "stdout", "stderr").index(name)
        new = open(number, old.mode, encoding=old.encoding, errors=old.errors, closefd=False)  # noqa: SIM115
        new.reconfigure(line_buffering=name == "stderr" or new.isatty() or old.write_through)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    gc.enable()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if words[0] == "-m":
        sys.argv, sys.path[:0] = words[1:], [cwd]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.argv, sys.path[:0] = ["-c", *words[2:]], [""]
        exec(compile(words[1], "<string>", "exec"), vars(main))
    else:
        sys.argv, sys.path[:0] = words, [os.path.dirname(os.path.abspath(words[0]))]
        runpy.run_path(words[0], run_name="__main__")


def _main():
    request = _serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
    code = 0
    try:
        _become(request["words"], request["cwd"], request["env"])
    except SystemExit as leaving:
        code = leaving.code or 0
        if not isinstance(code, int):
            print(code, file=sys.stderr)
            code = 1
    except BaseException:
        traceback.print_exc()
        code = 1
    # As Python ends, but without freeing every object that the server loaded.
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    _main()
