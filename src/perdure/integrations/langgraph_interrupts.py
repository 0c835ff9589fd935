"""Approvals as LangGraph's interrupts.

LangGraph runs a node again from its start, and hands the answers to its `interrupt` calls by their order. So a call
that has asked makes that `interrupt` again in every later execution, even once it is done. Otherwise the next call,
or the node's own `interrupt`, would get an answer that was not meant for it.
"""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.errors import GraphInterrupt
from langgraph.runtime import ExecutionInfo
from langgraph.types import interrupt

from perdure.actions import tools
from perdure.authority.context import Context
from perdure.integrations import approvals
from perdure.integrations.approvals import Asked, Request
from perdure.records import Blocked
from perdure.system import ids
from perdure.toolsets.calls import Call, Reply
from perdure.toolsets.open_calls import Run, plain

_lock = threading.Lock()
_executions: WeakKeyDictionary[Run, dict[int, Interrupts]] = WeakKeyDictionary()


def of(call: Call, info: ExecutionInfo) -> Interrupts:
    with _lock:
        return _executions.setdefault(call.run, {}).setdefault(call.ctx.space, Interrupts(call.ctx, info))


class Interrupts:
    """Those of one execution of a node, whose calls may run side by side."""

    def __init__(self, ctx: Context, info: ExecutionInfo) -> None:
        self._ctx, self._asked = ctx, Asked(ctx, info.thread_id, info.checkpoint_id, info.task_id)
        self._lock = threading.Lock()
        self._made = Counter[str]()
        self._answers: list[tuple[Request, object]] = []  # in the order that they were asked for
        self._raised: GraphInterrupt | None = None
        self._at_work: set[object] = set()

    def make(self, call: Call, function: Callable[[], Any]) -> Reply:
        asker = self._begin(call)
        while True:
            try:
                return call.make(function)
            except Blocked:
                if not self._is_approved(call, asker):
                    raise

    async def amake(self, call: Call, function: Callable[[], Any]) -> Reply:
        self._at_work.add(mark := object())
        try:
            asker = await asyncio.to_thread(self._begin, call)
            while True:
                try:
                    return await call.amake(function)
                except Blocked:
                    if not await asyncio.to_thread(self._is_approved, call, asker):
                        raise
        except GraphInterrupt:  # it ends the node at once, which would cut the other calls off
            self._at_work.discard(mark)
            while self._at_work and not tools.attempting.get():  # inside a tool, one of them waits for this one
                await asyncio.sleep(0.01)
            raise
        finally:
            self._at_work.discard(mark)

    def _begin(self, call: Call) -> str:
        """Take the answers that this call has had. Returns a name for it that is the same in each execution."""
        same = ids.derived("", call.name, sorted(plain(call.arguments).items()))
        with self._lock:
            self._made[same] += 1
            asker, asked = f"{same}/{self._made[same]}", self._asked.requests()
            self._hear(asked[: max((place for place, one in enumerate(asked, 1) if one.get("by") == asker), default=0)])
        return asker

    def _is_approved(self, call: Call, asker: str) -> bool:
        """True if an answer has just approved it. False if it does not wait for one. Otherwise it interrupts."""
        if (request := approvals.open_request(self._ctx, call.action)) is None:
            return False
        with self._lock:
            if any(answer is True and one.items() >= request.items() for one, answer in self._answers):
                return approvals.answer(self._ctx, request, True)
            asked = self._asked.requests()
            has_had_its_attempt = any(
                answer is True and (one["by"], one["action"]) == (asker, request["action"])
                for one, answer in self._answers
            )
            if has_had_its_attempt and len(asked) > len(self._answers):
                return False  # the node went on from here, and the next answers are for what it asked then
            self._hear(asked)
            while True:
                try:
                    self._interrupt(request)
                except GraphInterrupt:
                    if len(self._asked.requests()) == len(self._answers):  # this is the one that is shown
                        self._asked.add(request | {"by": asker})
                    raise
                self._asked.add({})  # that answer was to something else, as when the call was edited meanwhile
                self._answers.append(({}, None))

    def _hear(self, asked: list[Request]) -> None:
        for request in asked[len(self._answers) :]:
            answer = self._interrupt(request, is_needed=bool(request) and not approvals.is_decided(self._ctx, request))
            self._answers.append((request, answer if request else None))
            if request and answer is False:
                approvals.answer(self._ctx, request, False)

    def _interrupt(self, request: Request, *, is_needed: bool = True) -> object:
        if self._raised is not None:  # only one is shown, so no other may take its answer
            raise self._raised
        try:
            return interrupt(approvals.shown(self._ctx, request) if is_needed else None)
        except GraphInterrupt as raised:
            if not is_needed:
                return None
            self._raised = raised
            raise
