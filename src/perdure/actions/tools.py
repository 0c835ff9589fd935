"""What makes an attempt: a Python function or a command. Either ends in an Outcome, never in an exception."""

from __future__ import annotations

import codecs
import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType
from typing import Any

from perdure.authority.context import Context
from perdure.checks.base import Check
from perdure.errors import BadInput, NotAttempted
from perdure.store.actions import ActionRow
from perdure.store.outputs import OutputLog
from perdure.system import children, clock, crash, limits, secrets, values
from perdure.system.text import storable

Runnable = Callable[[], Any] | children.CommandLine

attempting: ContextVar[tuple[Context, ActionRow, str] | None] = ContextVar("perdure_attempting", default=None)


@dataclass
class Outcome:
    ending: str  # returned, failed, or declined if it is certain that nothing happened
    value: Any = None
    error: str | None = None
    exception: Exception | None = None


class Tool:
    outcome: Outcome | None = None  # of the attempt, unmasked, for the caller alone
    is_command = False
    key = ""  # for services that take an idempotency key

    def describe(self, *, for_approval: bool = False) -> str:
        """What the operator is shown of it."""
        raise NotImplementedError

    def identity(self) -> Any:
        """What an approval is bound to."""
        raise NotImplementedError

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        raise NotImplementedError

    def finish(self, *, keep_processes: bool) -> bool:
        """Release or end what the attempt left running. True if something was ended."""
        return False


def tool_for(run: Runnable | Tool | None, timeout: clock.Duration | None = None) -> Tool | None:
    if run is None or isinstance(run, Tool):
        return run
    if callable(run):
        if timeout is not None:
            raise BadInput("`timeout` bounds a command; Python cannot stop a function from outside")
        return Function(run)
    if not isinstance(run, str | list | tuple):
        raise BadInput(
            f"`run` must be a function or a command, not {type(run).__name__}; pass `publish`, not `publish()`"
        )
    return Command(run, timeout=timeout)


