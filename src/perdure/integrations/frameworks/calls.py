"""A tool call as an action."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from perdure import Action, Agent, BadInput, Blocked, NotAttempted, Refuted, Unknown
from perdure.integrations.frameworks.arguments import Arguments, plain, spelled
from perdure.integrations.frameworks.runs import Claim, Run

Pauses = tuple[type[Exception], ...]  # how a framework's tool says that it will be called again later

_OPTIONS = ("because", "repeatable", "at_most_once", "ensure", "must_change", "approve", "wait", "undo", "rebind")


class Verified:
    """How a tool's calls are checked. `options` are those of `Agent.act`.

    `expect`, `key`, `intent` and any option may be a function, which gets the model's arguments by name.
    """

    def __init__(self, *, expect: Any = (), key: Any = None, intent: Any = None, **options: Any) -> None:
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise BadInput(f"there is no option `{unknown[0]}`; use one of expect, key, intent, {', '.join(_OPTIONS)}")
        self.has_key = key is not None
        self._given = {"expect": expect, "key": key, "intent": intent, **options}

    def options(self, name: str, arguments: Arguments) -> dict[str, Any]:
        given = dict(self._given)
        for option in (option for option in given if callable(given[option])):
            bound = functools.partial(given[option], **arguments)
            given[option] = bound if option == "undo" else bound()
        return given | {"intent": given["intent"] or spelled(name, arguments)}


@dataclass(frozen=True)
class Reply:
    """A call that succeeded. `note` is what a model should read in place of `value`, if there is more to say."""

    value: Any
    note: str | None = None

    @property
    def for_model(self) -> Any:
        return self.note or self.value


@dataclass
class Call:
    """One call of a tool. It ends in a `Reply`, or raises one of `FAILURES` or of `pauses`."""

    agent: Agent
    how: Verified
    name: str
    arguments: Arguments
    run: Run
    thread: str | None
    pauses: Pauses = ()

    def __post_init__(self) -> None:
        self._options: dict[str, Any] = {}
        self._claim: Claim | None = None
        self._returned: list[Any] = []
        self._raised: Exception | None = None

    def make(self, function: Callable[[], Any]) -> Reply:
        self._prepare()
        action = None
        try:
            action = self.agent.act(run=self._attempt(function), **self._options)
        finally:
            self._end(action)
        return self._reply(action)

    async def amake(self, function: Callable[[], Any]) -> Reply:
        """`function` is called in a thread. If it returns an awaitable, that runs on the caller's loop."""
        await asyncio.to_thread(self._prepare)
        action = None
        try:
            action = await self.agent.aio.act(run=self._attempt(function), **self._options)
        finally:
            self._end(action)
        return self._reply(action)

    def _attempt(self, function: Callable[[], Any]) -> Callable[[], Any]:
        async def awaited(value: Awaitable[Any]) -> Any:
            with self._noting_failure():
                self._returned.append(await value)
            return self._returned[0]

        def attempt(**_: Any) -> Any:
            with self._noting_failure():
                value = function()
            if inspect.isawaitable(value):
                return awaited(value)
            self._returned.append(value)
            return value

        # The name and the arguments are what the operator is shown, and what an approval is bound to.
        attempt.__name__ = self.name
        return functools.partial(attempt, **plain(dict(sorted(self.arguments.items()))))

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raised = error
            # With no check to say otherwise, a pause is taken at its word; as `unknown` it could never go on.
            if isinstance(error, self.pauses) and not self._options["expect"]:
                raise NotAttempted("the tool paused") from error
            raise

    def _prepare(self) -> None:
        self._options = self.how.options(self.name, self.arguments)
        if not self.how.has_key:
            self._claim = self.run.claim(self.agent, self.thread, self.name, self.arguments)
            self._options["key"] = self._claim.key

    def _end(self, action: Action | None) -> None:
        if self._claim:
            done = action is not None and action.status in ("verified", "unchecked")
            self.run.ended(self._claim, succeeded=done and not isinstance(self._raised, self.pauses))

    def _reply(self, action: Action) -> Reply:
        if isinstance(self._raised, self.pauses):
            raise self._raised
        if action.status not in ("verified", "unchecked"):
            raise {"refuted": Refuted, "blocked": Blocked}.get(action.status, Unknown)(action) from self._raised
        if self._returned:
            return Reply(self._returned[0])
        if self._claim and self._claim.key == self._claim.place and action.result is not None:
            return Reply(action.result)  # the framework replayed this very call
        note = f"{action.message}."
        if action.replayed:
            note = f"Already done at {action.updated_at:%Y-%m-%d %H:%M} UTC, and not repeated. {note}"
        if action.result is not None:
            note += f" It returned: {json.dumps(action.result, ensure_ascii=False)}"
        elif action.error:
            note += f" The tool gave no result: {action.error}"
        return Reply(action.result, note)
