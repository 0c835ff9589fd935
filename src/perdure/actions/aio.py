"""Calls made from an event loop. Each runs in a thread of its own, while an async tool runs on the caller's loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from perdure.actions import calls, functions, results, tools
from perdure.actions.request import Expect, Options, Recover
from perdure.actions.tool_definition import ActArguments, ToolRules, act_arguments, marked
from perdure.actions.tools import Runnable, Tool
from perdure.authority.context import Context
from perdure.records import Action
from perdure.store.tables.actions import CLOSED, Derived
from perdure.system import clock, forks, limits, threads

T = TypeVar("T")

_CALLS_AT_ONCE = 128  # each holds a thread and a few descriptors
_GRACE_SECONDS = 1.0
_gates: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = weakref.WeakKeyDictionary()


class Cancelled(Exception):
    """The task that awaited the action was cancelled."""


async def in_thread(call: Callable[[], T], on_cancel: Callable[[], None] = lambda: None) -> T:
    loop = asyncio.get_running_loop()
    done: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        threads.callers_loop.set(loop)
        try:
            done.set_result(call())
        except BaseException as error:
            done.set_exception(error)

    # A call from inside a tool skips the gate, or tools that all wait for one would hold every place.
    gate = (
        contextlib.nullcontext()
        if tools.attempting.get()
        else _gates.setdefault(loop, asyncio.Semaphore(_CALLS_AT_ONCE))
    )
    async with gate:
        threading.Thread(target=contextvars.copy_context().run, args=(work,), name="perdure-aio").start()
        finished = asyncio.wrap_future(done)
        finished.add_done_callback(lambda future: future.cancelled() or future.exception())
        try:
            return await asyncio.shield(finished)
        except asyncio.CancelledError:
            on_cancel()
            # Long enough for a verdict. A thread that needs longer keeps the action, and commits by itself.
            await asyncio.wait([finished], timeout=_GRACE_SECONDS)
            raise


class _OnLoop(functions.Function):
    """A function whose awaitable result is awaited on the caller's loop."""

    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__(function)
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Future[Any] | None = None
        self._cancelled = False

    def call(self) -> Any:
        value = self.function()
        if not inspect.isawaitable(value):
            return value
        ended = threading.Event()

        def start() -> None:
            threads.callers_loop.set(None)  # a blocking call in the tool would wait for the loop that it holds up
            self._task = asyncio.ensure_future(forks.await_alone(value) if inspect.iscoroutine(value) else value)
            self._task.add_done_callback(lambda _: ended.set())
            if self._cancelled:
                self._task.cancel()

        self._loop.call_soon_threadsafe(start)
        # The verdict waits for the task to end, not just to be cancelled: its clean-up may still have an effect.
        while not ended.wait(0.2):
            if self._loop.is_closed() or (not threading.main_thread().is_alive() and not self._loop.is_running()):
                raise Cancelled("its event loop ended")
        assert self._task is not None
        if self._task.cancelled():
            if inspect.iscoroutine(value):
                value.close()  # it may never have started
            raise Cancelled("the caller gave up")
        return self._task.result()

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

    def work() -> Action:
        return calls.act(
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

    return await in_thread(work, cancel)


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
