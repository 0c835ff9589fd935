"""The key of a tool's call, where nobody gave one.

A model that resumes after a crash gives its call a new id, so an id cannot be the key. Nor can the arguments alone,
since a second identical call may be meant. So a call is *open* from just before its attempt until it has succeeded and
its caller has kept its result; and an identical call from another run takes over an open call's key.
"""

from __future__ import annotations

import asyncio
import json
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any

from perdure.authority.context import Context
from perdure.documents.transcripts import Conversation
from perdure.system.text import without_addresses

Arguments = Mapping[str, Any]

_RUNS_KEPT = 10_000
_lock = threading.Lock()


def plain(value: Any) -> Any:
    """JSON that is the same in the next process: with sets in order, and without addresses."""
    if value is None or type(value) in (str, int, bool):
        return value
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, Mapping | BaseModel):
        return {str(name): plain(item) for name, item in dict(value).items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, Iterator):  # reading it would leave nothing for the tool
        return type(value).__name__
    return to_jsonable_python(value, fallback=lambda item: without_addresses(str(item)), bytes_mode="hex")


def _digest(*parts: Any) -> str:
    return sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Claim:
    ctx: Context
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

    def claim(self, ctx: Context, thread: str | None, name: str, arguments: Arguments) -> Claim:
        ledger = f"perdure/calls/{_digest(thread, name, arguments)}"
        with _lock:
            places = (f"call:{_digest(ledger, self._step, self._task, number)}" for number in count())
            place = next(place for place in places if place not in self._taken)
            calls, notes = Conversation(ctx, ledger), Conversation(ctx, f"perdure/{place}")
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
        return Claim(ctx, ledger, place, key)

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
                calls = Conversation(claim.ctx, claim.ledger)
                for entry in calls.entries():
                    if entry.message["call"] == claim.key:
                        calls.pop(entry.id)

    async def akept(self) -> None:
        if self._succeeded:
            await asyncio.to_thread(self.kept)


_runs: OrderedDict[int, tuple[object, Run]] = OrderedDict()
_runs_lock = threading.Lock()  # never held over a write, so an event loop can take it


def run_of(marker: object, step: str | None = None, task: str | None = None) -> Run:
    """The run that an object of the framework's stands for. The object is held, so that its id is not used again."""
    with _runs_lock:
        _runs[id(marker)] = found = _runs.pop(id(marker), None) or (marker, Run(step, task))
        if len(_runs) > _RUNS_KEPT:
            _runs.popitem(last=False)
    return found[1]
