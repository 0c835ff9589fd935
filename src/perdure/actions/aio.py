"""Actions made from an event loop. An async tool runs on the caller's loop, and holds no thread while it waits."""

from __future__ import annotations

import asyncio
import functools
import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Unpack

from perdure.actions import calls, functions, results, stepping
from perdure.actions.request import Expect, Options, Recover
from perdure.actions.stepping import in_thread as in_thread
from perdure.actions.tool_definition import ActArguments, ToolRules, act_arguments, marked
from perdure.actions.tools import Outcome, Runnable, Steps, Tool
from perdure.authority.context import Context
from perdure.records import Action
from perdure.store.tables.actions import CLOSED, ActionRow, Derived
from perdure.system import clock, forks, limits, threads

_WATCH_SECONDS = 0.05


class Cancelled(Exception):
    """The task that awaited the action was cancelled."""


class _Awaited:
    """The tools that are being awaited. One thread ends those whose loop has gone, so that they get their verdicts."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._ends: dict[asyncio.AbstractEventLoop, set[Future[Any]]] = {}
        self._mutex, self._is_watched = threading.Lock(), False

    def add(self, loop: asyncio.AbstractEventLoop, end: Future[Any]) -> None:
        with self._mutex:
            (ends := self._ends.setdefault(loop, set())).add(end)
            if not self._is_watched:
                threading.Thread(target=self._watch, name="perdure-aio", daemon=False).start()
                self._is_watched = True
        end.add_done_callback(ends.discard)

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._mutex:
                self._ends = {loop: ends for loop, ends in self._ends.items() if ends}
                if not self._ends:
                    self._is_watched = False
                    return
                abandoned = [end for loop, ends in self._ends.items() if _has_ended(loop) for end in [*ends]]
            for end in abandoned:
                with suppress(InvalidStateError):
                    end.set_exception(Cancelled("its event loop ended"))


def _has_ended(loop: asyncio.AbstractEventLoop) -> bool:
    return loop.is_closed() or (not threading.main_thread().is_alive() and not loop.is_running())


_awaited = _Awaited()
forks.on_fork(after_in_child=_awaited.forget)


class _OnLoop(functions.Function):
    """A function whose awaitable result is awaited on the caller's loop."""

    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__(function)
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Future[Any] | None = None
        self._end: Future[Any] | None = None
        self._cancelled = False

    def steps(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Steps[Outcome]:
        self._end = None
        outcome = self.attempt(ctx, row, stop)
        if self._end is None:
            return outcome
        # The verdict waits for the task to end, not just to be cancelled: its clean-up may still have an effect.
        yield self._end
        return functions.outcome_of(self._end.result)

    def call(self) -> Any:
        value = self.function()
        if not inspect.isawaitable(value):
            return value
        end: Future[Any] = Future()

        def finish(task: asyncio.Future[Any]) -> None:
            if task.cancelled() and inspect.iscoroutine(value):
                value.close()  # it may never have started
            error = Cancelled("the caller gave up") if task.cancelled() else task.exception()
            with suppress(InvalidStateError):
                end.set_result(task.result()) if error is None else end.set_exception(error)

        def start() -> None:
            threads.callers_loop.set(None)  # a blocking call in the tool would wait for the loop that it holds up
            threads.acting.set(None)
            try:
                self._task = asyncio.ensure_future(forks.await_alone(value) if inspect.iscoroutine(value) else value)
            except Exception as error:
                end.set_exception(error)
                return
            self._task.add_done_callback(finish)
            if self._cancelled:
                self._task.cancel()

        _awaited.add(self._loop, end)
        self._loop.call_soon_threadsafe(start)
        self._end = end
        return None

    def cancel(self) -> None:
        self._cancelled = True
        if self._task is not None:
            self._task.cancel()


def on_loop(run: Any) -> Any:
    return _OnLoop(run) if callable(run) else run


async def act(
    ctx: Context,
    intent: str,
    run: Runnable | Tool | None,
    *,
    expect: Expect,
    undo: Runnable | Tool | None = None,
    key: str | None = None,
    timeout: clock.Duration | None = None,
    recover: Recover | None = None,
    derived: Derived | None = None,
    **options: Unpack[Options],
) -> Action:
    tool, undoing = run if timeout is not None else on_loop(run), on_loop(undo)
    cancelled = threading.Event()
    steps = calls.steps(
        ctx,
        intent,
        tool,
        expect=expect,
        undo=undoing,
        key=key,
        timeout=timeout,
        stop=cancelled.is_set,
        recover=recover,
        derived=derived,
        **options,
    )

    def cancel() -> None:
        cancelled.set()
        if isinstance(tool, _OnLoop):
            tool.cancel()

    return await stepping.finish(steps, cancel)


def wrap(ctx: Context, rules: ToolRules, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, plain or async, with each call an action."""
    functions.require_no_generator(function)

    def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Callable[[], Any], ActArguments]:
        inspect.signature(function).bind(*args, **kwargs)  # a wrong call is the caller's TypeError, not an attempt
        call = functools.partial(function, *args, **kwargs)
        return call, act_arguments(rules, args, kwargs, lambda: functions.call_text(call)[: limits.EXCERPT_CHARS])

    def value_or_raise(action: Action, tool: Tool) -> Any:
        if action.status not in CLOSED:
            raise results.failure(action) from (tool.outcome.exception if tool.outcome else None)
        if tool.outcome and not action.result_from_check:
            return tool.outcome.value
        return results.typed(action, function, rules.recover)

    @functools.wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        call, given = prepare(args, kwargs)
        tool = functions.Function(call)
        return value_or_raise(calls.act(ctx, run=tool, **given), tool)

    @functools.wraps(function)
    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        call, given = prepare(args, kwargs)
        tool = _OnLoop(call)
        return value_or_raise(await act(ctx, run=tool, **given), tool)

    return marked(awaitable if inspect.iscoroutinefunction(function) else blocking)
