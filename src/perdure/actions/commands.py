"""A command as a tool: watched, timed, and with its output masked and bounded."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from perdure.actions.tools import Outcome, Tool, credentials
from perdure.authority.context import Context
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.outputs import OutputLog
from perdure.system import children, clock, crash, durable, limits, secrets
from perdure.system.text import storable

if TYPE_CHECKING:
    from perdure.system.sandbox import Sandbox


def process_mark(row: ActionRow) -> str:
    """Names the processes of an attempt, and the fence that their watchdog holds."""
    return f"{row.id}.{row.attempts}"


class Command(Tool):
    """A command. Its result is `exit` and the end of `stdout` and `stderr`; `echo` gets masked output as it comes."""

    is_command = True

    def __init__(
        self,
        command: children.CommandLine,
        *,
        timeout: clock.Duration | None = None,
        variables: Mapping[str, str] | None = None,
        hidden: Mapping[str, str] | None = None,
        echo: Callable[[str, str], None] | None = None,
        sandbox: Callable[[], Sandbox | None] = lambda: None,
    ) -> None:
        self.sandbox = sandbox
        self.stdin: int | None = None
        self.translate: Callable[[bytes], bytes] = bytes  # its standard output; it is given b"" at the end
        self.environment: dict[str, str] = {}  # no part of what an approval is for
        self.command = children.command_line(command, "the command")
        self._timeout = limits.COMMAND_SECONDS if timeout is None else clock.time_limit(timeout, "timeout")
        self._variables = dict(variables or {})
        self._hidden = dict(hidden or {})
        self._echo = echo
        self._child: children.Child | None = None
        self._cleanup = contextlib.ExitStack()

    def describe(self, *, for_approval: bool = False) -> str:
        text = children.shown(self.command)
        return (
            text + "  # " + children.shown([f"{k}={v}" for k, v in self._variables.items()])
            if self._variables
            else text
        )

    def identity(self) -> Any:
        return [self.command, self._variables]

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        log = OutputLog(ctx.store, row.id)
        known = [*self._hidden.values(), *credentials(row)]
        out, err = (_Stream(name, log, known, self._echo) for name in ("stdout", "stderr"))
        code, error = None, None
        try:
            child = self._start(ctx, row)
        except OSError as cause:
            return self._not_started(cause)
        self._cleanup.enter_context(child)
        crash.point("attempt.spawned")
        try:
            code = child.wait(self._timeout, lambda data: out.write(self.translate(data)), err.write, stop)
        except TimeoutError:
            error = f"timed out after {self._timeout:g} seconds"
        except InterruptedError:
            error = "cancelled"
        except children.NotStarted as cause:
            return self._not_started(cause)
        finally:
            if code is None:
                child.end()
            out.write(self.translate(b""))
            result = {"exit": code, "stdout": out.close(), "stderr": err.close()}
            log.close()
        for spec in row.checks:  # a verdict is on disk, so a power cut must not take the file that earned it
            if isinstance(path := spec.get("file", spec.get("link")), str):
                durable.sync_path(ctx.workspace / path, ctx.workspace)
        if code:
            last_words = (err.end.strip() or out.end.strip()).rpartition("\n")[2]
            error = children.exit_text(code) + (f": {last_words[-300:]}" if last_words else "")
        return Outcome("failed" if error else "returned", result, error)

    def _start(self, ctx: Context, row: ActionRow) -> children.Child:
        fence = ctx.store.fence(process_mark(row), wait=5)
        if fence is None:
            raise OSError("an earlier attempt still runs")
        self._cleanup.enter_context(fence)
        identity = {"PERDURE_ACTION_ID": row.id, "PERDURE_ACTION_KEY": self.key}
        command, env = (
            self.command,
            {**self._variables, **self._hidden, **self.environment, **ctx.child_environment(), **identity},
        )
        if sandbox := self.sandbox():
            command, env = sandbox.launch(command, env)
        self._child = children.start(
            command, cwd=ctx.workspace, env=env, mark=process_mark(row), fence=fence.descriptor, stdin=self.stdin
        )
        return self._child

    def _not_started(self, cause: OSError) -> Outcome:
        program = cause.filename or ("sh" if isinstance(self.command, str) else self.command[0])
        return Outcome("declined", None, storable(f"could not start {program}: {cause.strerror or cause}"))

    def finish(self, *, keep_processes: bool) -> bool:
        child, self._child = self._child, None
        with self._cleanup:
            if child and keep_processes:
                child.release()
            return child is not None and child.left_processes and not keep_processes


class _Stream:
    """One of a command's outputs, masked before it reaches the log, the screen or the result."""

    def __init__(self, name: str, log: OutputLog, known: list[str], echo: Callable[[str, str], None] | None) -> None:
        self.end = ""
        self._name, self._log, self._echo = name, log, echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._mask = secrets.StreamMask(known)

    def write(self, data: bytes) -> None:
        self._pass_on(self._mask.feed(self._decoder.decode(data)))

    def close(self) -> str:
        self._pass_on(self._mask.finish())
        return self.end

    def _pass_on(self, text: str) -> None:
        if text:
            self._log.write(text)
            self.end = (self.end + text)[-limits.RESULT_OUTPUT_BYTES :]
            if self._echo:
                with contextlib.suppress(OSError):  # a reader that went away must not cut the attempt short
                    self._echo(self._name, text)
