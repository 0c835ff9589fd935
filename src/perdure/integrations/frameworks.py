"""What the adapters for agent frameworks share: a tool call as an action, its key, and the memory tools.

A model that resumes after a crash gives its call a new id, so an id cannot be the key. Nor can the arguments alone,
since a second identical call may be meant. So a call is *open* from just before its attempt until it has succeeded and
the framework has kept its result; and an identical call from another run takes over an open call's key.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import re
import threading
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any, cast

from perdure import Action, Agent, BadInput, Blocked, NotAttempted, Refuted, Unknown
from perdure.actions.tool_definition import ActArguments, ToolRules, act_arguments
from perdure.briefing import memory_text
from perdure.integrations import model_text
from perdure.memory import display

Arguments = Mapping[str, Any]
Pauses = tuple[type[Exception], ...]  # how a framework's tool says that it will be called again later

_ARGUMENT_CHARS = 120
_INTENT_CHARS = 1_000
_RUNS_KEPT = 10_000
_RECALLED = 10
_lock = threading.Lock()

REMEMBER = (
    "Keep a note for later conversations. It is stored as your own unverified claim. "
    "Give a short `key`, such as user.city, if a later note should replace this one."
)


def _plain(value: Any) -> Any:
    """JSON that is the same in the next process: with sets in order, and without addresses."""
    from pydantic import BaseModel  # each of the frameworks brings it
    from pydantic_core import to_jsonable_python

    if isinstance(value, Mapping | BaseModel):
        return {str(name): _plain(item) for name, item in dict(value).items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, Iterator):  # reading it would leave nothing for the tool
        return type(value).__name__
    return to_jsonable_python(value, fallback=lambda item: re.sub(r" at 0x[0-9a-f]+", "", str(item)), bytes_mode="hex")


def _digest(*parts: Any) -> str:
    return sha256(json.dumps(_plain(parts), sort_keys=True).encode()).hexdigest()[:32]


def _call_text(name: str, arguments: Arguments) -> str:
    """A long argument is left out whole, since the secret screen may not know half a credential."""
    text = ""
    for label, value in arguments.items():
        shown = json.dumps(_plain(value), ensure_ascii=False)
        fits = len(shown) <= _ARGUMENT_CHARS and len(text) + len(shown) <= _INTENT_CHARS
        text += f", {label}={shown if fits else '…'}"
    return f"{name}({text[2:][: 2 * _INTENT_CHARS]})"


@dataclass(frozen=True)
class Claim:
    agent: Agent
    ledger: str  # the conversation that lists the open calls with this tool, these arguments and this thread
    place: str
    key: str


class Run:
    """The calls of one run of an agent, or of one execution of a node.

    A framework that replays its work gives the `step` and the `task` in it, which a replay has too.
    """

    def __init__(self, step: str | None = None, task: str | None = None) -> None:
        self._step, self._task = step or uuid.uuid4().hex, task
        self._taken: set[str] = set()
        self._succeeded: list[Claim] = []

    def claim(self, agent: Agent, thread: str | None, name: str, arguments: Arguments) -> Claim:
        ledger = f"perdure/calls/{_digest(thread, name, arguments)}"
        with _lock:
            places = (f"call:{_digest(ledger, self._step, self._task, number)}" for number in count())
            place = next(place for place in places if place not in self._taken)
            calls, notes = agent.conversation(ledger), agent.conversation(f"perdure/{place}")
            entries = calls.entries()
            ours = {entry.message["call"] for entry in entries if entry.message["step"] == self._step}
            others = [entry.message["call"] for entry in entries if entry.message["call"] not in ours]
            if noted := notes.entries():
                key = noted[0].message
            elif others and place not in ours:
                key = notes.extend(others[:1])[0].message  # so that a replay of this place finds it too
            else:
                key = place
            if key not in ours:
                calls.extend([{"call": key, "step": self._step}])
            self._taken.add(place)
        return Claim(agent, ledger, place, key)

    def ended(self, claim: Claim, *, succeeded: bool) -> None:
        """After a failure the next identical call gets the same key, so the checks decide if it may run."""
        if succeeded:
            self._succeeded.append(claim)
        else:
            self._taken.discard(claim.place)

    def kept(self) -> None:
        """The framework has the results so far: from now on, an identical call is a new action."""
        with _lock:
            while self._succeeded:
                claim = self._succeeded.pop()
                calls = claim.agent.conversation(claim.ledger)
                for entry in calls.entries():
                    if entry.message["call"] == claim.key:
                        calls.pop(entry.id)


_runs: OrderedDict[int, tuple[object, Run]] = OrderedDict()
_runs_lock = threading.Lock()  # never held over a write, so an event loop can take it


def run_of(marker: object, step: str | None = None, task: str | None = None) -> Run:
    """The run that an object of the framework's stands for. The object is held, so that its id is not used again."""
    with _runs_lock:
        _runs[id(marker)] = found = _runs.pop(id(marker), None) or (marker, Run(step, task))
        if len(_runs) > _RUNS_KEPT:
            _runs.popitem(last=False)
    return found[1]


def agent_for(given: Agent | Callable[[Any], Agent], context: object) -> Agent:
    """An adapter takes an agent, or a function from the framework's context to the agent in a user's scope."""
    return given(context) if callable(given) else given


def require_agent(given: object) -> None:
    if not (isinstance(given, Agent) or callable(given)):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise BadInput(f"this takes an agent from `perdure.open`, or a function that returns one, not {kind}")


class Verified(ToolRules):
    """How a tool's calls are checked. `options` are those of `Agent.act`, but for `timeout`.

    `expect`, `key`, `intent` and any option may be a function, which gets the model's arguments by name.
    """

    def options(self, name: str, arguments: Arguments) -> dict[str, Any]:
        return dict(act_arguments(self, (), arguments, lambda: _call_text(name, arguments)))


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

        # Stored approvals are bound to this function's bytecode and the names in it: any edit to it voids them.
        def attempt(**_: Any) -> Any:
            with self._noting_failure():
                value = function()
            if inspect.isawaitable(value):
                return awaited(value)
            self._returned.append(value)
            return value

        # The name and the arguments are what the operator is shown, and what an approval is bound to.
        attempt.__name__ = self.name
        return functools.partial(attempt, **_plain(dict(sorted(self.arguments.items()))))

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
        self._options = cast(ActArguments, self.how.options(self.name, self.arguments))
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


@contextmanager
def failures_as(kind: type[Exception]) -> Iterator[None]:
    """`kind` is the exception whose text the framework shows to its model."""
    try:
        yield
    except model_text.FAILURES as error:
        raise kind(model_text.failure(error)) from error


def remember(agent: Agent, text: str, key: str | None) -> str:
    """It passes on no check, source or value, so whatever a model writes is an unverified claim."""
    memory = agent.remember(text, key=key or None)
    if memory.status not in ("verified", "stated", "unverified"):
        standing = agent.get(memory.key, recheck=True) if memory.key else None
        why = f"the key has the {standing.status} memory {json.dumps(standing.text)}" if standing else memory.doubt
        raise BadInput(f"the note was not accepted: {why or f'the same is on record as {memory.status}'}")
    label = ", ".join(filter(None, [memory.status, memory.doubt and "in doubt", display.staleness(memory)]))
    return f"On record as {label}: {json.dumps(memory.text, ensure_ascii=False)} ({memory.id[:9]})"


def recall(agent: Agent, query: str) -> str:
    found = agent.recall(query, limit=_RECALLED, recheck=True)
    return json.dumps([memory_text.fields(one, agent.name) for one in found], ensure_ascii=False)
