"""The `perdure` command in the test's own process, with all that a new process would have to itself."""

import gc
import logging
import os
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, chdir
from unittest import mock

import forks
from support import PERDURE, PRINTED, Ran, run

# These end the process themselves, or start threads that outlive the call.
_NEED_A_PROCESS = {"hook", "mcp", "serve", "ui", "fleet", "browser", "chat"}


def perdure(words, cwd, env=None, stdin=None):
    """Kills, standard input, hooks, servers and a differently started Python get a real process."""
    words, environment = [*map(str, words)], os.environ | (env or {})
    if (
        stdin is not None
        or "PERDURE_CRASH_AT" in environment
        or _NEED_A_PROCESS.intersection(words)
        or words[:2] == ["lab", "recall"]  # Mem0 leaves its settings in the process
        or not forks.starts_as_usual(environment, can_fork=False)
        or threading.current_thread() is not threading.main_thread()
    ):
        return run([*PERDURE, *words], cwd, env, stdin)
    return call(words, cwd, environment)


def call(words, cwd, environment):
    with tempfile.TemporaryFile("w+", **PRINTED) as out, tempfile.TemporaryFile("w+", **PRINTED) as err:
        with ExitStack() as stack:
            stack.enter_context(chdir(cwd))
            _set_environment(stack, environment)
            _set_streams(stack, out, err)
            _set_module_state(stack)
            stack.enter_context(mock.patch.object(sys, "argv", ["perdure", *words]))
            code = _main()
        out.seek(0)
        err.seek(0)
        return Ran(code, out.read(), err.read())


def _main():
    from perdure.cli import main

    try:
        main()
    except SystemExit as leaving:
        return leaving.code or 0
    return 0


def _set_environment(stack, environment):
    def become(wanted):
        now = dict(os.environ)
        for name in now.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update({name: os.fspath(value) for name, value in wanted.items() if now.get(name) != value})

    stack.callback(become, dict(os.environ))
    become(environment)


def _set_streams(stack, out, err):
    """The descriptors too, since children inherit them and the terminal is asked about through them."""
    nothing = stack.enter_context(open(os.devnull))  # noqa: SIM115
    for number, (name, file) in enumerate({"stdin": nothing, "stdout": out, "stderr": err}.items()):
        kept = os.dup(number)
        stack.callback(os.close, kept)
        stack.callback(os.dup2, kept, number)
        os.dup2(file.fileno(), number)
        stream = stack.enter_context(open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
        stack.enter_context(mock.patch.object(sys, name, stream))


def _set_module_state(stack):
    from perdure.checks import custom
    from perdure.cli import output

    for number in (signal.SIGINT, signal.SIGTERM):
        stack.callback(signal.signal, number, signal.getsignal(number))
    output.console.cache_clear()  # it has read the width and the colours
    stack.callback(output.console.cache_clear)
    stack.enter_context(mock.patch.dict(custom._probes, clear=True))  # what a test registered, no command knows
    stack.enter_context(mock.patch.object(gc, "freeze", int))  # it would keep the tests' garbage for good
    stack.enter_context(mock.patch.object(tempfile, "tempdir", None))
    stack.enter_context(mock.patch.object(logging.root, "handlers", []))  # pytest's would swallow a logged warning
