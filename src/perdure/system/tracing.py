"""OpenTelemetry spans and log records, for an application that has set either up.

Neither library is imported here: one that the application has not loaded has nobody listening. What goes out is beyond
the reach of `forget`, so it is only ever ids, kinds, counts and statuses.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from logging import Logger

P = ParamSpec("P")
T = TypeVar("T")
Attributes = Mapping[str, str | int | bool | None]

DEBUG, INFO, WARNING = 10, 20, 30
OPERATION = "gen_ai.operation.name"
_API = "opentelemetry.trace"
_known: tuple[Any, Any] = None, None  # the last provider, and its tracer
_logger: Logger | None = None


def tracer() -> Any:
    """None until the application has set a provider."""
    global _known
    if (api := sys.modules.get(_API)) is None:
        return None
    try:
        if (provider := api.get_tracer_provider()) is not _known[0]:
            is_idle = isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider)
            _known = provider, None if is_idle else provider.get_tracer("perdure", sys.modules["perdure"].__version__)
    except Exception:  # another thread is still importing it, or the provider is broken
        return None
    return _known[1]


def logger(level: int) -> Logger | None:
    """None unless a handler would get a record. With none, Python would print warnings on standard error."""
    global _logger
    if _logger is None and (get := getattr(sys.modules.get("logging"), "getLogger", None)):
        _logger = get("perdure")
    return _logger if _logger and _logger.isEnabledFor(level) and _logger.hasHandlers() else None


def log(level: int, name: str, attributes: Attributes) -> None:
    """One line of `name=value`. A formatter finds the same values in the record's `perdure`."""
    if found := logger(level):
        with suppress(Exception):  # a filter's fault must not pass for perdure's
            fields = {_short(key): value for key, value in _given(attributes).items() if key != OPERATION}
            line = " ".join(f"{key}={value}" for key, value in fields.items())
            found.log(level, "%s %s", name, line, extra={"perdure": {"event": name, **fields}})


def _short(key: str) -> str:
    return key.partition(".")[2].replace(".", "_") if key != "error.type" else "error"


def _given(attributes: Attributes) -> dict[str, str | int | bool]:
    return {key: value for key, value in attributes.items() if value is not None}


def of_caller(ctx: Any) -> Attributes:
    """The agent of a `Context`. Its scope is left out, since that often names a person."""
    return {"gen_ai.agent.name": ctx.agent.name, "gen_ai.agent.id": ctx.agent.id}


def is_inside(operation: str) -> bool:
    """Whether the current span is another library's, for that operation."""
    attributes = getattr(sys.modules[_API].get_current_span(), "attributes", None) or {}
    return attributes.get(OPERATION) == operation and "perdure.operation" not in attributes


class Span:
    """The current span from now until `end`, which any thread may call. A tracer's fault never reaches the caller."""

    def __init__(self, operation: str, attributes: Attributes, name: str | None = None) -> None:
        self._span: Any = None
        if (found := tracer()) is None:
            return
        with suppress(Exception):
            given = {"perdure.operation": operation, **_given(attributes)}
            span = found.start_span(name or attributes.get(OPERATION) or f"perdure.{operation}", attributes=given)
            self._contexts = sys.modules["opentelemetry.context"]
            self._outer, self._own = self._contexts.get_current(), sys.modules[_API].set_span_in_context(span)
            self._contexts.attach(self._own)
            self._span = span

    def end(self, attributes: Attributes) -> None:
        if self._span is None:
            return
        with suppress(Exception):
            # Not `detach`, whose token is good only in the very context where the span began.
            if self._contexts.get_current() is self._own:
                self._contexts.attach(self._outer)
            self._span.set_attributes(_given(attributes))
            if attributes.get("error.type"):
                self._span.set_status(sys.modules[_API].StatusCode.ERROR)
            self._span.end()


def of_error(error: BaseException) -> Attributes:
    """Its class alone, since its message may quote anything."""
    return {"perdure.status": "error", "error.type": type(error).__name__}


def traced(
    operation: str, began: Callable[..., Attributes], ended: Callable[[Any], Attributes]
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Give each call a span and a debug record. `began` describes its first argument, and `ended` its result."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            if tracer() is None and logger(DEBUG) is None:
                return function(*args, **kwargs)
            span = Span(operation, first := began(args[0]))
            last: Attributes = {}
            try:
                last = {"perdure.status": "ok", **ended(result := function(*args, **kwargs))}
            except BaseException as error:
                last = of_error(error)
                raise
            finally:
                span.end(last)
                log(DEBUG, operation, {**first, **last})
            return result

        return call

    return decorate
