"""Telling the application about actions: a span for each call, and a log record and callbacks for each verdict.

A callback may well resolve or undo the action that it hears of. So verdicts are collected while leases are held, and
the callbacks run when the outermost `Collecting` block has ended.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from perdure.actions import tools, views
from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.records import Action
from perdure.store.tables.actions import ActionRow
from perdure.system import threads, tracing

if TYPE_CHECKING:
    from perdure.actions.request import Request

Callback = Callable[[Action], object]

_EXECUTE_TOOL = "execute_tool"
_collecting: ContextVar[Collecting | None] = ContextVar("perdure_collecting", default=None)
_tasks: set[object] = set()  # a loop keeps only weak references to its tasks


def listen(ctx: Context, callback: Callback) -> Callable[[], None]:
    if not callable(callback):
        raise BadInput(f"`on_verdict` takes a function of an action, not {type(callback).__name__}")
    listeners, token = ctx.store.listeners, object()
    listeners[token] = ctx, callback

    def stop() -> None:
        listeners.pop(token, None)

    return stop


def _hears(listener: Context, ctx: Context) -> bool:
    """As with `actions(all_scopes=True)`, only the operator outside every scope hears of the others."""
    hears_all = listener.scope is None and listener.role == "operator"
    return listener.agent.name == ctx.agent.name and (hears_all or listener.scope == ctx.scope)


def verdict(ctx: Context, row: ActionRow) -> None:
    """Call it once the verdict is durable."""
    level = tracing.WARNING if row.status in ("refuted", "unknown") else tracing.INFO
    is_traced = tracing.tracer() is not None
    if not (is_traced or ctx.store.listeners or tracing.logger(level)):
        return
    attributes = {**tracing.of_caller(ctx), **_of_action(row)}
    tracing.log(level, "verdict", attributes)
    outer = _collecting.get()
    with nullcontext(outer) if outer and not outer.is_over else Collecting() as block:
        if is_traced:
            block.verdicts.append(attributes)
        if callbacks := [call for listener, call in [*ctx.store.listeners.values()] if _hears(listener, ctx)]:
            action = views.public(ctx, row)
            block.calls += [(callback, action) for callback in callbacks]


def _of_action(action: Action | ActionRow) -> tracing.Attributes:
    return {
        "perdure.action.id": action.id,
        "perdure.status": action.status,
        "perdure.reason": action.reason,
        "perdure.attempts": action.attempts,
    }


class Collecting:
    """Around code that holds an action's lease. It may end on another thread than it began on."""

    def __init__(self) -> None:
        self.verdicts: list[tracing.Attributes] = []
        self.calls: list[tuple[Callback, Action]] = []
        self.is_over = False

    def __enter__(self) -> Self:
        self._outer, self._attempt = _collecting.get(), tools.attempting.get()
        _collecting.set(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.is_over, outer = True, self._outer
        if _collecting.get() is self:
            _collecting.set(outer)
        self._end_spans(error)
        # A call from inside a tool is the application's own, and does not wait for the action around it.
        if outer and not outer.is_over and outer._attempt is self._attempt:
            outer.calls += self.calls
        else:
            for callback, action in self.calls:
                _call(callback, action)

    def _end_spans(self, error: BaseException | None) -> None:
        for attributes in self.verdicts:
            tracing.Span("verdict", attributes).end({})


class Acting(Collecting):
    """Around one call of `act` or `intend`, as its span. Set `action` to what the call returns."""

    def __init__(self, ctx: Context, request: Request) -> None:
        super().__init__()
        self.action: Action | None = None
        self._span = _begin(ctx, request) if tracing.tracer() else None

    def _end_spans(self, error: BaseException | None) -> None:
        if self._span is None:
            return
        last = tracing.of_error(error) if error else {}
        if (action := self.action) is not None:
            if self.verdicts and self.verdicts[-1]["perdure.action.id"] == action.id:
                self.verdicts.pop()  # this span tells it
            failure = action.status if action.status in ("refuted", "unknown") else None
            last = {**_of_action(action), "perdure.replayed": action.replayed, "error.type": failure}
        super()._end_spans(error)
        self._span.end(last)


def _begin(ctx: Context, request: Request) -> tracing.Span:
    name = request.derived["tool"] if request.derived else _name_of(request.tool) if request.tool else None
    attributes = {**tracing.of_caller(ctx), "gen_ai.tool.name": name}
    if request.tool is None or tracing.is_inside(_EXECUTE_TOOL):  # a framework's own span has counted this call
        return tracing.Span("action", attributes)
    return tracing.Span("action", {**attributes, tracing.OPERATION: _EXECUTE_TOOL}, f"{_EXECUTE_TOOL} {name}")


def _name_of(tool: tools.Tool) -> str:
    """Never a command's words or a call's arguments."""
    function = getattr(tool, "function", tool)
    while isinstance(function, functools.partial):
        function = function.func
    return "command" if tool.is_command else tool.name or str(getattr(function, "__name__", type(function).__name__))


def _call(callback: Callback, action: Action) -> None:
    try:
        if isinstance(returned := callback(action), Awaitable):
            _await(returned, action)
    except (Exception, SystemExit):
        _report(action)


def _await(returned: Awaitable[Any], action: Action) -> None:
    """On the caller's loop if it has one, since the callback's clients may be bound to that."""
    import asyncio

    async def guarded() -> None:
        threads.callers_loop.set(None)  # a blocking call in here would wait for the loop that it holds up
        try:
            await returned
        except (Exception, SystemExit, asyncio.CancelledError):
            _report(action)

    running = None
    with suppress(RuntimeError):
        running = asyncio.get_running_loop()
    if running:  # this thread is the loop's, and cannot wait for it
        _tasks.add(task := running.create_task(guarded()))
        task.add_done_callback(_tasks.discard)
    elif (loop := threads.callers_loop.get()) and loop.is_running():
        done = asyncio.run_coroutine_threadsafe(guarded(), loop)
        while loop.is_running() and not done.done():
            with suppress(TimeoutError):
                done.result(0.2)
    else:
        asyncio.run(guarded())


def _report(action: Action) -> None:
    """Even with no logging set up, since nothing else would show the fault."""
    import logging

    logging.getLogger("perdure").exception("an `on_verdict` callback failed on the action %s", action.id)