def require_no_generator(function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput("a tool cannot be a generator: calling one does none of its work")


def _opened(value: Any, depth: int = 4) -> Any:
    """A value with the attributes of its objects laid open, since their own text may show none of them."""
    if isinstance(value, Mapping):
        return {key: _opened(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list | tuple):
        return [_opened(item, depth - 1) for item in value] if depth else "…"
    if (
        callable(value)
        or inspect.ismodule(value)
        or inspect.getattr_static(type(value), "__repr__") is not object.__repr__
    ):
        return value
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return {type(value).__name__: _opened({name: getattr(value, name, None) for name in names}, depth)}


def _stable(value: Any) -> str:
    """Text for a value that is the same in every process: without addresses."""
    try:
        text = values.dumps(values.plain(_opened(value), "it"))
    except Exception:
        text = type(value).__name__
    return re.sub(r" at 0x[0-9a-f]+", "", text)


def _shown(name: str, value: Any) -> str:
    return secrets.MASK if isinstance(value, str) and secrets.is_named_credential(name, value) else _stable(value)


def call_text(function: Callable[..., Any]) -> str:
    """A call as a person would write it, with credentials masked."""
    args, kwargs = (function.args, function.keywords) if isinstance(function, functools.partial) else ((), {})
    inner = function.func if isinstance(function, functools.partial) else function
    names: Sequence[str] = ()
    if args:
        with contextlib.suppress(TypeError, ValueError):
            names = list(inspect.signature(inner).parameters)

    parts = [_shown(names[place] if place < len(names) else "", value) for place, value in enumerate(args)]
    parts += [f"{name}={_shown(name, value)}" for name, value in kwargs.items()]
    return f"{getattr(inner, '__name__', type(inner).__name__)}({', '.join(parts)})"


def _code_identity(code: CodeType) -> Any:
    constants = [_code_identity(item) if isinstance(item, CodeType) else _stable(item) for item in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _function_identity(function: Any) -> Any:
    if isinstance(function, functools.partial):
        return [
            _function_identity(function.func),
            _stable(function.args),
            _stable(dict(sorted(function.keywords.items()))),
        ]
    code = getattr(function, "__code__", None)
    if code is None:
        return getattr(function, "__qualname__", type(function).__qualname__)
    return [function.__name__, _code_identity(code), _stable(_captured(function))]


def _captured(function: Any) -> dict[str, Any]:
    """`lambda: pay(amount)` has its arguments in its closure or its globals. Only simple ones stay the same."""
    if (code := getattr(function, "__code__", None)) is None:
        return {}
    named = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=False):
        with contextlib.suppress(ValueError):
            named[name] = cell.cell_contents
    named.update(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
    named.update(function.__kwdefaults__ or {})
    return {
        name: value
        for name, value in named.items()
        if isinstance(value, str | bytes | tuple | os.PathLike) or hasattr(type(value), "as_integer_ratio")
    }


class Function(Tool):
    def __init__(self, function: Callable[[], Any]) -> None:
        require_no_generator(function)
        self.function = function

    def describe(self, *, for_approval: bool = False) -> str:
        captured = _captured(self.function) if for_approval else {}
        using = ", ".join(f"{name}={_shown(name, value)}" for name, value in captured.items())
        return call_text(self.function) + (f" with {using}" if using else "")

    def identity(self) -> Any:
        return _function_identity(self.function)

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        token = attempting.set((ctx, row, self.key))
        try:
            return Outcome("returned", self.call())
        except Exception as error:
            text = type(error).__name__
            with contextlib.suppress(Exception):  # its own `__str__` may raise
                text = f"{text}: {error}".removesuffix(": ")
            return Outcome("declined" if isinstance(error, NotAttempted) else "failed", None, text, error)
        finally:
            attempting.reset(token)

    def call(self) -> Any:
        value = self.function()
        if not inspect.iscoroutine(value):
            return value
        import asyncio

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(value)
        value.close()
        raise NotAttempted("an async tool cannot run inside a blocking call; use `await agent.aio.act(...)`")


def credentials(row: ActionRow) -> list[str]:
    """The values of the environment variables that the action's checks name, which its tool may well print."""
    names = [name for spec in row.checks for name in Check.stored(spec).env_names]
    return [os.environ[name] for name in names if os.environ.get(name)]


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
    ) -> None:
        self.command = children.command_line(command, "the command")
        self._timeout = limits.COMMAND_SECONDS if timeout is None else clock.seconds(timeout, "timeout")
        if not self._timeout:
            raise BadInput("`timeout` must be more than 0")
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
        try:
            code = child.wait(self._timeout, out.write, err.write, stop)
        except TimeoutError:
            error = f"timed out after {self._timeout:g} seconds"
        except InterruptedError:
            error = "cancelled"
        except children.NotStarted as cause:
            return self._not_started(cause)
        finally:
            if code is None:
                child.end()
            result = {"exit": code, "stdout": out.close(), "stderr": err.close()}
            log.close()
        if code:
            last_words = (err.end.strip() or out.end.strip()).rpartition("\n")[2]
            error = children.exit_text(code) + (f": {last_words[-300:]}" if last_words else "")
        return Outcome("failed" if error else "returned", result, error)

    def _start(self, ctx: Context, row: ActionRow) -> children.Child:
        fence = ctx.store.lease(process_mark(row), wait=5)
        if fence is None:
            raise OSError("an earlier attempt still runs")
        self._cleanup.enter_context(fence)
        identity = {"PERDURE_ACTION_ID": row.id, "PERDURE_ACTION_KEY": self.key}
        env = {**self._variables, **self._hidden, **ctx.child_environment(), **identity}
        self._child = children.Child(
            self.command, cwd=ctx.workspace, env=env, mark=process_mark(row), fence=fence.descriptor
        )
        self._cleanup.enter_context(self._child)
        crash.point("attempt.spawned")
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
