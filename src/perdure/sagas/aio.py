"""`async with agent.aio.saga(key) as saga:`."""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import Self, Unpack

from perdure.actions import aio, calls, stepping, tools
from perdure.actions.request import Expect, Options, Recover
from perdure.actions.tools import Runnable
from perdure.authority.context import Context
from perdure.errors import WrongState
from perdure.records import Action
from perdure.sagas.compensation import UndoExpect
from perdure.sagas.progress import Pauses, Progress
from perdure.store.tables.actions import CLOSED
from perdure.system.clock import Duration

_PAUSE_SECONDS = 0.1


class AsyncSaga:
    """One run of a saga, from `agent.aio.saga(key)`. Use it in an `async with` statement."""

    def __init__(self, ctx: Context, key: str, wait: Duration, pause_on: Pauses) -> None:
        self._progress, self._stepping = Progress(ctx, key, wait, pause_on), asyncio.Lock()

    @property
    def id(self) -> str:
        """For `why` and `dismiss`."""
        return self._progress.record.id

    async def __aenter__(self) -> Self:
        until = monotonic() + self._progress.wait
        try:
            while not await stepping.finish(self._progress.begin(), self._progress.leave):
                if monotonic() >= until:
                    raise self._progress.busy()
                await asyncio.sleep(_PAUSE_SECONDS)
        except BaseException:
            self._progress.leave()
            raise
        return self

    async def act(
        self,
        intent: str,
        run: Runnable | None,
        *,
        expect: Expect,
        undo: Runnable | None = None,
        undo_expect: UndoExpect = None,
        timeout: Duration | None = None,
        recover: Recover | None = None,
        **options: Unpack[Options],
    ) -> Action:
        """As `Saga.act`. Steps that are awaited together are made one after another, in the order that they began."""
        progress = self._progress
        if (attempt := tools.attempting.get()) and attempt[2].rpartition(":")[0] + ":" == progress.record.key_of(""):
            raise WrongState("a saga's steps are made one after another, and this call is inside one")
        async with self._stepping:
            with progress.stepping():
                tool, undoing = calls.tool_for(aio.on_loop(run) if timeout is None else run, timeout), aio.on_loop(undo)
                key, action = await aio.in_thread(
                    lambda: progress.next(intent, tool, expect, undoing, undo_expect, recover, options)
                )
                if action is None:
                    action = await aio.act(
                        progress.ctx, intent, tool, expect=expect, key=key, recover=recover, **options
                    )
                if (step := action).status not in CLOSED:
                    raise await aio.in_thread(lambda: progress.fail(step, tool))
                return step

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, GeneratorExit):  # nothing can be awaited now
                return
            async with self._stepping:
                raised = await stepping.finish(self._progress.end(error), self._progress.leave)
        finally:
            self._progress.leave()
        if raised is not None and raised is not error:
            raise raised
